"""What a speech recogniser offers to attacks, training and evaluation."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.signals import Signal
from mishear.core.stft import Stft
from mishear.models.saveable import Saveable


class Assessment(NamedTuple):
    """The loss of each text, of shape (batch,), and a hint from the same pass."""

    loss: Tensor
    promising: list[bool]  # whether the model may well say the text, so that decoding is worth its cost


class GreedyReading(NamedTuple):
    """A clip's greedy transcript, with the decoder's own score for it."""

    text: str
    loss: float  # minus the log-probability of the labels or tokens that greedy decoding chose


class Recognizer(Saveable, ABC):
    """A speech recogniser. A subclass needs only `loss` and `transcribe`, which take a batch of `Waveforms`."""

    # Set by a model that also accepts `Spectrograms`, to the transform that makes them.
    stft: Stft | None = None
    # False for a model that runs clips one at a time, because padding would change its output.
    gains_from_batches = True
    cpu_batch_seconds = math.inf  # of audio in a batch, beyond which a CPU gains nothing more
    name: str | None = None  # in results; the class's name if unset
    revision: str | None = None  # the commit on the Hub whose weights it has
    writes_prose = False  # with digits, abbreviations and punctuation, where others spell out what was said
    language: str | None = None  # the code of the language that it is set to, if any
    has_unused_lm = False  # it was published with a language model, which its decoding here leaves out

    @staticmethod
    def checked(model: object) -> "Recognizer":
        """Return `model`, or raise InputError if it is not a recogniser."""
        if not isinstance(model, Recognizer):
            advice = "load it with mishear.load" if isinstance(model, str) else "wrap a network in mishear.CtcModule"
            raise InputError(f"a {type(model).__name__} is not a recogniser; {advice}")
        return model

    @abstractmethod
    def loss(self, audio: Signal, texts: Sequence[str]) -> Tensor:
        """Return each text's negative log-likelihood (batch,), in float32 and differentiable down to the input."""

    @abstractmethod
    def transcribe(self, audio: Signal) -> list[str]:
        """Return the text that the model hears in each clip."""

    def assess(self, audio: Signal, texts: Sequence[str]) -> Assessment:
        """Return the loss, with a hint from the same pass that spares a targeted attack most of its decoding."""
        return Assessment(self.loss(audio, texts), [True] * len(texts))

    def tempered_loss(self, audio: Signal, texts: Sequence[str], temperature: float) -> Tensor:
        """Return what to raise for many word errors: the loss at a temperature of 1, and above it a harsher one."""
        return self.loss(audio, texts)

    def read_greedily(self, clip: Tensor) -> GreedyReading | None:
        """Decode one unpadded clip with its decoder's own score, against which the loss is checked. None if unknown."""
        return None

    def in_own_style(self, clips: Sequence[Tensor]) -> Self:
        """Return a recogniser whose loss takes texts in the case and punctuation in which it writes these clips."""
        return self

    def for_one_attack(self) -> Self:
        """Return the recogniser that one attack's gradients come from, on one batch.

        It may reuse the work of earlier steps, and so be inexact, but only where a gradient is asked for.
        """
        return self

    def in_language(self, language: str) -> Self:
        """Return a recogniser that shares the weights, and whose decoding and loss are for this language."""
        return self._sharing_weights(language=language)

    def with_beam(self, width: int) -> Self:
        """Return a recogniser that shares the weights and decodes with a beam of this width."""
        if width == 1:
            return self
        raise InputError("it decodes in its own way; give its class a method with_beam(width), or leave out --beam")

    def prepare_for_training(self) -> None:
        """Fix whatever is not to train, and turn off what would hide an attack from the model."""

    def check_text(self, text: str, samples: int) -> None:
        """Raise InputError if no audio of this length could make the model say `text`."""

    def check_target(self, text: str) -> None:
        """Raise InputError if decoding could never write `text`."""

    def _sharing_weights(self, **attributes: Any) -> Self:
        """Return a shallow copy in which these attributes are replaced."""
        twin = copy.copy(self)
        for name, value in attributes.items():
            setattr(twin, name, value)
        return twin
