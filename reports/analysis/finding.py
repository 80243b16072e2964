"""What a run shows, in a few words that claim no more than their intervals allow."""

from collections.abc import Sequence

from mishear.reports.analysis.cell import Cell
from mishear.reports.analysis.comparison import Comparison, Group
from mishear.reports.analysis.goals import goal_reached
from mishear.reports.analysis.measures import WORDS_LOST, Measure, error_rate_for, leading_measure
from mishear.reports.analysis.phrases import attack_named, model_named, scored_on, short_name
from mishear.reports.analysis.run import Run
from mishear.reports.analysis.summary import paired_difference
from mishear.reports.analysis.survival import channel_sentences
from mishear.reports.tables.history import kept_epoch
from mishear.reports.wording import capitalized, counted, listed
from mishear.run_files.facts import TOO_LONG
from mishear.scoring.intervals import Estimate


def findings(comparison: Comparison) -> list[str]:
    """Return a finding for each group of evaluations, and one for each other run."""
    others = [run for run in comparison.runs if not run.results]
    return [*map(finding_of, comparison.groups), *map(_of_training, others)]


def finding_of(group: Group) -> str:
    """Say what a group's attack achieved on its first two models, and what any channels do."""
    first, *others = group.headline_cells
    second = next((cell for cell in others if cell.run != first.run), others[0] if others else None)
    named = [cell for cell in (first, second) if cell is not None]
    if any(goal_reached(cell, group) for cell in named):
        clauses = [goal_reached(cell, group) or _damage_done(cell, group) for cell in named]
    else:
        clauses = [_damage_done(first, group), *(_beside_first(cell, first, group) for cell in named[1:])]
    if len(others) > 1:
        clauses.append(f"the table has {counted(len(others) - 1, 'more model')}")
    caveats = _caveats(group.runs, group.cells, any(cell.holds_silence for cell in named))
    return " ".join([_sentences(clauses, caveats), *channel_sentences(first, group)])


def _damage_done(cell: Cell, group: Group) -> str:
    return f"on {_condition(cell, group)}, {_outcome(cell, group)}"


def _beside_first(cell: Cell, first: Cell, group: Group) -> str:
    condition = _condition(cell, group)
    lead = "" if condition == _condition(first, group) and _is_paired(cell, first) else f"on {condition}, "
    against = _against(cell, first, leading_measure(group.cells))
    return f"{lead}{_outcome(cell, group, in_full=first.wer is None)}{against}"


def _condition(cell: Cell, group: Group) -> str:
    attack = f"under {attack_named(cell)}" if cell.eps else "with no attack"
    return f"{scored_on(cell.utterances, cell, group)} {attack}"


def _outcome(cell: Cell, group: Group, in_full: bool = True) -> str:
    measure = leading_measure(group.cells)
    if (rate := cell.estimate(measure.key)) is None:
        return f"every attack on {model_named(cell)} failed, which says nothing about its robustness"
    subject = f"{measure.phrase if in_full else 'that of'} {model_named(cell)}"
    aside = "one clip gives no interval"
    if rate.low is not None and rate.high is not None:
        aside = "95% interval " * in_full + f"{100 * rate.low:.1f} to {100 * rate.high:.1f}"
    aside += _decoding_faults(cell, measure)
    clean, rows = group.clean_twin(cell), group.run_of(cell).conditions[cell.model]
    if not cell.eps or clean is None or (before := clean.estimate(measure.key)) is None:
        return f"{subject} is {rate.value:.1%} ({aside})"
    if (change := paired_difference(rows[cell.eps], rows[0], measure)) and _may_be_zero(change):
        aside += "; the change from clean is within its paired interval"
    return f"{subject} goes from {before.value:.1%} clean to {rate.value:.1%} ({aside})"


def _decoding_faults(cell: Cell, lead: Measure) -> str:
    error_rate, facts = error_rate_for([cell]), []
    if lead is WORDS_LOST and (rate := cell.estimate(error_rate.key)):
        facts.append(f"{error_rate.title} {rate.value:.1%}")
    if cell.loops:
        facts.append(counted(cell.loops, "looping transcript"))
    if cell.language_switches:
        facts.append(f"{counted(cell.language_switches, 'transcript')} in another language")
    return f"; {', '.join(facts)}" if facts else ""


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
        return _sentences([f"The run {short_name(run.name)} has no results yet"], _caveats([run]))
    kept, epochs = kept_epoch(run.history), counted(int(run.history[-1]["epoch"]), "epoch")
    forms = {
        "val_wer": "a word error rate of {:.1%} clean",
        "val_attacked_wer": "{:.1%} under attack",
        "val_si_sdri": "an SI-SDRi of {:.1f} dB",
    }
    owner = "" if run.label is None else f" of {short_name(run.label)}"
    if not (scores := [form.format(kept[key]) for key, form in forms.items() if key in kept]):
        return _sentences([f"After {epochs}, no weights{owner} have been validated"], _caveats([run]))
    data = "synthetic " * run.is_synthetic + "validation speech that chose them"
    weights = f"the kept weights{owner} (epoch {kept['epoch']:.0f})"
    return _sentences([f"After {epochs}, {weights} have {listed(scores)}, on the {data}"], _caveats([run]))


def _caveats(runs: Sequence[Run], cells: Sequence[Cell] = (), may_erase: bool = False) -> list[str]:
    caveats = []
    if unfinished := sum(run.is_unfinished for run in runs):
        caveats.append("the run is unfinished" if len(runs) == 1 else f"{counted(unfinished, 'run')} did not finish")
    if failures := sum(cell.failures for cell in cells):
        caveats.append(f"{counted(failures, 'attack')} failed and cannot count")
    if left_out := sum(item.reason != TOO_LONG for run in runs if run.facts for item in run.facts.left_out):
        caveats.append(f"{counted(left_out, 'utterance')} {'was' if left_out == 1 else 'were'} left out")
    if may_erase:
        caveats.append("such a budget lets the attacker erase the speech")
    if failed := sum(check.holds is False for run in runs for check in run.checks):
        caveats.append(f"{counted(failed, 'check')} failed, so a stronger attack may find more errors")
    return caveats


def _sentences(clauses: Sequence[str], caveats: Sequence[str]) -> str:
    return " ".join(f"{capitalized(clause)}." for clause in [*clauses, *[f"but {listed(caveats)}"] * bool(caveats)])
