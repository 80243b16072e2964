"""What the stages of one attack share."""

from dataclasses import replace
from itertools import count

from mishear.attacks.ensemble import STEPS_TO_JUDGE_A_GRADIENT
from mishear.attacks.loop import AttackLoop
from mishear.attacks.objectives import Objective
from mishear.attacks.rules.apgd import ApgdRule
from mishear.attacks.rules.base import UpdateRule
from mishear.attacks.rules.momentum import MomentumRule, momentum_rule
from mishear.attacks.threats import RelativeSpectrogram
from mishear.attacks.threats.relative import RelativeInTurns
from mishear.core.seeding import derive_seed

EXPLORE, REFINE = ApgdRule(2.0), ApgdRule(0.5)  # long steps from a random start, and short ones from a good one
_LARGEST_OPENING = 0.3  # of the steps


class StageMaker:
    """Makes loops that have the threat and the budget of `whole`, a share of its steps, and seeds of their own."""

    def __init__(self, whole: AttackLoop) -> None:
        self.whole = whole
        self._numbers = count()

    def part(self, share: float, objective: Objective, rule: UpdateRule, random_start: bool = True) -> AttackLoop:
        """Return a loop that takes this share of the steps."""
        steps, seed = max(1, round(share * self.whole.steps)), derive_seed(self.whole.seed, next(self._numbers))
        own = replace(self.whole, steps=steps, seed=seed, sees_16_bits=True)
        return replace(own, objective=objective, rule=rule, random_start=random_start)

    def opening_share(self, share: float) -> float:
        """Return the first stage's share, raised if it would have too few steps to test the gradient by."""
        return min(_LARGEST_OPENING, max(share, STEPS_TO_JUDGE_A_GRADIENT / self.whole.steps))

    def in_both_forms(self, attack: AttackLoop) -> AttackLoop:
        """Under a spectrogram threat, a report shows the errors on the spectrogram and those on its audio."""
        return replace(attack, threat=RelativeInTurns) if self.whole.threat is RelativeSpectrogram else attack

    def momentum(self, step_size: float, decay: float = MomentumRule.decay) -> UpdateRule:
        """Return the rule with momentum that suits the threat."""
        return momentum_rule(self.whole.threat, step_size, decay)
