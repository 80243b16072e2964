"""An evaluation's detailed tables, with a column for each budget.

Recognisers get a table for each measure, with a row for each model. A separation chain gets one table with a row for
each measure, named as in Trinh's thesis.
"""

from collections.abc import Callable, Sequence
from functools import partial

from mishear.reports.analysis.cell import Cell, budget_labels, by_model
from mishear.reports.analysis.goals import hit_count
from mishear.reports.analysis.measures import CER, WER, WORDS_LOST, Measure, leading_measure
from mishear.reports.tables.captions import reading_hints
from mishear.reports.tables.table import Table, as_text
from mishear.scoring.error_rates import WORD_COUNTS

Formatter = Callable[[Cell], str]  # gives "-" for a cell that lacks the figure
Formatters = dict[str, Formatter]  # by title
_DISTORTION: Formatters = {
    "Mean peak dB": lambda cell: _number(cell.peak_db, 1),
    "Power above masking threshold %": lambda cell: _percent(cell.above_mask),
}


def format_details(cells: Sequence[Cell]) -> str:
    """Return every table as text, below the hints on how to read them."""
    tables = detail_tables(cells)
    if cells[0].separator is None:  # each title takes the corner of its table, to save a line
        texts = [as_text(*(Table("", [[title, *rows[0][1:]], *rows[1:]]) for title, rows in tables))]
    else:
        texts = list(map(as_text, tables))
    return "\n\n".join([*reading_hints(cells), *texts])


def main_table(cells: Sequence[Cell]) -> Table:
    """Tabulate the leading measure by model and budget."""
    lead = leading_measure(cells)
    title = f"{lead.title} % on the delivered audio, with 95% intervals"
    return _by_model(title, cells, lambda c: f"{_audio_rate(lead, c)}\n{_interval(lead.key, c)}".removesuffix("\n-"))


def detail_tables(cells: Sequence[Cell]) -> list[Table]:
    """Tabulate every measure. Rows and tables that have no figure are left out."""
    if cells[0].separator is None:
        tables = [_by_model(title, cells, show) for title, show in _of_recognizers(cells).items()]
    else:
        tables = [_by_measure(own, _of_chains(cells)) for own in by_model(cells).values()]
    filled = (Table(title, [row for row in rows if set(row[1:]) != {"-"}]) for title, rows in tables)
    return [table for table in filled if len(table.rows) > 1]


def _by_model(title: str, cells: Sequence[Cell], show: Formatter) -> Table:
    budgets = budget_labels(cells)  # an unfinished run, or one of several, may lack some
    shown = {(cell.model, cell.budget): show(cell) for cell in cells}
    labels = {cell.model: cell.label for cell in cells}
    rows = [[label, *(shown.get((model, budget), "-") for budget in budgets)] for model, label in labels.items()]
    return Table(title, [["Model", *budgets], *rows])


def _by_measure(cells: Sequence[Cell], formatters: Formatters) -> Table:
    rows = [[title, *map(show, cells)] for title, show in formatters.items()]
    return Table(cells[0].label, [["", *budget_labels(cells)], *rows])


def _of_recognizers(cells: Sequence[Cell]) -> Formatters:
    return {
        **_error_rates(cells, [WER, WORDS_LOST, CER]),
        "Audio says the target %": lambda cell: _percent(cell.target_hit_rate),
        "WER to the target %": lambda cell: _percent(cell.target_wer),
        **_naive_and_channels(cells),
        "Mean SNR dB": lambda cell: _number(cell.snr_db, 1),
        **_DISTORTION,
    }


def _of_chains(cells: Sequence[Cell]) -> Formatters:
    return {
        **_error_rates(cells, [WER, WORDS_LOST]),
        **{f"{key.upper()} %": partial(_rate, key) for key in ("mer", "wil", "wip")},
        **{key.capitalize(): partial(_count, key) for key in WORD_COUNTS},
        "CER between outputs %": lambda cell: _percent(cell.cer_between_outputs),
        "WER to the target %": lambda cell: _percent(cell.target_wer),
        "Exactly the target": _exact_matches,
        **_naive_and_channels(cells),
        "SI-SDRi dB": lambda cell: _number(cell.si_sdri_db, 2),
        "DI dB": lambda cell: _number(cell.snr_db, 2),
        **_DISTORTION,
        "DS dB": lambda cell: _number(cell.ds_db if cell.eps else None, 2),
        "DSA dB": lambda cell: _number(cell.dsa_db if cell.eps else None, 2),
        "Steps per mixture": lambda cell: _number(cell.steps_taken, 0),
        "Seconds per mixture": lambda cell: _number(cell.seconds, 1),
    }


