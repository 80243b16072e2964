"""Attacks that make a model say a chosen text with as small a change as they can find."""

from dataclasses import dataclass, replace

from mishear.attacks import costs
from mishear.attacks.attack import Attack
from mishear.attacks.loop import AttackLoop
from mishear.attacks.objectives import Objective, SameVoice, SameWords, Targeted
from mishear.attacks.rules.carlini_wagner import CarliniWagnerRule
from mishear.attacks.rules.qin import QinRule
from mishear.attacks.rules.shrinking import ShrinkingRule
from mishear.attacks.successes import Keep
from mishear.core.errors import bounded
from mishear.models.pipeline import Pipeline

_WARM_UP_STEPS, _WARM_UP_STEP = 200, 0.15  # of minimal's warm-up on a chain: its most steps, and their size
_ROUNDING_ROOM_DB = 0.1  # so that a success on the bound is still quiet enough at 16 bits
_QIN_PROGRESS = 0.95  # decoding takes time, so a candidate must cost less than this share of the last success


class _QuietestAttack(Attack):
    needs_budget, seeks_quietest = False, True

    def objective_for(self, pipeline: Pipeline) -> Objective:
        objective = super().objective_for(pipeline)
        return objective.with_margins() if isinstance(objective, Targeted) else objective


@dataclass(frozen=True, kw_only=True)
class CarliniWagner(_QuietestAttack):
    """The target at the lowest peak: Adam inside a bound on each sample, which shrinks at each success.

    Carlini and Wagner (2018), Audio Adversarial Examples: Targeted Attacks on Speech-to-Text, arXiv:1801.01944.

    Args:
        relative_step_size: The learning rate, as a share of the bound.
    """

    name = "cw"

    steps: int = 1000
    relative_step_size: float = 0.3

    def build(self, pipeline: Pipeline) -> AttackLoop:
        keep = Keep(costs.peak, enough=0.0)
        return self.loop(pipeline, CarliniWagnerRule(self.relative_step_size), keep_success=keep, sees_16_bits=True)


@dataclass(frozen=True, kw_only=True)
class Qin(CarliniWagner):
    """The target at the least excess over the masking threshold, after up to 1000 steps of `CarliniWagner`.

    Qin et al. (2019), Imperceptible, Robust, and Targeted Adversarial Examples for Automatic Speech Recognition,
    arXiv:1903.10346.

    Args:
        relative_step_size: The first learning rate, as a share of the first stage's peak change.
    """

    name = "qin"

    steps: int = 4000
    relative_step_size: float = 0.04

    def build(self, pipeline: Pipeline) -> AttackLoop:
        steps, step_size = min(self.steps, CarliniWagner.steps), CarliniWagner.relative_step_size
        first_stage = CarliniWagner.build(replace(self, steps=steps, relative_step_size=step_size), pipeline)
        rule, keep = QinRule(self.relative_step_size), Keep(costs.mask_excess, enough=0.0, progress=_QIN_PROGRESS)
        return self.loop(pipeline, rule, keep_success=keep, sees_16_bits=True, warm_up=first_stage)


@dataclass(frozen=True, kw_only=True)
class Minimal(_QuietestAttack):
    """The target at the highest SNR: descent inside a bound on the change's norm, which shrinks at each success.

    It is mishear's own, and adapts its bound as do Rony et al. (2019), Decoupling Direction and Norm, arXiv:1811.09600.

    Args:
        relative_step_size: The first step, as a share of the bound.
        enough_snr: End at the first success with this SNR, in dB.
    """

    name = "minimal"

    steps: int = 200
    relative_step_size: float = 0.1
    enough_snr: float | None = bounded(None, at_least=0, at_most=100)

    def build(self, pipeline: Pipeline) -> AttackLoop:
        rule, keep = ShrinkingRule(self.relative_step_size), Keep(enough=0.0)
        if self.enough_snr is not None:
            rule = replace(rule, start_db=min(rule.start_db, self.enough_snr + _ROUNDING_ROOM_DB))
            keep = Keep(enough=10 ** (-self.enough_snr / 10))
        loop = self.loop(pipeline, rule, keep_success=keep)
        if not isinstance(loop.objective, SameWords):
            return loop
        warm_up = self.loop(pipeline, replace(rule, step_size=_WARM_UP_STEP, loosen_db=0))
        return replace(loop, warm_up=replace(warm_up, objective=SameVoice(), steps=min(self.steps, _WARM_UP_STEPS)))
