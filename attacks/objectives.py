"""What the attacker wants."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from mishear.core.batch import Batch
from mishear.core.signals import Signal
from mishear.models.pipeline import Pipeline


class Objective(ABC):
    @property
    def target(self) -> str | None:
        """The text that the attacker wants, if there is one."""
        return None

    @abstractmethod
    def gain(self, pipeline: Pipeline, signal: Signal, batch: Batch) -> Tensor:
        """One differentiable value per utterance, which the attack maximises."""

    def check(self, pipeline: Pipeline, batch: Batch) -> None:  # noqa: B027
        """Raise InputError if this cannot be reached on the batch."""


class Untargeted(Objective):
    """Anything but the truth."""

    def gain(self, pipeline: Pipeline, signal: Signal, batch: Batch) -> Tensor:
        return pipeline.loss(signal, batch.texts)


@dataclass(frozen=True)
class Targeted(Objective):
    """This text, on every stream."""

    text: str

    @property
    def target(self) -> str:
        return self.text

    def gain(self, pipeline: Pipeline, signal: Signal, batch: Batch) -> Tensor:
        return -pipeline.loss(signal, [(self.text,) * pipeline.streams] * len(batch.ids))

    def check(self, pipeline: Pipeline, batch: Batch) -> None:
        pipeline.recognizer.check_text(self.text, int(batch.lengths.min()))