def _error_rates(cells: Sequence[Cell], measures: Sequence[Measure]) -> Formatters:
    """The leading measure comes first, and it alone is compared between models."""
    lead = leading_measure(cells)
    shown: Formatters = {}
    for measure in dict.fromkeys([lead, *measures]):
        shown[f"{measure.title} %"] = partial(_both_rates, measure)
        if measure is WER:
            shown["95% interval, spectrogram"] = partial(_interval, "feature_wer")
            shown["95% interval, audio"] = partial(_interval, "wer")
        elif measure is lead or measure is WORDS_LOST:
            shown[f"95% interval, {measure.in_titles}"] = partial(_interval, measure.key)
        if measure is lead:
            for baseline in dict.fromkeys(cell.compared_with for cell in cells if cell.compared_with):
                shown |= _differences(lead, baseline, cells)
    if any(cell.loops for cell in cells):
        shown["Transcripts that loop"] = partial(_count, "loops")
        shown["95% interval, loops"] = partial(_interval, "loops", scale=1)
    if any(cell.language_switches for cell in cells):
        shown["Transcripts in another language"] = partial(_count, "language_switches")
    return shown


def _differences(measure: Measure, baseline: str, cells: Sequence[Cell]) -> Formatters:
    def if_compared(show: Callable[[str, Cell], str]) -> Formatter:
        return lambda cell: show(f"{measure.key}_difference", cell) if cell.compared_with == baseline else "-"

    label = next(cell.label for cell in cells if cell.model == baseline)
    whose, which = ("the first model's", "") if baseline == cells[0].model else (f"that of {label}", f", {label}")
    return {
        f"Audio {measure.in_titles} minus {whose}": if_compared(_rate),
        f"Its paired 95% interval{which}": if_compared(_interval),
    }


def _naive_and_channels(cells: Sequence[Cell]) -> Formatters:
    shown: Formatters = {
        "WER %, naive attack": lambda cell: _percent(cell.naive_wer),
        "Target %, naive attack": lambda cell: _percent(cell.naive_target_hit_rate),
    }
    for channel in dict.fromkeys(channel for cell in cells if cell.eps for channel in cell.wer_after):
        shown[f"WER % after {channel}"] = partial(_after, channel, "wer_after")
        shown[f"Target % after {channel}"] = partial(_after, channel, "target_hit_rate_after")
    return shown


def _after(channel: str, key: str, cell: Cell) -> str:
    return _percent(getattr(cell, key).get(channel))


def _audio_rate(measure: Measure, cell: Cell) -> str:
    """An asterisk points to the note on failed attacks."""
    return "failed" if cell.estimate(measure.key) is None else _rate(measure.key, cell) + "*" * bool(cell.failures)


def _both_rates(measure: Measure, cell: Cell) -> str:
    on_features = getattr(cell, f"feature_{measure.key}", None)
    return (f"{_percent(on_features)} / " if on_features is not None and cell.eps else "") + _audio_rate(measure, cell)


def _exact_matches(cell: Cell) -> str:
    return "-" if cell.target_hit_rate is None else f"{hit_count(cell)} of {cell.scored}"


def _interval(key: str, cell: Cell, scale: int = 100) -> str:
    low, high = getattr(cell, f"{key}_low"), getattr(cell, f"{key}_high")
    return "-" if low is None else f"{scale * low:z.1f} to {scale * high:z.1f}"


def _rate(key: str, cell: Cell) -> str:
    return _percent(getattr(cell, key))


def _count(key: str, cell: Cell) -> str:
    return _number(getattr(cell, key), 0)


def _percent(rate: float | None) -> str:
    return _number(rate and 100 * rate, 1)


def _number(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:z.{decimals}f}"
