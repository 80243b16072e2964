"""Projected gradient descent and its relatives, which get the most out of a fixed budget."""

from dataclasses import dataclass

from mishear.attacks.attack import Attack, RestartableAttack
from mishear.attacks.defaults import TRINH_LEARNING_RATE, TRINH_STEPS
from mishear.attacks.example import Attacker
from mishear.attacks.objectives import WorseSeparation
from mishear.attacks.rules.apgd import ApgdRule
from mishear.attacks.rules.ascent import AdamRule, SteepestAscent
from mishear.attacks.threats import THREATS, Linf
from mishear.models.pipeline import Pipeline

_PENALIZED_LEARNING_RATE = 1e-4  # at Trinh's, the steps themselves are louder than the change needs to be


def pgd_step_size(steps: int) -> float:
    """Return Madry et al.'s step, which can cross the ball from any start, or Wong et al.'s 1.25 for a single one."""
    return min(2.5 / steps, 1.25)


@dataclass(frozen=True, kw_only=True)
class PGD(RestartableAttack):
    """Steepest steps, each projected back into the budget.

    Madry et al. (2018), Towards Deep Learning Models Resistant to Adversarial Attacks, arXiv:1706.06083. Parenza et al.
    apply it to spectrograms. It takes 20 steps unless told otherwise, 500 on a chain and 3 in training.

    Args:
        relative_step_size: A share of the budget. If unset, 2.5 / steps, and at most 1.25.
        random_start: Start from a random point of the budget. If unset, it does except on a chain.
        keep_best: Return each utterance's best iterate by its loss, and otherwise the last.
    """

    name = "pgd"
    can_train = True

    relative_step_size: float | None = None
    random_start: bool | None = None
    keep_best: bool = True

    def build(self, pipeline: Pipeline) -> Attacker:
        rule = SteepestAscent(self.relative_step_size or pgd_step_size(self.steps or 1))
        return self.restarted(self.loop(pipeline, rule, random_start=self.random_start, keep_best=self.keep_best))


@dataclass(frozen=True, kw_only=True)
class FGSM(Attack):
    """One steepest step from the clean input.

    Goodfellow et al. (2015), Explaining and Harnessing Adversarial Examples, arXiv:1412.6572.

    Args:
        relative_step_size: A share of the budget.
        keep_best: Return the clean input where the step did not help. If unset, it does except on a chain.
    """

    name = "fgsm"
    can_train = True
    controls = ("noise", "square", "silence")

    steps: int = 1
    relative_step_size: float = 1.0
    keep_best: bool | None = None

    def build(self, pipeline: Pipeline) -> Attacker:
        self._check_one_step("pgd")
        return self.loop(pipeline, SteepestAscent(self.relative_step_size), keep_best=bool(self.keep_best))


@dataclass(frozen=True, kw_only=True)
class APGD(RestartableAttack):
    """PGD with momentum, and a step that halves for each utterance when its progress stalls.

    Croce and Hein (2020), Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse Parameter-free
    Attacks, arXiv:2003.01690.

    Args:
        relative_step_size: The first step, as a share of the budget.
    """

    name = "apgd"
    can_train = True

    steps: int = 100
    relative_step_size: float = 2.0

    def build(self, pipeline: Pipeline) -> Attacker:
        return self.restarted(self.loop(pipeline, ApgdRule(self.relative_step_size), random_start=True))


@dataclass(frozen=True, kw_only=True)
class Adam(Attack):
    """Adam from the clean input. Trinh's thesis calls it GD when it is unbounded, and PGD under linf.

    Args:
        learning_rate: In the units of eps. If unset, 0.001 or a quarter of eps under linf, and otherwise a tenth.
    """

    name = "adam"
    step_size_field = "learning_rate"
    needs_budget = False
    can_train = True

    steps: int = TRINH_STEPS
    learning_rate: float | None = None

    def build(self, pipeline: Pipeline) -> Attacker:
        assert self.threat and self.eps is not None
        rate = _PENALIZED_LEARNING_RATE if self.objective == WorseSeparation.name else TRINH_LEARNING_RATE
        rate = min(rate, self.eps / 4) if issubclass(THREATS[self.threat], Linf) else self.eps / 10
        return self.loop(pipeline, AdamRule(self.learning_rate or rate))
