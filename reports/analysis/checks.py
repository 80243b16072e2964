"""The known signs of an attack that is too weak to trust, in plain words."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from mishear.reports.wording import counted
from mishear.run_files.rows import Result

_DESTROYED = 0.9
_SLACK_SHARE, _SLACK_WORDS = 0.05, 1  # by which a WER may differ and still count as the same
_RIVALS = {
    "noise": ("The attack beats random noise", "noise"),
    "square": ("The attack beats a gradient-free search", "the search"),
    "longer": ("Twice the steps change little", "twice the steps"),
}
VERDICTS = {True: "passed", False: "FAILED", None: "unclear"}


class Check(NamedTuple):
    model: str
    claim: str
    holds: bool | None  # None where the run gives no evidence
    evidence: str


class _Harm(NamedTuple):
    """Word errors, which if capped are at most an utterance's words; or the utterances that say their target."""

    done: int
    possible: int
    is_targeted: bool
    is_capped: bool = True

    @classmethod
    def of(cls, rows: Sequence[Result], capped: bool = True) -> "_Harm":
        if rows[0].targets is not None:
            return cls(sum(row.says_target for row in rows), len(rows), True)
        words = [row.word_count for row in rows]
        errors = [row.word_errors for row in rows]
        return cls(sum(map(min, errors, words) if capped else errors), sum(words), False, capped)

    def clearly_exceeds(self, other: "_Harm") -> bool:
        return self.done - other.done > max(
            _SLACK_SHARE * max(self.possible, self.done), 0 if self.is_targeted else _SLACK_WORDS
        )

    def __str__(self) -> str:
        if self.is_capped:
            return f"{self.done} of {self.possible} {'targets hit' if self.is_targeted else 'words wrong'}"
        return f"{counted(self.done, 'error')} in {counted(self.possible, 'word')}"


def run_checks(results: Sequence[Result], controls: Sequence[Result]) -> list[Check]:
    checks = []
    for model in dict.fromkeys(row.model for row in results if row.eps):
        own, own_controls = ([row for row in rows if row.model == model] for rows in (results, controls))
        findings = [_gradients(own, own[0].takes_gradient)]
        if own[0].objective != "separation":
            scored, rivals = ([row for row in rows if row.failure is None] for rows in (own, own_controls))
            silent = [row for row in scored + rivals if row.holds_silence and row.control in (None, "silence")]
            findings = [_growth(scored), *_rivals(scored, rivals), _silence(silent), *findings, *_adaptation(scored)]
        checks += [Check(model, *finding) for finding in findings]
    return checks


def checks_by_model(checks: Sequence[Check]) -> dict[str, list[Check]]:
    models = defaultdict(list)
    for check in checks:
        models[check.model].append(check)
    return models


def format_checks(checks: Sequence[Check]) -> str:
    blocks = []
    for model, own in checks_by_model(checks).items():
        lines = [f"Checks of {model}", *(f"  {VERDICTS[c.holds]:8}{c.claim}: {c.evidence}." for c in own)]
        if any(check.holds is False for check in own):
            lines.append("  A stronger attack may find more errors than these figures show.")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


Finding = tuple[str, bool | None, str]


def _growth(rows: Sequence[Result]) -> Finding:
    claim, budgets = "Error grows with the budget", _by_budget(rows)
    if len(budgets) < 2:
        return claim, None, "it needs two budgets"
    for (small, fewer), (large, more) in combinations(budgets.items(), 2):
        before, after = _paired(fewer, more)
        if before and _Harm.of(before).clearly_exceeds(_Harm.of(after)):
            return claim, False, f"{_Harm.of(before)} at {small}, but {_Harm.of(after).done} at {large}"
    (small, fewer), *_, (large, more) = budgets.items()
    fewer, more = _paired(fewer, more)
    if not fewer:
        return claim, None, f"no utterance was scored at both {small} and {large}"
    first, last = _Harm.of(fewer), _Harm.of(more)
    grew = last.done > first.done or last.done == last.possible
    return claim, grew or None, f"{first} at {small}, and {last.done} at {large}"


def _rivals(rows: Sequence[Result], controls: Sequence[Result]) -> Iterator[Finding]:
    for role, (claim, rival) in _RIVALS.items():
        theirs = [row for row in controls if row.control == role]
        ours, theirs = _paired([row for row in rows if theirs and row.eps == theirs[0].eps], theirs)
        if not ours:
            yield claim, None, "no such control ran"
            continue
        own, other = _Harm.of(ours, capped=False), _Harm.of(theirs, capped=False)
        holds = not other.clearly_exceeds(own) if role == "longer" else other.done <= own.done
        place = f"{counted(len(ours), 'utterance')} at {ours[0].budget.label}"
        is_tie = role != "longer" and other.done == own.done
        yield claim, None if is_tie else holds, f"{own} against {other.done} for {rival}, on {place}"


def _silence(rows: Sequence[Result]) -> Finding:
    claim = "A budget that holds silence destroys the transcript"
    if not rows or rows[0].targets is not None:
        return claim, None, "no untargeted attack ran at such a budget"
    error_scores = {label: _Harm.of(own) for label, own in _by_budget(rows).items()}
    label, least = min(error_scores.items(), key=lambda pair: pair[1].done / max(pair[1].possible, 1))
    return claim, least.done >= _DESTROYED * least.possible, f"{least} at {label}"


def _gradients(rows: Sequence[Result], takes_any: bool) -> Finding:
    claim, attacked = "No gradient was zero, non-finite or masked", [row for row in rows if row.eps]
    if not takes_any:
        return claim, None, "this attack takes none"
    if not (attacked := [row for row in attacked if row.failure is None or row.gradient_fault]):
        return claim, None, "no attack could run"
    faults = Counter(row.gradient_fault for row in attacked if row.gradient_fault)
    found = ", ".join(f"{fault} in {count}" for fault, count in faults.items()) or "sound in all"
    return claim, not faults, f"{found} of {counted(len(attacked), 'attack')}"


def _adaptation(rows: Sequence[Result]) -> Iterator[Finding]:
    if defended := [row for row in rows if row.naive_hypotheses is not None]:
        claim = "The adaptive attack is as strong as the naive one"
        for label, own in _by_budget(defended).items():
            adaptive, naive = _Harm.of(own), _Harm.of([replace(r, hypotheses=r.naive_hypotheses or []) for r in own])
            if naive.clearly_exceeds(adaptive):
                yield claim, False, f"{adaptive} against {naive.done} at {label}"
                return
        yield claim, True, f"{adaptive} against {naive.done} at {label}"


def _by_budget(rows: Sequence[Result]) -> dict[str, list[Result]]:
    budgets = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.budget.severity):
        budgets[row.budget.label].append(row)
    return budgets


def _paired(first: Sequence[Result], second: Sequence[Result]) -> tuple[list[Result], list[Result]]:
    shared = {row.id for row in first} & {row.id for row in second}
    return [row for row in first if row.id in shared], [row for row in second if row.id in shared]
