"""Figures with their 95% intervals, as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from scipy.stats import binomtest

from mishear.core.text import normalize
from mishear.reports.cell import Cell
from mishear.reports.summary import paired_difference
from mishear.scoring.error_rates import error_rates
from mishear.scoring.intervals import rate_interval
from mishear.scoring.records import Result


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows])


def with_interval(figures: Iterable[float | None], scale: float = 1) -> str:
    """A value, then the ends of its interval if it has one."""
    texts = [f"{scale * figure:z.1f}".replace("-", "\N{MINUS SIGN}") for figure in figures if figure is not None]
    return "{} ({} to {})".format(*texts) if len(texts) > 1 else "".join(texts)


def rate(cell: Cell, key: str = "wer") -> str:
    return with_interval((getattr(cell, f"{key}{end}") for end in ("", "_low", "_high")), scale=100)


def character_rate(rows: Sequence[Result]) -> str:
    sizes = [len("".join(normalize(" ".join(row.references)).split())) for row in rows]
    errors = [error_rates(row.references, row.hypotheses)["cer"] * size for row, size in zip(rows, sizes, strict=True)]
    return with_interval([sum(errors) / sum(sizes), *rate_interval(errors, sizes)], scale=100)


def difference(rows: Sequence[Result], baseline: Sequence[Result]) -> str:
    return with_interval(paired_difference(rows, baseline) or (), scale=100)


def mean(rows: Sequence[Result], key: str) -> str:
    values = [value for row in rows if (value := getattr(row, key)) is not None]
    return with_interval([fmean(values), *rate_interval(values, [1] * len(values))]) if values else ""


def hits(rows: Sequence[Result]) -> str:
    """With Clopper and Pearson's interval, since a bootstrap has none when every attack succeeds."""
    count = sum(row.says_target for row in rows)
    low, high = binomtest(count, len(rows)).proportion_ci()
    return f"{count} of {len(rows)} ({100 * low:.0f} to {high:.0%})"


def budget(eps: float) -> str:
    return f"eps {eps:g}" if eps else "Clean"


def flags(values: Iterable[float]) -> str:
    return " ".join(f"{value:g}" for value in values)
