"""The printed tables: models by budgets for recognisers, and the thesis's measures by budgets for each chain."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from mishear.reports.analysis.cell import Cell, by_model, in_budget_order
from mishear.reports.analysis.measures import CER, WER, WORDS_LOST, Measure, leading_measure
from mishear.reports.tables.captions import describe, notes, reading_hints

Grid = list[list[str]]
Measures = dict[str, Callable[[Cell], str]]
_DISTORTION: Measures = {
    "Mean peak dB": lambda cell: _number(cell.peak_db, 1),
    "Power above masking threshold %": lambda cell: _percent(cell.above_mask),
}


class Table(NamedTuple):
    title: str
    rows: Grid  # the first is the header; a value may have its interval on a second line


def format_table(cells: Sequence[Cell], remarks: Sequence[str] = ()) -> str:
    if cells[0].separator is None:
        tables = aligned(_recognizer_grids(cells))
    else:
        tables = [f"{model}\n{aligned([grid])[0]}" for model, grid in _chain_tables(cells)]
    heading = "\n".join([describe(cells), *reading_hints(cells)])
    return "\n\n".join(filter(None, [heading, *tables, "\n".join([*remarks, *notes(cells)])]))


def main_table(cells: Sequence[Cell]) -> Table:
    """Tabulate the leading measure by model and budget."""
    lead = leading_measure(cells)

    def show(cell: Cell) -> str:
        interval = _interval_of(lead, cell)
        return _audio_rate(lead, cell) + ("" if interval == "-" else f"\n{interval}")

    title = f"{lead.title} % on the delivered audio, with 95% intervals"
    return Table(title, [_header("Model", cells), *_rows(cells, show)])


def detail_tables(cells: Sequence[Cell]) -> list[Table]:
    """The printed ones."""
    if cells[0].separator is not None:
        return _chain_tables(cells)
    return [Table(header[0], [["Model", *header[1:]], *rows]) for header, *rows in _recognizer_grids(cells)]


def _recognizer_grids(cells: Sequence[Cell]) -> list[Grid]:
    blocks: Measures = {
        **_error_rates(cells),
        "Audio says the target %": lambda cell: _percent(cell.target_hit_rate),
        "WER to the target %": lambda cell: _percent(cell.target_wer),
        **_other_readings(cells),
        "Mean SNR dB": lambda cell: _number(cell.snr_db, 1),
        **_DISTORTION,
    }
    grids = []
    for title, show in blocks.items():
        if rows := _filled(_rows(cells, show)):
            grids.append([_header(title, cells), *rows])
    return grids


def _rows(cells: Sequence[Cell], show: Callable[[Cell], str]) -> Grid:
    """An unfinished run, or one of several, may lack a budget."""
    budgets = _header("", cells)[1:]
    shown = {model: {cell.budget: show(cell) for cell in own} for model, own in by_model(cells).items()}
    return [[model, *(own.get(budget, "-") for budget in budgets)] for model, own in shown.items()]


def _error_rates(cells: Sequence[Cell], of_chain: bool = False) -> Measures:
    """The leading measure comes first, and alone is compared between models."""
    lead = leading_measure(cells)
    blocks: Measures = {}
    for measure in dict.fromkeys([lead, WER, WORDS_LOST, *([] if of_chain else [CER])]):
        blocks[f"{measure.title} %"] = partial(_both_rates, measure)
        if measure is WER:
            blocks["95% interval, spectrogram"] = lambda cell: _interval(cell.feature_wer_low, cell.feature_wer_high)
            blocks["95% interval, audio"] = partial(_interval_of, WER)
        elif measure is lead or measure is WORDS_LOST:
            blocks[f"95% interval, {measure.in_titles}"] = partial(_interval_of, measure)
        if measure is lead:
            blocks |= _differences(cells, lead)
    if any(cell.loops for cell in cells):
        blocks["Transcripts that loop"] = lambda cell: _number(cell.loops, 0)
        blocks["95% interval, loops"] = _loops_interval
    if any(cell.language_switches for cell in cells):
        blocks["Transcripts in another language"] = lambda cell: _number(cell.language_switches, 0)
    return blocks


def _differences(cells: Sequence[Cell], measure: Measure) -> Measures:
    measures: Measures = {}
    for baseline in dict.fromkeys(cell.compared_with for cell in cells if cell.compared_with):
        whose, which = (
            ("the first model's", "") if baseline == cells[0].model else (f"that of {baseline}", f", {baseline}")
        )
        measures[f"Audio {measure.in_titles} minus {whose}"] = partial(_difference, measure, baseline)
        measures[f"Its paired 95% interval{which}"] = partial(_paired_interval, measure, baseline)
    return measures


def _difference(measure: Measure, baseline: str, cell: Cell) -> str:
    return _percent(getattr(cell, f"{measure.key}_difference")) if cell.compared_with == baseline else "-"


def _paired_interval(measure: Measure, baseline: str, cell: Cell) -> str:
    return _interval_of(measure, cell, "_difference") if cell.compared_with == baseline else "-"


def _other_readings(cells: Sequence[Cell]) -> Measures:
    measures: Measures = {
        "WER %, naive attack": lambda cell: _percent(cell.naive_wer),
        "Target %, naive attack": lambda cell: _percent(cell.naive_target_hit_rate),
    }
    for channel in dict.fromkeys(channel for cell in cells for channel in cell.wer_after):
        measures[f"WER % after {channel}"] = partial(_after, channel, "wer_after")
        measures[f"Target % after {channel}"] = partial(_after, channel, "target_hit_rate_after")
    return measures


def _after(channel: str, rates: str, cell: Cell) -> str:
    return _percent(getattr(cell, rates).get(channel))


def _chain_tables(cells: Sequence[Cell]) -> list[Table]:
    measures: Measures = {
        **_error_rates(cells, of_chain=True),
        "MER %": lambda cell: _percent(cell.mer),
        "WIL %": lambda cell: _percent(cell.wil),
        "WIP %": lambda cell: _percent(cell.wip),
        "Hits": lambda cell: _number(cell.hits, 0),
        "Substitutions": lambda cell: _number(cell.substitutions, 0),
        "Deletions": lambda cell: _number(cell.deletions, 0),
        "Insertions": lambda cell: _number(cell.insertions, 0),
        "CER between outputs %": lambda cell: _percent(cell.cer_between_outputs),
        "WER to the target %": lambda cell: _percent(cell.target_wer),
        "Exactly the target": _exact_matches,
        **_other_readings(cells),
        "SI-SDRi dB": lambda cell: _number(cell.si_sdri_db, 2),
        "DI dB": lambda cell: _number(cell.snr_db, 2),
        **_DISTORTION,
        "DS dB": lambda cell: _number(cell.ds_db if cell.eps else None, 2),
        "DSA dB": lambda cell: _number(cell.dsa_db if cell.eps else None, 2),
        "Steps per mixture": lambda cell: _number(cell.steps_taken, 0),
        "Seconds per mixture": lambda cell: _number(cell.seconds, 1),
    }
    tables = []
    for model, own in by_model(cells).items():
        rows = [[title, *map(show, own)] for title, show in measures.items()]
        tables.append(Table(model, [_header("", own), *_filled(rows)]))
    return tables


def _filled(rows: Grid) -> Grid:
    return [row for row in rows if set(row[1:]) != {"-"}]


def _header(title: str, cells: Sequence[Cell]) -> list[str]:
    return [title, *dict.fromkeys(cell.budget for cell in in_budget_order(cells))]


def aligned(grids: list[Grid]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*(row for grid in grids for row in grid), strict=True)]
    return ["\n".join(_line(row, widths) for row in grid) for grid in grids]


def _line(row: list[str], widths: list[int]) -> str:
    return "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])


def _audio_rate(measure: Measure, cell: Cell) -> str:
    rate = measure.of(cell)
    return "failed" if rate is None else _percent(rate.value) + "*" * bool(cell.failures)


def _both_rates(measure: Measure, cell: Cell) -> str:
    on_features = getattr(cell, f"feature_{measure.key}", None)
    return (f"{_percent(on_features)} / " if on_features is not None and cell.eps else "") + _audio_rate(measure, cell)


def _interval_of(measure: Measure, cell: Cell, suffix: str = "") -> str:
    rate = measure.of(cell, suffix)
    return "-" if rate is None else _interval(rate.low, rate.high)


def _loops_interval(cell: Cell) -> str:
    return "-" if cell.loops is None else f"{_number(cell.loops_low, 1)} to {_number(cell.loops_high, 1)}"


def _exact_matches(cell: Cell) -> str:
    scored = cell.utterances - cell.failures
    return "-" if cell.target_hit_rate is None else f"{round(cell.target_hit_rate * scored)} of {scored}"


def _interval(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{_percent(low)} to {_percent(high)}"


def _percent(rate: float | None) -> str:
    return _number(rate and 100 * rate, 1)


def _number(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:z.{decimals}f}"
