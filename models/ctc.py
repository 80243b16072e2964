"""Recognisers that are trained by connectionist temporal classification (CTC) over an alphabet of characters."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol, Self

from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE, Signal, Waveforms
from mishear.core.text import same_words
from mishear.models.alphabet import CtcAlphabet, best_paths
from mishear.models.ctc_losses import expected_words, frames_needed, text_losses
from mishear.models.recognizer import Assessment, Confusion, GreedyReading, Recognizer
from mishear.models.tuned.ctc import ctc_loss

_WORD_WEIGHT = 3.0  # the nats of CTC loss that one more word is worth at a temperature of 2


class CtcDecoder(Protocol):
    def __call__(self, log_probs: Tensor, lengths: Tensor) -> list[str]: ...

    def check_target(self, text: str) -> None: ...


class CtcRecognizer(Recognizer):
    """A module whose `forward` returns float32 log-probabilities (batch, frames, labels) and the frame counts."""

    alphabet: CtcAlphabet
    decoder: CtcDecoder | None = None  # in place of greedy decoding
    # Some models, wav2vec2 among them, write a space after their last word, or before their first.
    may_write_edge_spaces = True

    @abstractmethod
    def frame_count(self, samples: int) -> int: ...

    def in_language(self, language: str) -> Self:
        twin, labels = super().in_language(language), self.alphabet.labels
        twin.alphabet = CtcAlphabet(labels, labels[self.alphabet.blank], language)
        return twin

    def with_decoder(self, decoder: CtcDecoder | None) -> Self:
        """Return a recogniser that shares the weights and decodes in this way, or greedily."""
        twin = copy.copy(self)
        twin.decoder = decoder
        return twin

    def decode(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        return (self.decoder or self.decode_greedily)(log_probs.detach(), lengths)

    def decode_greedily(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        return self.alphabet.decode_greedily(log_probs, lengths)

    def loss(self, audio: Signal, texts: Sequence[str]) -> Tensor:
        log_probs, lengths = self(audio)
        return self._losses(log_probs, lengths, texts)

    def assess(self, audio: Signal, texts: Sequence[str]) -> Assessment:
        log_probs, lengths = self(audio)
        heard = map(same_words, self.decode(log_probs, lengths), texts)
        return Assessment(self._losses(log_probs, lengths, texts), list(heard))

    def confusion(self, audio: Signal, texts: Sequence[str], temperature: float) -> Confusion:
        """Softened outputs keep a gradient in frames of which the model is sure, and extra words are errors too."""
        log_probs, lengths = self(audio)
        softened = (log_probs / temperature).log_softmax(dim=-1)
        values = self._losses(softened, lengths, texts)
        if temperature > 1:
            values = values + _WORD_WEIGHT * (temperature - 1) ** 2 * expected_words(self.alphabet, softened, lengths)
        return Confusion(values, self.decode(log_probs, lengths))

    def transcribe(self, audio: Signal) -> list[str]:
        return self.decode(*self(audio))

    def read_greedily(self, clip: Tensor) -> GreedyReading:
        log_probs, lengths = self(Waveforms.from_clips([clip]))
        (path,) = best_paths(log_probs, lengths)
        loss = ctc_loss(log_probs, lengths, [self.alphabet.collapsed(path)], self.alphabet.blank)
        return GreedyReading(self.decode_greedily(log_probs, lengths)[0], float(loss))

    def check_text(self, text: str, samples: int) -> None:
        # Counting frames is slow, and most texts fit even into the clip's whole seconds.
        needed, seconds = frames_needed(self.alphabet.encode(text)), samples // SAMPLE_RATE
        if (not seconds or needed > self._frames_in_seconds(seconds)) and needed > (
            frames := self.frame_count(samples)
        ):
            raise InputError(f"{text!r} needs {needed} frames and the audio has {frames}; use a shorter text")

    def check_target(self, text: str) -> None:
        self.alphabet.check_target(text)
        if self.decoder is not None:
            self.decoder.check_target(text)

    def _losses(self, log_probs: Tensor, lengths: Tensor, texts: Sequence[str]) -> Tensor:
        return text_losses(self.alphabet, log_probs, lengths, texts, self.may_write_edge_spaces)

    def _frames_in_seconds(self, seconds: int) -> int:
        if seconds not in self._known_frame_counts:
            self._known_frame_counts[seconds] = self.frame_count(seconds * SAMPLE_RATE)
        return self._known_frame_counts[seconds]

    @cached_property
    def _known_frame_counts(self) -> dict[int, int]:
        return {}
