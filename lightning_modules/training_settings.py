"""The settings of the two players in adversarial training."""

import math
from dataclasses import dataclass
from typing import Literal

from mishear.core.errors import Bounded, bounded, check_number

LORA_LR = 5e-4  # an adapter starts from zero, and needs larger steps than a weight


@dataclass(frozen=True)
class AdversaryConfig(Bounded, prefix="adversary."):
    """How the inner attack enters training.

    Args:
        ramp_share: The share of training over which eps rises linearly from 0.
        clean_share: The share of the loss that comes from each utterance's clean copy; 0 is Madry et al.'s loss.
        validation_steps: The steps of the validation attack, which always has the full eps.
        collapse_rise: Stop once the attacked WER rises this much (0.15 is 15 points) more than the clean one.
    """

    ramp_share: float = bounded(2 / 3, at_least=0, at_most=1)
    clean_share: float = bounded(0.0, at_least=0, below=1)
    validation_steps: int = bounded(10, at_least=1)
    collapse_rise: float | None = bounded(None, above=0, at_most=1)

    def eps_factor(self, progress: float) -> float:
        return 1.0 if progress >= self.ramp_share else progress / self.ramp_share


@dataclass(frozen=True)
class ImitationConfig(Bounded, prefix="imitation."):
    """The terms of the loss without transcripts, beside the mean divergence from the teacher's tokens or frames.

    Args:
        features: The weight of the squared error of Whisper's encoder, as a share of the teacher's variance.
        language: The weight of the divergence from the language that the teacher detects.
    """

    features: float = bounded(3.0, at_least=0)
    language: float = bounded(0.1, at_least=0)


@dataclass(frozen=True)
class OptimizerConfig(Bounded, prefix="optimizer."):
    """The optimiser, with a linear warm-up, a plateau and a cosine decay to zero.

    Args:
        name: muon uses AdamW too, for the output layer and the vectors.
        lr: The peak learning rate. If unset, 1e-3 for a DeepSpeech2 or a separator, and 2e-5 for any other model.
        warmup_share: The share of training spent reaching it.
        hold_share: The share of training spent at it.
        weight_decay: Decoupled decay, on weight matrices only.
        dropout: A rate for all the model's dropout layers. If unset, they keep their own.
        average: Validate and keep a moving average of the weights, which decays by this each step; 0 for none.
    """

    name: Literal["adamw", "muon"] = "adamw"
    lr: float | None = bounded(None, above=0, at_most=1)
    warmup_share: float = bounded(0.1, at_least=0, below=1)
    hold_share: float = 0.0
    weight_decay: float = bounded(0.05, at_least=0)
    dropout: float | None = bounded(None, at_least=0, below=1)
    average: float = bounded(0.0, at_least=0, below=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("optimizer.hold_share", self.hold_share, at_least=0, below=1 - self.warmup_share)

    def lr_factor(self, progress: float) -> float:
        if progress < self.warmup_share:
            return progress / self.warmup_share
        decay_start = self.warmup_share + self.hold_share
        decayed = min(1.0, max(0.0, progress - decay_start) / (1 - decay_start))
        return (1 + math.cos(math.pi * decayed)) / 2
