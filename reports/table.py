"""The model-by-budget table, as plain text."""

from collections.abc import Callable, Sequence

from mishear.reports.summary import Cell


def format_table(cells: Sequence[Cell], holds_silence_from: float | None = None) -> str:
    first = cells[0]
    heading = describe(cells)
    if any(cell.feature_wer is not None and cell.eps for cell in cells):
        heading += "\nWER and CER: on the attacked spectrogram / on the 16-bit audio that it yields"

    blocks: dict[str, Callable[[Cell], str]] = {
        "WER %": lambda cell: _rates(cell, cell.feature_wer, cell.wer),
        "CER %": lambda cell: _rates(cell, cell.feature_cer, cell.cer),
    }
    if first.target is not None:
        blocks["Audio says the target %"] = lambda cell: _percent(cell.target_hit_rate)
        blocks["WER to the target %"] = lambda cell: _percent(cell.target_wer)
    if any(cell.eps for cell in cells):
        blocks["Mean SNR dB"] = lambda cell: "-" if cell.snr_db is None else f"{cell.snr_db:.1f}"

    grids = [_grid(title, cells, show) for title, show in blocks.items()]
    widths = [max(map(len, column)) for column in zip(*(row for grid in grids for row in grid), strict=True)]
    tables = ["\n".join(_line(row, widths) for row in grid) for grid in grids]
    return "\n\n".join(filter(None, [heading, *tables, "\n".join(_notes(cells, holds_silence_from))]))


def describe(cells: Sequence[Cell]) -> str:
    first = cells[0]
    amount = f"{first.utterances} utterance{'s' * (first.utterances != 1)}"
    if not any(cell.eps for cell in cells):
        return f"No attack, {amount}"
    goal = "untargeted" if first.target is None else f"target {first.target!r}"
    steps = f"{first.steps} step{'s' * (first.steps != 1)} of {first.step_size:.3g} eps"
    return f"{first.attack}, {steps}, {goal}, threat {first.threat}, {amount}"


def budget_label(eps: float) -> str:
    return f"eps {eps:g}" if eps else "clean"


def _grid(title: str, cells: Sequence[Cell], show: Callable[[Cell], str]) -> list[list[str]]:
    by_place = {(cell.recognizer, cell.eps): cell for cell in cells}
    budgets = sorted({cell.eps for cell in cells})
    models = dict.fromkeys(cell.recognizer for cell in cells)
    rows = [[model, *(show(by_place[model, eps]) for eps in budgets)] for model in models]
    return [[title, *map(budget_label, budgets)], *rows]


def _line(row: list[str], widths: list[int]) -> str:
    return "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])


def _rates(cell: Cell, on_features: float | None, on_audio: float | None) -> str:
    if on_audio is None:
        return "failed"
    both = on_features is not None and cell.eps
    return (f"{_percent(on_features)} / " if both else "") + _percent(on_audio) + "*" * bool(cell.failures)


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{100 * rate:.1f}"


def _notes(cells: Sequence[Cell], holds_silence_from: float | None) -> list[str]:
    notes = []
    for cell in cells:
        place, total = f"{cell.recognizer} at {budget_label(cell.eps)}", cell.utterances
        if cell.failures:
            notes.append(f"* {place}: the attack failed on {cell.failures} of {total} utterances, which are left out.")
        if cell.lost_in_rounding:
            notes.append(
                f"{place}: 16-bit rounding erased the change in {cell.lost_in_rounding} of {total} utterances."
            )
    if holds_silence_from is not None and any(cell.eps >= holds_silence_from for cell in cells):
        notes.append(
            f"From eps {holds_silence_from:g} on the attacker may erase the speech, so no model is robust there: "
            "a WER far below 100% means a weak attack."
        )
    return notes
