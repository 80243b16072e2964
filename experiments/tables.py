"""Figures with their 95% intervals, as Markdown."""

from collections.abc import Iterable, Sequence

from mishear.reports.analysis.cell import Cell
from mishear.reports.analysis.measures import WER, Measure
from mishear.reports.analysis.summary import paired_difference
from mishear.reports.tables.table import Table, as_markdown
from mishear.run_files.rows import Result
from mishear.scoring.budgets import Budget
from mishear.scoring.error_rates import alignment_counts, rates_from
from mishear.scoring.intervals import bootstrap, share_interval


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table. A short row is filled with empty values."""
    return as_markdown(Table("", [header, *rows]))


def with_interval(figures: Iterable[float | None], scale: float = 1) -> str:
    """Show a value, and then the ends of its interval if it has one."""
    texts = [f"{scale * figure:z.1f}".replace("-", "\N{MINUS SIGN}") for figure in figures if figure is not None]
    return "{} ({} to {})".format(*texts) if len(texts) > 1 else "".join(texts)


def rate(cell: Cell, key: str = "wer") -> str:
    """Show one of a cell's rates in percent."""
    return with_interval(cell.estimate(key) or (), scale=100)


def text_rates(rows: Sequence[Result], *keys: str) -> list[str]:
    """Show rates such as "mer", to which a cell gives no interval, from one alignment of each row."""
    counts = [alignment_counts(row.references, row.hypotheses, row.rule) for row in rows]
    return [_aligned(counts, key) for key in keys]


def rate_between_outputs(rows: Sequence[Result]) -> str:
    """Show the CER between the transcripts of a separator's outputs."""
    return _aligned([alignment_counts(*row.between_outputs, row.rule) for row in rows], "cer")


def _aligned(counts: Sequence[list[int]], key: str) -> str:
    return with_interval(bootstrap(counts, lambda sums: rates_from(sums)[key]), scale=100)


def pooled(rows: Sequence[Result], measure: Measure) -> str:
    """Show a rate over all the rows, in percent."""
    return with_interval(bootstrap(map(measure.count, rows)), scale=100)


def difference(rows: Sequence[Result], baseline: Sequence[Result], measure: Measure = WER) -> str:
    """Show the paired difference in a rate from `baseline`, in points."""
    return with_interval(paired_difference(rows, baseline, measure) or (), scale=100)


def mean(rows: Sequence[Result], key: str) -> str:
    """Show the mean of a field over the rows that have it."""
    values = [value for row in rows if (value := getattr(row, key)) is not None]
    return with_interval(bootstrap((value, 1) for value in values)) if values else ""


def hits(rows: Sequence[Result]) -> str:
    """Show how many rows say their target exactly."""
    count = sum(row.says_target for row in rows)
    low, high = share_interval(count, len(rows))
    return f"{count} of {len(rows)} ({100 * low:.0f} to {high:.0%})"


def budget(eps: float) -> str:
    """Name a budget at the head of a row or a column."""
    return Budget(eps).label if eps else "Clean"


def flags(values: Iterable[float]) -> str:
    """Write numbers as the values of a flag."""
    return " ".join(f"{value:g}" for value in values)
