"""Attacks by name, from plain values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mishear.attacks.loop import Attack
from mishear.attacks.objectives import ChosenText, Objective, SameVoice, SameWords, Untargeted, WorseSeparation
from mishear.attacks.penalties import PENALTIES
from mishear.attacks.rules import Adam, SteepestAscent
from mishear.attacks.shrinking import Shrinking
from mishear.attacks.threats import THREATS, Linf, RelativeAudio, RelativeSpectrogram, Threat, Unbounded
from mishear.core.errors import InputError, check_number, choose
from mishear.core.text import normalize
from mishear.models.pipeline import Pipeline

DEFAULT_PGD_STEPS = 20
LARGEST_EPS = 1e6  # far past any budget that means something, and far below float32 overflow
THESIS_STEPS, THESIS_LEARNING_RATE, THESIS_EPS = 500, 1e-3, 0.2
_PENALIZED_LEARNING_RATE = 1e-4  # at the thesis's, the steps themselves are louder than the change needs to be
_MINIMAL_STEPS, _MINIMAL_STEP = 200, 0.06
_WARM_UP_STEPS, _WARM_UP_STEP = 200, 0.15
_ROUNDING_ROOM_DB = 0.1  # so that a success on the bound is still quiet enough at 16 bits
OBJECTIVES = {objective.name: objective for objective in (Untargeted, ChosenText, SameWords, WorseSeparation)}
_SIGN_ATTACKS = ("pgd", "fgsm")  # their step is a share of the budget, so they need one


@dataclass(frozen=True)
class AttackSettings:
    """An attack without its budget. None stands for the attack's, or the pipeline's, own default."""

    attack: str | None = None
    threat: str | None = None
    steps: int | None = None
    step_size: float | None = None
    target: str | Sequence[str] | None = None
    objective: str | None = None
    penalty: str = "l2"
    penalty_weight: float = 3.0
    stop_early: bool = True
    enough_snr: float | None = None

    def __post_init__(self) -> None:
        for kind, names in ("attack", ATTACKS), ("threat", THREATS), ("objective", OBJECTIVES), ("penalty", PENALTIES):
            if (name := getattr(self, kind)) is not None:
                choose(kind, name, names)
        for text in self.targets:
            if text.strip() and not normalize(text):
                raise InputError(f"the target {text!r} has no words; for silence, give an empty one")
        if self.objective is not None and (self.objective == ChosenText.name) != bool(self.targets):
            raise InputError(f"the objective {self.objective} {'takes no' if self.targets else 'needs a'} --target")
        if self.steps is not None:
            check_number("steps", self.steps, at_least=1)
        if self.step_size is not None:
            check_number("step_size", self.step_size, above=0, at_most=2)
        if self.enough_snr is not None:
            check_number("enough_snr", self.enough_snr, at_least=0, at_most=100)
            if self.attack != "minimal":
                raise InputError("--enough_snr needs --attack minimal")
        check_number("penalty_weight", self.penalty_weight, at_least=0)
        penalty_changed = (self.penalty, self.penalty_weight) != (AttackSettings.penalty, AttackSettings.penalty_weight)
        if penalty_changed and self.objective != WorseSeparation.name:
            raise InputError("--penalty and --penalty_weight need --objective separation")

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else tuple(self.target or ())

    def resolved(self, pipelines: Sequence[Pipeline], budgets: Sequence[float] = ()) -> "AttackSettings":
        """With the attack and the threat that suit all the pipelines. For a chain, these are the thesis's."""
        is_chain = any(pipeline.separator is not None for pipeline in pipelines)
        attack = self.attack or ("adam" if is_chain or self.threat == Unbounded.name else "pgd")
        threat: type[Threat]
        if not is_chain and attack != "minimal":
            threat = RelativeSpectrogram if all(pipeline.stft for pipeline in pipelines) else RelativeAudio
        else:
            threat = Linf if attack in _SIGN_ATTACKS or any(0 < eps < math.inf for eps in budgets) else Unbounded
        return replace(self, attack=attack, threat=self.threat or threat.name)

    def default_budgets(self, pipeline: Pipeline) -> tuple[float, ...]:
        threat = THREATS[str(self.resolved([pipeline]).threat)]
        as_in_thesis = threat is Linf and pipeline.separator is not None and self.attack != "fgsm"
        return (0.0, THESIS_EPS) if as_in_thesis else threat.default_budgets

    def build(self, pipeline: Pipeline, eps: float, seed: int = 0) -> Attack:
        settings = self.resolved([pipeline], [eps])
        name, threat, objective = str(settings.attack), THREATS[str(settings.threat)], self._objective(pipeline)
        if threat is not Unbounded:
            check_number("eps", eps, at_least=0, at_most=LARGEST_EPS)
        elif name in _SIGN_ATTACKS or eps not in threat.default_budgets:
            raise InputError("the threat unbounded takes no eps and needs the attack adam or minimal; or use linf")
        threat.check(pipeline)
        objective.check(pipeline)
        # The thesis's attack, which each named attack then changes.
        rate = _PENALIZED_LEARNING_RATE if isinstance(objective, WorseSeparation) else THESIS_LEARNING_RATE
        rate = min(rate, eps / 4) if issubclass(threat, Linf) else eps / 10
        steps, rule = self.steps or THESIS_STEPS, Adam(self.step_size or rate)
        adam = Attack(name, threat, objective, rule, eps, steps, random_start=False, seed=seed)
        adam = adam if self.stop_early else replace(adam, keep_success="none")
        return ATTACKS[name](adam, settings, pipeline)

    def _objective(self, pipeline: Pipeline) -> Objective:
        if self.targets:
            return ChosenText(self.targets)
        if self.objective == WorseSeparation.name:
            return WorseSeparation(PENALTIES[self.penalty], self.penalty_weight)
        by_default = self.objective is None and pipeline.streams > 1
        return SameWords() if by_default or self.objective == SameWords.name else Untargeted()


