"""The attack `breaking`, which finds an utterance's breaking point."""

from dataclasses import dataclass, replace
from typing import Self

from mishear.attacks.attack import Attack
from mishear.attacks.ctc_objectives import WordMargins
from mishear.attacks.decoder_objectives import OwnWordMargins
from mishear.attacks.loop import AttackLoop
from mishear.attacks.objectives import Gain, Objective, Untargeted
from mishear.attacks.rules.boundary import BoundaryRule
from mishear.attacks.successes import Keep
from mishear.attacks.threats import Unbounded
from mishear.core.batch import Batch
from mishear.core.errors import InputError
from mishear.core.signals import Signal
from mishear.models.ctc import CtcRecognizer
from mishear.models.own_text import OwnTextReader
from mishear.models.pipeline import Pipeline
from mishear.scoring.breaking import is_broken

_PROGRESS = 0.93  # decoding takes time, so a candidate must have less than this share of the last one's energy


@dataclass(frozen=True, kw_only=True)
class Breaking(Attack):
    """Half of the words lost at the highest SNR: the losses of `Auto`, within a bound that follows their success.

    It is mishear's own, and adapts its bound as do Rony et al. (2019), Decoupling Direction and Norm, arXiv:1811.09600.

    Args:
        relative_step_size: The first step, as a share of the bound.
    """

    name = "breaking"
    needs_budget = False
    controls = ()  # they count errors, of which it seeks no more than it needs

    threat: str | None = Unbounded.name
    steps: int = 88
    relative_step_size: float = BoundaryRule.step_size

    def build(self, pipeline: Pipeline) -> AttackLoop:
        keep = Keep(enough=0.0, progress=_PROGRESS, is_success=is_broken)
        loop = self.loop(pipeline, BoundaryRule(self.relative_step_size), keep_success=keep, sees_16_bits=True)
        if loop.objective.name != Untargeted.name:
            raise InputError("the attack breaking has no target; use minimal, or on a chain --objective untargeted")
        if isinstance(pipeline.recognizer, CtcRecognizer):
            return replace(loop, objective=HalfTheWords(WordMargins()))
        follows_own_text = isinstance(pipeline.recognizer, OwnTextReader)
        return replace(loop, objective=HalfTheWords(OwnWordMargins() if follows_own_text else Untargeted(2.0)))


@dataclass(frozen=True)
class HalfTheWords(Objective):
    """Another objective, whose pass is promising where it has lost half of the words."""

    name = Untargeted.name
    inner: Objective

    def for_one_run(self) -> Self:
        return replace(self, inner=self.inner.for_one_run())

    def gain(self, pipeline: Pipeline, signal: Signal, target_batch: Batch) -> Gain:
        gain = self.inner.gain(pipeline, signal, target_batch)
        heard = gain.heard or pipeline.transcribe(signal, target_batch.sources)
        pairs = zip(target_batch.texts, heard, strict=True)
        return gain._replace(promising=[is_broken(said, own, pipeline.text_rule) for said, own in pairs])
