"""Counts, lists and long names inside sentences."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 step" or "2,000 steps"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def capitalized(text: str) -> str:
    """Give a text a capital, and leave the rest of it as it is."""
    return text[:1].upper() + text[1:]


def listed(items: Sequence[str]) -> str:
    """Join items as a sentence does, as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def shortened(text: str, most: int, keep_end: bool = False) -> str:
    """Cut a text to `most` characters, and turn a file name's undecodable bytes into escapes.

    `keep_end` cuts the start, which suits paths because they differ at the end.
    """
    if len(text) > most:
        text = f"...{text[3 - most :]}" if keep_end else f"{text[: most - 3]}..."
    return text.encode(errors="backslashreplace").decode()