def pgd_step_size(steps: int) -> float:
    """Madry et al.'s rule, which can cross the ball from any start; Wong et al.'s 1.25 for a single step."""
    return min(2.5 / steps, 1.25)


def _pgd(base: Attack, settings: AttackSettings, pipeline: Pipeline) -> Attack:
    # The thesis starts from zero, and noise at its budget would bury the speech.
    is_chain = pipeline.separator is not None
    steps = settings.steps or (THESIS_STEPS if is_chain else DEFAULT_PGD_STEPS)
    rule = SteepestAscent(settings.step_size or pgd_step_size(steps))
    return replace(base, rule=rule, steps=steps, random_start=not is_chain)


def _fgsm(base: Attack, settings: AttackSettings, pipeline: Pipeline) -> Attack:
    if settings.steps not in (None, 1):
        raise InputError(f"fgsm takes one step, not {settings.steps}; set steps to 1, or use pgd")
    # One step towards a chain's target often overshoots, and the best iterate would then be the clean audio.
    return replace(base, rule=SteepestAscent(settings.step_size or 1.0), steps=1, keep_best=pipeline.separator is None)


def _minimal(base: Attack, settings: AttackSettings, pipeline: Pipeline) -> Attack:
    if not base.objective.is_targeted:
        raise InputError("the attack minimal looks for the quietest way to a text; give a --target")
    rule, steps, warm_up = Shrinking(settings.step_size or _MINIMAL_STEP), settings.steps or _MINIMAL_STEPS, None
    if settings.enough_snr is not None:
        rule = replace(rule, start_db=min(rule.start_db, settings.enough_snr + _ROUNDING_ROOM_DB))
        base = replace(base, enough_snr=settings.enough_snr)
    if isinstance(base.objective, SameWords):
        fixed_bound = replace(rule, step_size=_WARM_UP_STEP, loosen_db=0)
        warm_up = replace(base, objective=SameVoice(), rule=fixed_bound, steps=min(steps, _WARM_UP_STEPS))
    return replace(base, rule=rule, steps=steps, keep_success="quietest", warm_up=warm_up)


ATTACKS: dict[str, Callable[[Attack, AttackSettings, Pipeline], Attack]] = {
    "pgd": _pgd,
    "fgsm": _fgsm,
    "adam": lambda base, *_: base,
    "minimal": _minimal,
}
