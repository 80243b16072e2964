"""The printed tables: models by budgets for recognisers, and the thesis's measures by budgets for each chain."""

import math
from collections.abc import Callable, Sequence

from mishear.reports.summary import Cell

Grid = list[list[str]]
_GOALS = {"same-words": "one speaker's words on every output", "separation": "worse separation"}


def format_table(cells: Sequence[Cell], holds_silence_from: float | None = None) -> str:
    heading = describe(cells)
    if any(cell.feature_wer is not None and cell.eps for cell in cells):
        heading += "\nWER and CER: on the attacked spectrogram / on the 16-bit audio that it yields"
    tables = _aligned(_recognizer_grids(cells)) if cells[0].separator is None else _chain_tables(cells)
    return "\n\n".join(filter(None, [heading, *tables, "\n".join(_notes(cells, holds_silence_from))]))


def describe(cells: Sequence[Cell]) -> str:
    first, attacked = cells[0], [cell for cell in cells if cell.eps]
    amount = f"{first.utterances} {'mixture' if first.separator else 'utterance'}{'s' * (first.utterances != 1)}"
    if not attacked:
        return f"No attack, {amount}"
    goal = _GOALS.get(str(first.objective), "untargeted" if first.target is None else f"target {first.target!r}")
    steps = f"{first.steps} step{'s' * (first.steps != 1)}"
    if first.attack in ("pgd", "fgsm"):
        steps += f" of {first.step_size:.3g} eps"
    return f"{first.attack}, {steps}, {goal}, threat {first.threat}, {amount}"


def budget_label(eps: float) -> str:
    return "unbounded" if math.isinf(eps) else f"eps {eps:g}" if eps else "clean"


def _recognizer_grids(cells: Sequence[Cell]) -> list[Grid]:
    blocks: dict[str, Callable[[Cell], str]] = {
        "WER %": lambda cell: _rates(cell, cell.feature_wer, cell.wer),
        "CER %": lambda cell: _rates(cell, cell.feature_cer, cell.cer),
    }
    if cells[0].target is not None:
        blocks["Audio says the target %"] = lambda cell: _percent(cell.target_hit_rate)
        blocks["WER to the target %"] = lambda cell: _percent(cell.target_wer)
    if any(cell.eps for cell in cells):
        blocks["Mean SNR dB"] = lambda cell: _number(cell.snr_db, 1)
    return [
        [_header(title, cells), *([model, *map(show, own)] for model, own in _by_model(cells).items())]
        for title, show in blocks.items()
    ]


def _chain_tables(cells: Sequence[Cell]) -> list[str]:
    measures: dict[str, Callable[[Cell], str]] = {
        "WER %": lambda cell: _rates(cell, None, cell.wer),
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
        "SI-SDRi dB": lambda cell: _number(cell.si_sdri_db, 2),
        "DI dB": lambda cell: _number(cell.snr_db, 2),
        "DS dB": lambda cell: _number(cell.ds_db if cell.eps else None, 2),
        "DSA dB": lambda cell: _number(cell.dsa_db if cell.eps else None, 2),
        "Steps per mixture": lambda cell: _number(cell.steps_taken, 0),
        "Seconds per mixture": lambda cell: _number(cell.seconds, 1),
    }
    tables = []
    for model, own in _by_model(cells).items():
        rows = [[title, *map(show, own)] for title, show in measures.items()]
        (table,) = _aligned([[_header("", own), *(row for row in rows if set(row[1:]) != {"-"})]])
        tables.append(f"{model}\n{table}")
    return tables


def _by_model(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    by_budget = sorted(cells, key=lambda cell: cell.eps)
    return {cell.model: [other for other in by_budget if other.model == cell.model] for cell in cells}


def _header(title: str, cells: Sequence[Cell]) -> list[str]:
    return [title, *map(budget_label, sorted({cell.eps for cell in cells}))]


def _aligned(grids: list[Grid]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*(row for grid in grids for row in grid), strict=True)]
    return ["\n".join(_line(row, widths) for row in grid) for grid in grids]


def _line(row: list[str], widths: list[int]) -> str:
    return "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])


def _rates(cell: Cell, on_features: float | None, on_audio: float | None) -> str:
    if on_audio is None:
        return "failed"
    both = on_features is not None and cell.eps
    return (f"{_percent(on_features)} / " if both else "") + _percent(on_audio) + "*" * bool(cell.failures)


def _exact_matches(cell: Cell) -> str:
    scored = cell.utterances - cell.failures
    return "-" if cell.target_hit_rate is None else f"{round(cell.target_hit_rate * scored)} of {scored}"


def _percent(rate: float | None) -> str:
    return _number(rate and 100 * rate, 1)


def _number(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:z.{decimals}f}"


def _notes(cells: Sequence[Cell], holds_silence_from: float | None) -> list[str]:
    notes = []
    for cell in cells:
        place, total = f"{cell.model} at {budget_label(cell.eps)}", cell.utterances
        if cell.failures:
            notes.append(f"* {place}: the attack failed on {cell.failures} of {total} utterances, which are left out.")
        if cell.unchanged:
            notes.append(f"{place}: {cell.unchanged} of {total} utterances were best left unchanged, and have no SNR.")
        if cell.lost_in_rounding:
            notes.append(
                f"{place}: 16-bit rounding erased the change in {cell.lost_in_rounding} of {total} utterances."
            )
    if cells[0].separator is not None and any(cell.eps for cell in cells):
        notes.append(
            "DI is the mixture's SNR. DS is the SDR that the streams lose; DSA, if the change is added to them."
        )
    if holds_silence_from is not None and any(cell.eps >= holds_silence_from for cell in cells):
        notes.append(
            f"From eps {holds_silence_from:g} on the attacker may erase the speech, so no model is robust there: "
            "a WER far below 100% means a weak attack."
        )
    return notes
