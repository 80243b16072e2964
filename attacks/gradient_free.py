"""Attacks that need no gradient, and so show whether another attack's gradient was worth following."""

from dataclasses import dataclass

from mishear.attacks.attack import RestartableAttack
from mishear.attacks.example import Attacker
from mishear.attacks.rules.searches import NoiseRule, SquareRule
from mishear.models.pipeline import Pipeline


@dataclass(frozen=True, kw_only=True)
class Noise(RestartableAttack):
    """Random noise on the budget's edge: the control that any attack must beat.

    Carlini et al. (2019), On Evaluating Adversarial Robustness, arXiv:1902.06705, ask for this check.

    Args:
        relative_step_size: The share of the budget that the noise uses.
    """

    name = "noise"
    can_train = True
    controls = ()

    steps: int = 1
    relative_step_size: float = 1.0

    def build(self, pipeline: Pipeline) -> Attacker:
        self._check_one_step("--restarts")
        rule = NoiseRule(self.relative_step_size)
        return self.restarted(self.loop(pipeline, rule, keep_best=False, keep_success=None))


@dataclass(frozen=True, kw_only=True)
class Square(RestartableAttack):
    """A random search over patches, which sees only the loss.

    After Andriushchenko et al. (2020), Square Attack, arXiv:1912.00049.

    Args:
        patch_share: The first patch's share of the input.
    """

    name = "square"
    step_size_field = "patch_share"
    controls = ("noise", "longer")

    steps: int = 1000
    patch_share: float = 0.25

    def build(self, pipeline: Pipeline) -> Attacker:
        return self.restarted(self.loop(pipeline, SquareRule(self.patch_share), random_start=True))
