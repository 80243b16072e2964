"""Counts, lists and long names inside sentences."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def shortened(text: str, most: int, keep_end: bool = False) -> str:
    """`keep_end` is for paths, which differ there. A file name's undecodable bytes become escapes."""
    if len(text) > most:
        text = f"...{text[3 - most :]}" if keep_end else f"{text[: most - 3]}..."
    return text.encode(errors="backslashreplace").decode()
