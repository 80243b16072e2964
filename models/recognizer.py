"""What a speech recogniser offers to attacks, training and evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn

from mishear.core.signals import Signal
from mishear.core.stft import Stft


class Recognizer(nn.Module, ABC):
    # Set by a model that also accepts `Spectrograms`, to the transform that makes them.
    stft: Stft | None = None

    @abstractmethod
    def loss(self, audio: Signal, texts: Sequence[str]) -> Tensor:
        """Each text's negative log-likelihood, float32 and differentiable down to the input."""

    @abstractmethod
    def transcribe(self, audio: Signal) -> list[str]: ...

    def check_text(self, text: str, samples: int) -> None:
        """Raise InputError if no audio of this length could make the model say `text`."""
