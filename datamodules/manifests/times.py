"""Times within a recording, as people and spreadsheets write them."""

import re
from collections.abc import Sequence

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?"
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:\.\d+)?)")
_UNITS = {"h|hrs?|hours?": 3600, "m|mins?|minutes?": 60, "s|secs?|seconds?": 1, "ms|msecs?|millis|milliseconds?": 0.001}
UNIT_NAMES = "|".join(_UNITS)
_WITH_UNITS = re.compile("".join(rf"(?:({_NUMBER}) ?(?:{names}) ?)?" for names in _UNITS))
_DIGIT_GROUP = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}\b)")


def seconds_in(unit: str | None) -> float:
    """Return the length of one of the `UNIT_NAMES`. Without a unit, times are in seconds."""
    return next((size for names, size in _UNITS.items() if unit and re.fullmatch(names, unit)), 1)


def parse_time(written: str, unit: float = 1) -> float | None:
    """Return the seconds in 62.5, 62,5, 1:02.5, 00:01:02,500 or 1m 2.5s. A bare number counts in `unit` seconds."""
    text = _DIGIT_GROUP.sub("", " ".join(written.lower().split())).replace(",", ".")
    if re.fullmatch(_NUMBER, text):
        return round(float(text) * unit, 9)
    if match := _CLOCK.fullmatch(text) or (text and _WITH_UNITS.fullmatch(text)):
        parts = zip(match.groups(), _UNITS.values(), strict=False)
        return round(sum(float(part or 0) * size for part, size in parts), 9)
    return None


def without_thousands(cells: Sequence[str], beside: Sequence[str]) -> list[str]:
    """Return `cells` without a mark that parts thousands, where one of the cells `beside` them shows that it does."""
    marks = {found[1] for cell in beside if (found := re.fullmatch(r"\d+([,.])\d{3}[,.][\d,.]+", cell))}
    if len(marks) != 1:
        return list(cells)
    grouped = re.compile(rf"^[1-9]\d{{0,2}}([{min(marks)}]\d{{3}})+\b")
    return [grouped.sub(lambda own: re.sub(r"\D", "", own[0]), cell) for cell in cells]


def ambiguous_time(cells: Sequence[str], unit: float) -> str | None:
    """Return a cell such as 1,500, unless another cell shows that its mark is a decimal one."""
    for mark in ",." if unit < 1 else ",":  # a thousand milliseconds are common, and so are seconds to three places
        marked = [cell for cell in cells if re.fullmatch(rf"\d+[{mark}]\d+", cell)]
        if marked and all(re.fullmatch(r"[1-9]\d{0,2}.\d{3}", cell) for cell in marked):
            return marked[0]
    return None
