"""The settings of the two players in adversarial training."""

import math
from dataclasses import dataclass
from typing import Literal

from mishear.core.errors import check_number


@dataclass(frozen=True)
class AdversaryConfig:
    """How the inner attack enters training.

    Args:
        ramp_share: The share of training over which eps rises linearly from 0.
        clean_share: The share of the loss that comes from each utterance's clean copy; 0 is Madry et al.'s loss.
        validation_steps: PGD steps of the validation attack, which always has the full eps.
        collapse_rise: Stop once the attacked WER rises this much (0.15 is 15 points) more than the clean one.
    """

    ramp_share: float = 2 / 3
    clean_share: float = 0.0
    validation_steps: int = 10
    collapse_rise: float | None = None

    def __post_init__(self) -> None:
        check_number("adversary.ramp_share", self.ramp_share, at_least=0, at_most=1)
        check_number("adversary.clean_share", self.clean_share, at_least=0, below=1)
        check_number("adversary.validation_steps", self.validation_steps, at_least=1)
        if self.collapse_rise is not None:
            check_number("adversary.collapse_rise", self.collapse_rise, above=0, at_most=1)

    def eps_factor(self, progress: float) -> float:
        return 1.0 if progress >= self.ramp_share else progress / self.ramp_share


@dataclass(frozen=True)
class OptimizerConfig:
    """The optimiser, with a linear warm-up, a plateau and a cosine decay to zero.

    Args:
        name: muon uses AdamW too, for the output layer and the vectors.
        lr: The peak learning rate.
        warmup_share: The share of training spent reaching it.
        hold_share: The share of training spent at it.
        weight_decay: Decoupled decay, on weight matrices only.
        dropout: A rate for all the model's dropout layers. If unset, they keep their own.
        average: Validate and keep a moving average of the weights, which decays by this each step; 0 for none.
    """

    name: Literal["adamw", "muon"] = "adamw"
    lr: float = 1e-3
    warmup_share: float = 0.1
    hold_share: float = 0.0
    weight_decay: float = 0.05
    dropout: float | None = None
    average: float = 0.0

    def __post_init__(self) -> None:
        check_number("optimizer.lr", self.lr, above=0, at_most=1)
        check_number("optimizer.warmup_share", self.warmup_share, at_least=0, below=1)
        check_number("optimizer.hold_share", self.hold_share, at_least=0, below=1 - self.warmup_share)
        check_number("optimizer.weight_decay", self.weight_decay, at_least=0)
        check_number("optimizer.dropout", self.dropout or 0, at_least=0, below=1)
        check_number("optimizer.average", self.average, at_least=0, below=1)

    def lr_factor(self, progress: float) -> float:
        if progress < self.warmup_share:
            return progress / self.warmup_share
        decay_start = self.warmup_share + self.hold_share
        decayed = min(1.0, max(0.0, progress - decay_start) / (1 - decay_start))
        return (1 + math.cos(math.pi * decayed)) / 2
