"""The attack `momentum`."""

from dataclasses import dataclass

from mishear.attacks.attack import Attack
from mishear.attacks.loop import AttackLoop
from mishear.attacks.rules.momentum import momentum_rule
from mishear.attacks.threats import THREATS
from mishear.models.pipeline import Pipeline


@dataclass(frozen=True, kw_only=True)
class Momentum(Attack):
    """Steps along a running mean of the gradient, which shorten as they go. It gets the most out of a few steps.

    Dong et al. (2018), Boosting Adversarial Attacks with Momentum, arXiv:1710.06081. Under snr each time-frequency bin
    has its own rate, as in `auto`. It takes 20 steps unless told otherwise, and 3 in training.

    Args:
        relative_step_size: The first step, as a share of the budget. Under a bound on the norm it is 0.3 of that.
    """

    name = "momentum"
    can_train = True

    steps: int = 20
    relative_step_size: float = 2.0

    def build(self, pipeline: Pipeline) -> AttackLoop:
        assert self.threat
        return self.loop(pipeline, momentum_rule(THREATS[self.threat], self.relative_step_size, decay=0.6))
