"""The known signs of an attack that is too weak to trust, in plain words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from mishear.reports.analysis.grouping import grouped
from mishear.reports.wording import counted, listed
from mishear.run_files.rows import Result

_DESTROYED = 0.9  # the share of wrong words from which a transcript counts as destroyed
_SLACK_SHARE, _SLACK_WORDS = 0.05, 1  # by which a WER may differ and still count as the same
_CONTROLS = {  # by a control attack's role: the claim that it tests, and its name in the evidence
    "noise": ("The attack beats random noise", "noise"),
    "square": ("The attack beats a gradient-free search", "the search"),
    "longer": ("Twice the steps change little", "twice the steps"),
}
VERDICTS = {True: "passed", False: "FAILED", None: "unclear"}


class Check(NamedTuple):
    """The verdict on one `claim` about the attack on a model, with the figures behind it as `evidence`."""

    model: str
    claim: str
    holds: bool | None  # None where the run gives no evidence
    evidence: str


class _Tally(NamedTuple):
    """What an attack achieved of what it could: word errors, or if it has a target, the utterances that say it.

    If capped, an utterance counts no more errors than it has words.
    """

    done: int
    possible: int
    is_targeted: bool
    is_capped: bool = True

    @classmethod
    def of(cls, rows: Sequence[Result], capped: bool = True) -> "_Tally":
        if rows[0].targets is not None:
            return cls(sum(row.says_target for row in rows), len(rows), True)
        words = [row.word_count for row in rows]
        errors = [row.word_errors for row in rows]
        return cls(sum(map(min, errors, words) if capped else errors), sum(words), False, capped)

    def clearly_exceeds(self, other: "_Tally") -> bool:
        return self.done - other.done > max(
            _SLACK_SHARE * max(self.possible, self.done), 0 if self.is_targeted else _SLACK_WORDS
        )

    def __str__(self) -> str:
        if self.is_capped:
            return f"{self.done} of {self.possible} {'targets hit' if self.is_targeted else 'words wrong'}"
        return f"{counted(self.done, 'error')} in {counted(self.possible, 'word')}"


def run_checks(results: Sequence[Result], controls: Sequence[Result]) -> list[Check]:
    """Check the attack on each model. `controls` are the rows of the control attacks, such as random noise."""
    checks = []
    for model in dict.fromkeys(row.model for row in results if row.eps):
        own = [row for row in results if row.model == model]
        findings = [_gradients(own)]
        if own[0].objective != "separation":  # the other checks count words, which that objective ignores
            ours, theirs = ([r for r in rows if r.model == model and r.failure is None] for rows in (own, controls))
            silent = [row for row in ours + theirs if row.holds_silence and row.control in (None, "silence")]
            findings = [_growth(ours), *_against_controls(ours, theirs), _silence(silent), *findings, *_adaptive(ours)]
        checks += [Check(model, *finding) for finding in findings]
    return checks


def format_checks(checks: Sequence[Check]) -> str:
    """Return the checks in full, in a block for each model."""
    blocks = []
    for model, own in grouped(checks, lambda check: check.model).items():
        lines = [f"Checks of {model}", *(f"  {VERDICTS[c.holds]:8}{c.claim}: {c.evidence}." for c in own)]
        if any(check.holds is False for check in own):
            lines.append("  A stronger attack may find more errors than these figures show.")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def summarize_checks(checks: Sequence[Check]) -> str:
    """Return one line that counts the checks by their verdicts, and then those that failed in full."""
    if not checks:
        return ""
    counts = Counter(check.holds for check in checks)
    words = {True: "passed", False: "failed", None: "had no evidence either way"}
    tally = listed([f"{counts[holds]} {word}" for holds, word in words.items() if counts[holds]])
    line = f"Checks for a weak attack: {'all ' * (counts[True] == len(checks))}{tally}."
    failed = (f"  FAILED on {c.model}. {c.claim}: {c.evidence}." for c in checks if c.holds is False)
    return "\n".join([line, *failed])


_Finding = tuple[str, bool | None, str]  # a check without its model


def _growth(rows: Sequence[Result]) -> _Finding:
    claim, budgets = "Error grows with the budget", _by_budget(rows)
    if len(budgets) < 2:
        return claim, None, "it needs two budgets"
    for (small, fewer), (large, more) in combinations(budgets.items(), 2):
        before, after = _paired(fewer, more)
        if before and _Tally.of(before).clearly_exceeds(_Tally.of(after)):
            return claim, False, f"{_Tally.of(before)} at {small}, but {_Tally.of(after).done} at {large}"
    (small, fewer), *_, (large, more) = budgets.items()
    fewer, more = _paired(fewer, more)
    if not fewer:
        return claim, None, f"no utterance was scored at both {small} and {large}"
    first, last = _Tally.of(fewer), _Tally.of(more)
    grew = last.done > first.done or last.done == last.possible
    return claim, grew or None, f"{first} at {small}, and {last.done} at {large}"


def _against_controls(rows: Sequence[Result], controls: Sequence[Result]) -> Iterator[_Finding]:
    for role, (claim, name) in _CONTROLS.items():
        theirs = [row for row in controls if row.control == role]
        ours, theirs = _paired([row for row in rows if theirs and row.eps == theirs[0].eps], theirs)
        if not ours:
            yield claim, None, "no such control ran"
            continue
        own, other = _Tally.of(ours, capped=False), _Tally.of(theirs, capped=False)
        holds = not other.clearly_exceeds(own) if role == "longer" else other.done <= own.done
        place = f"{counted(len(ours), 'utterance')} at {ours[0].budget.label}"
        is_tie = role != "longer" and other.done == own.done
        evidence = f"{own} against {other.done} for {name}, on {place}"
        if not holds and not own.is_targeted:  # a reader must see if only added words differ
            lost = [sum(row.words_lost for row in side) for side in (ours, theirs)]
            evidence += f"; in words lost, {lost[0]} against {lost[1]}"
        yield claim, None if is_tie else holds, evidence


def _silence(rows: Sequence[Result]) -> _Finding:
    claim = "A budget that holds silence destroys the transcript"
    if not rows or rows[0].targets is not None:
        return claim, None, "no untargeted attack ran at such a budget"
    tallies = {label: _Tally.of(own) for label, own in _by_budget(rows).items()}
    label, least = min(tallies.items(), key=lambda pair: pair[1].done / max(pair[1].possible, 1))
    return claim, least.done >= _DESTROYED * least.possible, f"{least} at {label}"


def _gradients(rows: Sequence[Result]) -> _Finding:
    claim, attacked = "No gradient was zero, non-finite or masked", [row for row in rows if row.eps]
    if not rows[0].takes_gradient:
        return claim, None, "this attack takes none"
    if not (attacked := [row for row in attacked if row.failure is None or row.gradient_fault]):
        return claim, None, "no attack could run"
    faults = Counter(row.gradient_fault for row in attacked if row.gradient_fault)
    found = ", ".join(f"{fault} in {count}" for fault, count in faults.items()) or "sound in all"
    return claim, not faults, f"{found} of {counted(len(attacked), 'attack')}"


def _adaptive(rows: Sequence[Result]) -> Iterator[_Finding]:
    if defended := [row for row in rows if row.naive_hypotheses is not None]:
        claim = "The adaptive attack is as strong as the naive one"
        for label, own in _by_budget(defended).items():
            adaptive, naive = _Tally.of(own), _Tally.of([replace(r, hypotheses=r.naive_hypotheses or []) for r in own])
            if naive.clearly_exceeds(adaptive):
                yield claim, False, f"{adaptive} against {naive.done} at {label}"
                return
        yield claim, True, f"{adaptive} against {naive.done} at {label}"


def _by_budget(rows: Sequence[Result]) -> dict[str, list[Result]]:
    return grouped(sorted(rows, key=lambda row: row.budget.severity), lambda row: row.budget.label)


def _paired(first: Sequence[Result], second: Sequence[Result]) -> tuple[list[Result], list[Result]]:
    shared = {row.id for row in first} & {row.id for row in second}
    return [row for row in first if row.id in shared], [row for row in second if row.id in shared]
