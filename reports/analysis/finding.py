"""What a run shows, in one sentence that claims no more than its intervals allow."""

from collections.abc import Sequence
from dataclasses import replace

from mishear.reports.analysis.cell import Cell, by_model
from mishear.reports.analysis.comparison import Comparison, Group
from mishear.reports.analysis.measures import WORDS_LOST, Measure, error_rate_for, leading_measure
from mishear.reports.analysis.run import Run
from mishear.reports.analysis.summary import paired_difference
from mishear.reports.tables.history import kept_epoch
from mishear.reports.wording import counted, listed, shortened
from mishear.scoring.intervals import Estimate


def findings(comparison: Comparison) -> list[str]:
    """Return a sentence for each group of evaluations, and one for each other run."""
    others = [run for run in comparison.runs if not run.results]
    return [*map(_of_evaluations, comparison.groups), *map(_of_training, others)]


def _of_evaluations(group: Group) -> str:
    first, *others = group.headline_cells
    second = next((cell for cell in others if cell.run != first.run), others[0] if others else None)
    clauses = [f"On {_condition(first, group)}, {_outcome(first, group)}"]
    if second is not None:
        condition = _condition(second, group)
        lead = "" if condition == _condition(first, group) and _is_paired(second, first) else f"on {condition}, "
        against = _against(second, first, leading_measure(group.cells))
        clauses.append(f"{lead}{_outcome(second, group, in_full=first.wer is None)}{against}")
    if len(others) > 1:
        clauses.append(f"the table has {counted(len(others) - 1, 'more model')}")
    named = [cell for cell in (first, second) if cell is not None]
    return _sentence(clauses, _caveats(group.runs, group.cells, any(cell.holds_silence for cell in named)))


def _condition(cell: Cell, group: Group) -> str:
    noun = "synthetic " * group.run_of(cell).is_synthetic + ("mixture" if cell.separator else "utterance")
    budget = "without a budget" if cell.budget == "unbounded" else f"at {cell.budget}"
    attack = f"under {_name(cell.attack)} {budget}" if cell.eps else "with no attack"
    return f"{counted(cell.utterances, noun)} {attack}"


def _outcome(cell: Cell, group: Group, in_full: bool = True) -> str:
    measure = leading_measure(group.cells)
    if (rate := cell.estimate(measure.key)) is None:
        return f"every attack on {_model(cell)} failed, which says nothing about its robustness"
    subject = f"{measure.phrase if in_full else 'that of'} {_model(cell)}"
    aside = "one clip gives no interval"
    if rate.low is not None and rate.high is not None:
        aside = "95% interval " * in_full + f"{100 * rate.low:.1f} to {100 * rate.high:.1f}"
    aside += _decoding_faults(cell, measure)
    clean, rows = by_model(group.cells)[cell.model][0], group.run_of(cell).conditions[cell.model]
    if not cell.eps or clean.eps or (before := clean.estimate(measure.key)) is None:
        return f"{subject} is {rate.value:.1%} ({aside}){_goal(cell, None)}"
    if (change := paired_difference(rows[cell.eps], rows[0], measure)) and _may_be_zero(change):
        aside += "; the change from clean is within its paired interval"
    return f"{subject} goes from {before.value:.1%} clean to {rate.value:.1%} ({aside}){_goal(cell, clean)}"


def _decoding_faults(cell: Cell, lead: Measure) -> str:
    error_rate, facts = error_rate_for([cell]), []
    if lead is WORDS_LOST and (rate := cell.estimate(error_rate.key)):
        facts.append(f"{error_rate.title} {rate.value:.1%}")
    if cell.loops:
        facts.append(counted(cell.loops, "looping transcript"))
    if cell.language_switches:
        facts.append(f"{counted(cell.language_switches, 'transcript')} in another language")
    return f"; {', '.join(facts)}" if facts else ""


