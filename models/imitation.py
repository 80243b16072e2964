"""What a recogniser computes on a batch, in the form in which a copy of it can learn to compute the same."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.signals import Signal, Waveforms, length_mask
from mishear.models.ctc import CtcRecognizer
from mishear.models.recognizer import Recognizer


class Outputs(NamedTuple):
    """A place is a token that a decoder is to write, or a frame of a CTC model. All values are float32."""

    log_probs: Tensor  # (places, vocabulary), of all clips one after the other
    rows: Tensor  # (places,), the clip of each
    script: Any = None  # what makes the model give outputs at the same places on other audio
    languages: Tensor | None = None  # (batch, languages), log-probabilities, if the model detects the language
    features: Tensor | None = None  # (batch, frames, width), what an encoder hands to its decoder
    is_own: Tensor | None = None  # (batch, frames), false where the features are those of padding

    def summed(self, values: Tensor, clips: int) -> Tensor:
        """Return each clip's sum of `values`, which has one for each place. Unlike `index_add`, it repeats exactly."""
        return torch.where(self.rows == torch.arange(clips, device=values.device)[:, None], values, 0.0).sum(dim=1)


class Teachable(ABC):
    """A recogniser with a decoder that can be the teacher of its own copy. A CTC model needs none of this."""

    usually_fixed: tuple[str, ...] = ()  # the parts that do not learn from a teacher

    @abstractmethod
    def quick_transcripts(self, audio: Waveforms) -> list[str]:
        """Decode a large batch greedily, in the caller's precision."""

    @abstractmethod
    def outputs_along(self, audio: Waveforms, texts: list[str]) -> Outputs:
        """Return what the model would write at each place of the texts, which need not be exactly its own."""

    @abstractmethod
    def outputs_like(self, audio: Waveforms, script: Any) -> Outputs:
        """Return the outputs at the places of earlier ones, differentiably."""


def check_teachable(model: Recognizer, name: str) -> None:
    """Raise InputError unless the model can learn from its own outputs."""
    if not isinstance(model, Teachable | CtcRecognizer):
        raise InputError(f"only Whisper and CTC models train without transcripts, and {name} is neither")


def quick_transcripts(model: Recognizer, audio: Signal) -> list[str]:
    """Return what the model hears, by its fastest way."""
    if isinstance(model, Teachable) and isinstance(audio, Waveforms):
        return model.quick_transcripts(audio)
    return model.transcribe(audio)


def teacher_outputs(teacher: Recognizer, audio: Waveforms, texts: list[str]) -> Outputs:
    """Return the outputs that are to be imitated. A CTC model ignores the texts."""
    with torch.no_grad():
        return teacher.outputs_along(audio, texts) if isinstance(teacher, Teachable) else _frames(teacher, audio)


def student_outputs(student: Recognizer, audio: Signal, wanted: Outputs) -> Outputs:
    """Return the student's outputs at the places of the teacher's."""
    if isinstance(student, Teachable) and isinstance(audio, Waveforms):
        return student.outputs_like(audio, wanted.script)
    return _frames(student, audio)


def _frames(model: Recognizer, audio: Signal) -> Outputs:
    log_probs, lengths = model(audio)
    rows, places = length_mask(lengths.to(log_probs.device), log_probs.shape[1]).nonzero().T
    return Outputs(log_probs[rows, places], rows)
