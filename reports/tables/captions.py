"""The sentences around a table: what was run, how to read it, and what limits its figures."""

from collections.abc import Sequence

from mishear.reports.analysis.cell import Cell, in_budget_order, in_run
from mishear.reports.analysis.grouping import grouped
from mishear.reports.analysis.measures import WORDS_LOST, error_rate_for, leading_measure
from mishear.reports.wording import counted
from mishear.run_files.rows import Result
from mishear.scoring.languages import is_unspaced

_GOALS = {"same-words": "one speaker's words on every output", "separation": "worse separation"}
_NOTES_ON_COUNTS = {  # by the field of a cell that counts the utterances concerned
    "failures": "* {}: the attack failed on {} of {} utterances, which are left out.",
    "unchanged": "{}: {} of {} utterances were best left unchanged, and have no SNR.",
    "lost_in_rounding": "{}: 16-bit rounding erased the change in {} of {} utterances.",
}


def reading_hints(cells: Sequence[Cell]) -> list[str]:
    """Explain the detailed tables: a chain's measures, and the pairs of rates under a threat on the spectrogram."""
    attacked, hints = [cell for cell in cells if cell.eps], []
    if any(cell.feature_wer is not None for cell in attacked):
        hints.append("WER and CER: on the attacked spectrogram / on the 16-bit audio that it yields")
    if attacked and cells[0].separator is not None:
        hints.append("DI is the mixture's SNR. DS is the SDR that the streams lose; DSA, if they get the change.")
    return hints


def measures_explained(cells: Sequence[Cell]) -> str:
    """Say what the two rates of the overview are."""
    unit = "character" if any(cell.unspaced for cell in cells) else "word"
    return (
        f"Words lost is the share of the {unit}s said that the transcript lacks. "
        f"The {unit} error rate ({error_rate_for(cells).title}) also counts added ones, so it can pass 100%."
    )


def rule_label(normalizer: str, language: str | None) -> str:
    """Name a text rule, with its language unless that is English."""
    return normalizer if language in (None, "en") else f"{normalizer} ({language})"


def unit_of(row: Result) -> str:
    """Name what a row's counts of words really count."""
    return "character" if is_unspaced(map(row.rule, row.references)) else "word"


def decoding_faults(row: Result) -> list[str]:
    """Say, in verbs, whether a row's transcript loops or switches language."""
    return ["loops"] * bool(row.loops) + ["switches language"] * bool(row.language_switches)


def describe(cells: Sequence[Cell]) -> str:
    """Say what was run, in a line for each run: the attack, its goal and threat, the data and the text rule."""
    return "\n".join(in_run(run, _describe_run(own)) for run, own in grouped(cells, lambda cell: cell.run).items())


def _describe_run(cells: Sequence[Cell]) -> str:
    first, attacked = cells[0], [cell for cell in cells if cell.eps]
    amount = counted(max(cell.utterances for cell in cells), "mixture" if first.separator else "utterance")
    system = [f"defences {first.defenses}"] * bool(first.defenses) + [str(first.decoder)] * bool(first.decoder)
    rule = f"text rule {rule_label(first.normalizer, first.language)}"
    if not attacked:
        return ", ".join(["No attack", *system, amount, rule])
    goal = _GOALS.get(str(first.objective), "untargeted" if first.target is None else f"target {first.target!r}")
    goal = "an empty transcript" if first.is_muting else goal
    steps = f"{first.restarts} x " * (first.restarts > 1) + counted(first.steps, "step")
    if first.attack in ("pgd", "fgsm") and first.step_size is not None:
        steps += f" of {first.step_size:.3g} eps"
    channels = [f"through {first.through}"] * bool(first.through)
    return ", ".join([first.attack, steps, goal, f"threat {first.threat}", *channels, *system, amount, rule])


def notes(cells: Sequence[Cell]) -> list[str]:
    """Return the sentences below the tables, which say what limits their figures."""
    notes = []
    if any(cell.unspaced for cell in cells):
        notes.append("The language has no spaces between words, so read the CER. Words lost counts its characters.")
    if leading_measure(cells) is WORDS_LOST:
        notes.append(f"Loops or added words drive the {error_rate_for(cells).title} here, so read words lost.")
    most = {cell.run: cell.utterances for cell in sorted(cells, key=lambda cell: cell.utterances)}
    for cell in cells:
        place, total = f"{cell.label} at {cell.budget}", cell.utterances
        if total < most[cell.run]:
            notes.append(f"{place}: only {total} of {most[cell.run]} utterances have been scored.")
        notes += [note.format(place, n, total) for key, note in _NOTES_ON_COUNTS.items() if (n := getattr(cell, key))]
    for run in most:
        if run != cells[0].run and not any(c.run == run and c.compared_with == cells[0].model for c in cells):
            notes.append(
                f"{run} has no paired difference from {cells[0].label}: that needs the same utterances at a budget."
            )
    if silent := [cell for cell in in_budget_order(cells) if cell.holds_silence]:
        notes.append(
            f"From {silent[0].budget} on the attacker may erase the speech, so no model is robust there: "
            "a WER far below 100% means a weak attack."
        )
    return notes