def _goal(cell: Cell, clean: Cell | None) -> str:
    if cell.eps and cell.target_hit_rate is not None:
        scored = cell.utterances - cell.failures
        return f", with the attacker's exact text in {round(cell.target_hit_rate * scored):,} of {scored:,}"
    if cell.objective == "separation" and cell.si_sdri_db is not None:
        before = "" if clean is None or clean.si_sdri_db is None else f" against {clean.si_sdri_db:.1f} dB clean"
        return f", with a mean SI-SDRi of {cell.si_sdri_db:.1f} dB{before}"
    return ""


def _is_paired(cell: Cell, first: Cell) -> bool:
    return cell.compared_with == first.model and cell.eps == first.eps


def _against(cell: Cell, first: Cell, measure: Measure) -> str:
    if cell.wer is None or first.wer is None:
        return ""
    if (difference := cell.estimate(f"{measure.key}_difference")) is None or not _is_paired(cell, first):
        return ", on other utterances or at another budget, so the two are not compared"
    if difference.low is None or difference.high is None:
        return ""
    points, low, high = 100 * difference.value, 100 * difference.low, 100 * difference.high
    if _may_be_zero(difference):
        return f", and the difference of {points:z.1f} points is within its paired interval ({low:z.1f} to {high:z.1f})"
    least, most = sorted([abs(low), abs(high)])
    direction = "lower" if points < 0 else "higher"
    return f", ending {abs(points):.1f} points {direction} (paired interval {least:.1f} to {most:.1f})"


def _may_be_zero(difference: Estimate) -> bool:
    return difference.low is not None and difference.high is not None and difference.low <= 0 <= difference.high


def _of_training(run: Run) -> str:
    if not run.history:
        return _sentence([f"The run {_name(run.name)} has no results yet"], _caveats([run]))
    kept, epochs = kept_epoch(run.history), counted(int(run.history[-1]["epoch"]), "epoch")
    forms = {
        "val_wer": "a word error rate of {:.1%} clean",
        "val_attacked_wer": "{:.1%} under attack",
        "val_si_sdri": "an SI-SDRi of {:.1f} dB",
    }
    owner = "" if run.label is None else f" of {_name(run.label)}"
    if not (scores := [form.format(kept[key]) for key, form in forms.items() if key in kept]):
        return _sentence([f"After {epochs}, no weights{owner} have been validated"], _caveats([run]))
    data = "synthetic " * run.is_synthetic + "validation speech that chose them"
    weights = f"the kept weights{owner} (epoch {kept['epoch']:.0f})"
    return _sentence([f"After {epochs}, {weights} have {listed(scores)}, on the {data}"], _caveats([run]))


def _caveats(runs: Sequence[Run], cells: Sequence[Cell] = (), may_erase: bool = False) -> list[str]:
    caveats = []
    if unfinished := sum(run.is_unfinished for run in runs):
        caveats.append("the run is unfinished" if len(runs) == 1 else f"{counted(unfinished, 'run')} did not finish")
    if failures := sum(cell.failures for cell in cells):
        caveats.append(f"{counted(failures, 'attack')} failed and cannot count")
    if left_out := sum(run.left_out or 0 for run in runs):
        caveats.append(f"{counted(left_out, 'utterance')} {'was' if left_out == 1 else 'were'} left out")
    if may_erase:
        caveats.append("such a budget lets the attacker erase the speech")
    if failed := sum(check.holds is False for run in runs for check in run.checks):
        caveats.append(f"{counted(failed, 'check')} failed, so a stronger attack may find more errors")
    return caveats


def _sentence(clauses: Sequence[str], caveats: Sequence[str]) -> str:
    return "; ".join([*clauses, *([f"but {listed(caveats)}"] if caveats else [])]) + "."


def _model(cell: Cell) -> str:
    return _name(replace(cell, run=None).model) + ("" if cell.run is None else f" in {_name(cell.run)}")


def _name(name: str) -> str:
    return shortened(name, 160, keep_end=True)
