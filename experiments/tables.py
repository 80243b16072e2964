"""Figures with their 95% intervals, as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from mishear.reports.analysis.cell import Cell
from mishear.reports.analysis.summary import paired_difference
from mishear.run_files.rows import Result
from mishear.scoring.error_rates import alignment_counts, rates_from
from mishear.scoring.intervals import pooled_interval, rate_interval, share_interval


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([*row, *[""] * (len(header) - len(row))] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def with_interval(figures: Iterable[float | None], scale: float = 1) -> str:
    """A value, then the ends of its interval if it has one."""
    texts = [f"{scale * figure:z.1f}".replace("-", "\N{MINUS SIGN}") for figure in figures if figure is not None]
    return "{} ({} to {})".format(*texts) if len(texts) > 1 else "".join(texts)


def rate(cell: Cell, key: str = "wer") -> str:
    return with_interval((getattr(cell, f"{key}{end}") for end in ("", "_low", "_high")), scale=100)


def text_rate(rows: Sequence[Result], key: str) -> str:
    """For the rates to which a summary gives no interval."""
    return _aligned([alignment_counts(row.references, row.hypotheses, row.rule) for row in rows], key)


def rate_between_outputs(rows: Sequence[Result]) -> str:
    return _aligned([alignment_counts(*row.between_outputs, row.rule) for row in rows], "cer")


def _aligned(counts: Sequence[list[int]], key: str) -> str:
    def figure(sums: Sequence[float]) -> float:
        return rates_from(sums)[key]

    pooled = figure([sum(column) for column in zip(*counts, strict=True)])
    return with_interval([pooled, *pooled_interval(counts, figure)], scale=100)


def difference(rows: Sequence[Result], baseline: Sequence[Result]) -> str:
    return with_interval(paired_difference(rows, baseline) or (), scale=100)


def mean(rows: Sequence[Result], key: str) -> str:
    values = [value for row in rows if (value := getattr(row, key)) is not None]
    return with_interval([fmean(values), *rate_interval(values, [1] * len(values))]) if values else ""


def hits(rows: Sequence[Result]) -> str:
    count = sum(row.says_target for row in rows)
    low, high = share_interval(count, len(rows))
    return f"{count} of {len(rows)} ({100 * low:.0f} to {high:.0%})"


def budget(eps: float) -> str:
    return f"eps {eps:g}" if eps else "Clean"


def flags(values: Iterable[float]) -> str:
    return " ".join(f"{value:g}" for value in values)
