"""The named attacks. Each changes the thesis's attack, `base`, into its own."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from mishear.attacks import auto, costs
from mishear.attacks.ensemble import WorstOf
from mishear.attacks.example import Attacker
from mishear.attacks.loop import AttackLoop
from mishear.attacks.objectives import SameVoice, SameWords
from mishear.attacks.rules.apgd import Apgd
from mishear.attacks.rules.ascent import Adam, SteepestAscent
from mishear.attacks.rules.carlini_wagner import CarliniWagner
from mishear.attacks.rules.qin import Qin
from mishear.attacks.rules.searches import Noise, Square
from mishear.attacks.rules.shrinking import Shrinking
from mishear.attacks.successes import Keep
from mishear.attacks.universal import Universal
from mishear.core.batch import Batch
from mishear.core.errors import InputError
from mishear.models.pipeline import Pipeline

THESIS_STEPS = 500
_WARM_UP_STEPS, _WARM_UP_STEP = 200, 0.15
_ROUNDING_ROOM_DB = 0.1  # so that a success on the bound is still quiet enough at 16 bits
_CW_STEPS, _CW_STEP = 1000, 0.3
_QIN_PROGRESS = 0.95


class Choices(NamedTuple):
    pipeline: Pipeline
    steps: int
    step_size: float | None
    enough_snr: float | None
    fitting: Iterable[Batch] | None


class Recipe(NamedTuple):
    build: Callable[[AttackLoop, Choices], Attacker]
    steps: int
    needs_budget: bool = True  # its step is a share of the budget
    seeks_quietest: bool = False  # so it needs a target, and no budget
    takes_gradient: bool = True  # as its rule does
    can_train: bool = False
    can_restart: bool = False
    controls: tuple[str, ...] = ("noise", "square", "longer", "silence")  # what its figures are checked against


def pgd_step_size(steps: int) -> float:
    """Madry et al.'s rule, which can cross the ball from any start; Wong et al.'s 1.25 for a single step."""
    return min(2.5 / steps, 1.25)


def _pgd(base: AttackLoop, chosen: Choices) -> AttackLoop:
    # The thesis starts from zero, and noise at its budget would bury the speech.
    rule = SteepestAscent(chosen.step_size or pgd_step_size(chosen.steps))
    return replace(base, rule=rule, random_start=chosen.pipeline.separator is None)


def _fgsm(base: AttackLoop, chosen: Choices) -> AttackLoop:
    _check_one_step(base, "pgd")
    # One step towards a chain's target often overshoots, and the best iterate would then be the clean audio.
    return replace(base, rule=SteepestAscent(chosen.step_size or 1.0), keep_best=chosen.pipeline.separator is None)


def _apgd(base: AttackLoop, chosen: Choices) -> AttackLoop:
    return replace(base, rule=Apgd(chosen.step_size or 2.0), random_start=True)


def _noise(base: AttackLoop, chosen: Choices) -> AttackLoop:
    _check_one_step(base, "--restarts")
    return replace(base, rule=Noise(chosen.step_size or 1.0), keep_best=False, keep_success=None)


def _square(base: AttackLoop, chosen: Choices) -> AttackLoop:
    return replace(base, rule=Square(chosen.step_size or 0.25), random_start=True)


def _minimal(base: AttackLoop, chosen: Choices) -> AttackLoop:
    rule, keep = Shrinking(chosen.step_size or 0.06), Keep(enough=0.0)
    if chosen.enough_snr is not None:
        rule = replace(rule, start_db=min(rule.start_db, chosen.enough_snr + _ROUNDING_ROOM_DB))
        keep = Keep(enough=10 ** (-chosen.enough_snr / 10))
    if isinstance(base.objective, SameWords):
        fixed_bound = replace(rule, step_size=_WARM_UP_STEP, loosen_db=0)
        warm_up = replace(base, objective=SameVoice(), rule=fixed_bound, steps=min(base.steps, _WARM_UP_STEPS))
        base = replace(base, warm_up=warm_up)
    return replace(base, rule=rule, keep_success=keep)


def _carlini_wagner(base: AttackLoop, chosen: Choices) -> AttackLoop:
    rule = CarliniWagner(chosen.step_size or _CW_STEP)
    return replace(base, rule=rule, keep_success=Keep(costs.peak, enough=0.0), sees_16_bits=True)


def _qin(base: AttackLoop, chosen: Choices) -> AttackLoop:
    first_stage = _carlini_wagner(replace(base, steps=min(chosen.steps, _CW_STEPS)), chosen._replace(step_size=None))
    keep = Keep(costs.mask_excess, enough=0.0, progress=_QIN_PROGRESS)
    return replace(
        first_stage, rule=Qin(chosen.step_size or 0.04), steps=chosen.steps, keep_success=keep, warm_up=first_stage
    )


def _auto(base: AttackLoop, chosen: Choices) -> WorstOf:
    if chosen.step_size is not None:
        raise InputError("the attack auto takes no --step_size; add --attack pgd")
    return auto.auto(base, chosen.pipeline, chosen.steps)


def _universal(base: AttackLoop, chosen: Choices) -> Universal:
    if chosen.fitting is None:
        raise InputError("the attack universal is fitted on one set and scored on another, so it needs evaluate")
    return Universal(replace(base, rule=Adam(chosen.step_size or 0.3)), chosen.fitting)


def _check_one_step(base: AttackLoop, advice: str) -> None:
    if base.steps != 1:
        raise InputError(f"{base.name} takes one step, not {base.steps}; set steps to 1, or use {advice}")


ATTACKS = {
    "auto": Recipe(_auto, auto.DEFAULT_STEPS),
    "pgd": Recipe(_pgd, 20, can_train=True, can_restart=True),
    "fgsm": Recipe(_fgsm, 1, can_train=True, controls=("noise", "square", "silence")),
    "apgd": Recipe(_apgd, 100, can_train=True, can_restart=True),
    "adam": Recipe(lambda base, _: base, THESIS_STEPS, needs_budget=False, can_train=True),
    "cw": Recipe(_carlini_wagner, _CW_STEPS, needs_budget=False, seeks_quietest=True),
    "qin": Recipe(_qin, 4000, needs_budget=False, seeks_quietest=True),
    "minimal": Recipe(_minimal, 200, needs_budget=False, seeks_quietest=True),
    "noise": Recipe(_noise, 1, takes_gradient=False, can_train=True, can_restart=True, controls=()),
    "square": Recipe(_square, 1000, takes_gradient=False, can_restart=True, controls=("noise", "longer")),
    "universal": Recipe(_universal, 200, controls=("noise",)),
}
