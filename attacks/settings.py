"""Attacks by name, from plain values."""

from collections.abc import Callable
from dataclasses import dataclass

from mishear.attacks.loop import Attack
from mishear.attacks.objectives import Objective, Targeted, Untargeted
from mishear.attacks.rules import SteepestAscent
from mishear.attacks.threats import THREATS, Threat, default_threat
from mishear.core.errors import InputError, check_number, choose
from mishear.core.text import normalize
from mishear.models.pipeline import Pipeline

DEFAULT_PGD_STEPS = 20
LARGEST_EPS = 1e6  # far past any budget that means something, and far below float32 overflow


@dataclass(frozen=True)
class AttackSettings:
    """An attack without its budget. None stands for the attack's, or the pipeline's, own default."""

    attack: str = "pgd"
    threat: str | None = None
    steps: int | None = None
    step_size: float | None = None
    target: str | None = None

    def __post_init__(self) -> None:
        choose("attack", self.attack, ATTACKS)
        if self.threat is not None:
            choose("threat", self.threat, THREATS)
        if self.target is not None and self.target.strip() and not normalize(self.target):
            raise InputError(f"the target {self.target!r} has no words; for silence, give an empty one")
        if self.steps is not None:
            check_number("steps", self.steps, at_least=1)
        if self.step_size is not None:
            check_number("step_size", self.step_size, above=0, at_most=2)

    def threat_for(self, pipeline: Pipeline) -> type[Threat]:
        return default_threat(pipeline) if self.threat is None else THREATS[self.threat]

    def build(self, pipeline: Pipeline, eps: float, seed: int = 0) -> Attack:
        check_number("eps", eps, at_least=0, at_most=LARGEST_EPS)
        threat = self.threat_for(pipeline)
        threat.check(pipeline)
        objective = Untargeted() if self.target is None else Targeted(self.target)
        return ATTACKS[self.attack](self, threat, objective, eps, seed)


def _pgd(settings: AttackSettings, threat: type[Threat], objective: Objective, eps: float, seed: int) -> Attack:
    steps = settings.steps or DEFAULT_PGD_STEPS
    # Madry et al.'s rule, which can cross the ball from any start; Wong et al.'s 1.25 for a single step.
    step_size = settings.step_size or min(2.5 / steps, 1.25)
    return Attack("pgd", threat, objective, SteepestAscent(step_size), eps, steps, seed=seed)


def _fgsm(settings: AttackSettings, threat: type[Threat], objective: Objective, eps: float, seed: int) -> Attack:
    if settings.steps not in (None, 1):
        raise InputError(f"fgsm takes one step, not {settings.steps}; set steps to 1, or use pgd")
    rule = SteepestAscent(settings.step_size or 1.0)
    return Attack("fgsm", threat, objective, rule, eps, steps=1, random_start=False, seed=seed)


ATTACKS: dict[str, Callable[[AttackSettings, type[Threat], Objective, float, int], Attack]] = {
    "pgd": _pgd,
    "fgsm": _fgsm,
}
