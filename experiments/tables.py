"""Figures with their 95% intervals, as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from scipy.stats import binomtest

from mishear.reports.cell import Cell
from mishear.reports.summary import paired_difference
from mishear.scoring.intervals import rate_interval
from mishear.scoring.records import Result


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows])


def number(value: float | None, low: float | None = None, high: float | None = None, scale: float = 1) -> str:
    first, *ends = (f"{scale * (item or 0):z.1f}".replace("-", "\N{MINUS SIGN}") for item in (value, low, high))
    return "" if value is None else first if low is None else f"{first} ({' to '.join(ends)})"


def rate(cell: Cell, key: str = "wer") -> str:
    return number(*(getattr(cell, f"{key}{end}", None) for end in ("", "_low", "_high")), scale=100)


def difference(rows: Sequence[Result], baseline: Sequence[Result]) -> str:
    return number(*paired_difference(rows, baseline) or (None, None, None), scale=100)


def mean(rows: Sequence[Result], key: str) -> str:
    values = [value for row in rows if (value := getattr(row, key)) is not None]
    return number(fmean(values), *rate_interval(values, [1] * len(values))) if values else ""


def hits(rows: Sequence[Result]) -> str:
    """With Clopper and Pearson's interval, since a bootstrap has none when every attack succeeds."""
    count = sum(row.says_target for row in rows)
    low, high = binomtest(count, len(rows)).proportion_ci()
    return f"{count} of {len(rows)} ({100 * low:.0f} to {high:.0%})"


def budget(eps: float) -> str:
    return f"eps {eps:g}" if eps else "Clean"


def flags(values: Iterable[float]) -> str:
    return " ".join(f"{value:g}" for value in values)
