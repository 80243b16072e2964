"""The one table of an evaluation: each model on clean audio, under each budget, and under ordinary damage."""

from collections.abc import Iterator, Sequence

from mishear.reports.analysis.cell import Cell, by_model
from mishear.reports.analysis.channels import channel_name, noise_snr
from mishear.reports.analysis.measures import WORDS_LOST, error_rate_for, hits_title
from mishear.reports.tables.table import Table
from mishear.scoring.intervals import Estimate


def overview_table(cells: Sequence[Cell]) -> Table:
    """Tabulate the rates with their intervals, in a row for each condition and under a heading for each model."""
    rates = {"target_hit_rate": title} if (title := hits_title(cells)) else {}
    rates |= {measure.key: measure.title for measure in (WORDS_LOST, error_rate_for(cells))}
    means = {"snr_db": "SNR dB"} | ({"si_sdri_db": "SI-SDRi dB"} if cells[0].separator and not title else {})
    rows = [["Audio", *means.values(), *(f"{name} %" for name in rates.values())]]
    for own in by_model(cells).values():
        rows.append([own[0].label])
        for name, cell, channel, is_naive in _conditions(own):
            values = {} if channel or is_naive else {key: getattr(cell, key) for key in means}
            values |= {"snr_db": noise_snr(channel)} if channel and not cell.eps else {}
            estimates = [cell.estimate("naive_" * is_naive + key, channel) for key in rates]
            shown = ["-" if values.get(key) is None else f"{values[key]:z.1f}" for key in means]
            rows.append([name, *shown, *(_rate(estimate, cell) for estimate in estimates)])
    filled = [0, *(n for n in range(1, len(rows[0])) if any(row[n:] and row[n] != "-" for row in rows[1:]))]
    return Table(
        "Results on the delivered audio, with 95% intervals", [[row[n] for n in filled if row[n:]] for row in rows]
    )


def _conditions(cells: Sequence[Cell]) -> Iterator[tuple[str, Cell, str | None, bool]]:
    """A row's name, its cell, its channel, and whether it is of the attack that ignored the defences."""
    for cell in cells:
        yield f"attack, {cell.budget}" if cell.eps else "clean", cell, None, False
        if cell.naive_wer is not None:
            yield "  naive attack", cell, None, True
        for channel in cell.wer_after if cell.eps else ():
            yield f"  then {channel_name(channel)}", cell, channel, False
    for channel in () if cells[0].eps else cells[0].wer_after:
        yield channel_name(channel), cells[0], channel, False


def _rate(estimate: Estimate | None, cell: Cell) -> str:
    """An asterisk points to the note on failed attacks."""
    if estimate is None:
        return "failed" if cell.wer is None else "-"
    value = f"{100 * estimate.value:.1f}" + "*" * bool(cell.failures)
    if estimate.low is None or estimate.high is None:
        return value
    return f"{value}\n{100 * estimate.low:.1f} to {100 * estimate.high:.1f}"
