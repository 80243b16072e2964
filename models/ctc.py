"""Connectionist temporal classification over a character alphabet."""

import unicodedata
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE, Signal, zero_padding
from mishear.core.text import normalize, same_words
from mishear.models.recognizer import Assessment, Confusion, Recognizer
from mishear.models.tuned.ctc import ctc_loss

ENGLISH_LABELS = "_'ABCDEFGHIJKLMNOPQRSTUVWXYZ "
BLANK_LABEL = "_"
_WORD_WEIGHT = 3.0


class CtcAlphabet:
    def __init__(self, labels: Sequence[str], blank: str = BLANK_LABEL) -> None:
        if labels.count(blank) != 1:
            raise InputError(f"the labels {labels!r} need exactly one {blank!r}, the CTC blank")
        self.labels = labels
        self.blank = labels.index(blank)
        self._ids = {label.upper(): index for index, label in enumerate(labels) if index != self.blank}
        self._letters = frozenset(self._ids)

    def spell(self, text: str) -> str:
        """The normalised text. A letter with an accent that the alphabet lacks loses the accent."""
        letters = normalize(text)
        if self._letters.issuperset(letters):
            return letters
        letters = "".join(c if c in self._ids else unicodedata.normalize("NFD", c)[0] for c in letters)
        if unknown := sorted(set(letters) - self._letters):
            raise InputError(f"the model cannot spell {', '.join(map(repr, unknown))} in {text!r}; write it in letters")
        return letters

    def accents_lost(self, text: str) -> set[str]:
        """The letters that `spell` replaces, in a text that it accepts."""
        return set() if text.isascii() else set(normalize(text)) - self._letters

    def encode(self, text: str) -> list[int]:
        return [self._ids[letter] for letter in self.spell(text)]

    def check_fits(self, text: str, frames: int) -> None:
        needed = _frames_needed(self.encode(text))
        if needed > frames:
            raise InputError(f"{text!r} needs {needed} frames and the audio has {frames}; use a shorter text")

    def loss(self, log_probs: Tensor, lengths: Tensor, texts: Sequence[str]) -> Tensor:
        """Per utterance, from (batch, frames, labels). A text that cannot fit gets infinity and no gradient."""
        encoded = [self.encode(text) for text in texts]
        losses = ctc_loss(log_probs, lengths, encoded, self.blank)
        needed = lengths.new_tensor([_frames_needed(ids) for ids in encoded])
        return losses.masked_fill(needed > lengths, torch.inf)

    def expected_words(self, log_probs: Tensor, lengths: Tensor) -> Tensor:
        """Per utterance, the mean number of words over all paths. A word starts at a letter after a space."""
        if (space := self._ids.get(" ")) is None:
            return log_probs.new_zeros(len(log_probs))
        blanks, spaces = log_probs[..., self.blank].double(), log_probs[..., space].double()
        # Sums over where the last space was, with only blanks since. The clip's start counts as one.
        all_blank = functional.pad(blanks.cumsum(dim=1), (1, 0))
        after_space = ((functional.pad(spaces, (1, 0)) - all_blank).logcumsumexp(dim=1) + all_blank)[:, :-1].exp()
        return zero_padding(after_space * (1 - blanks.exp() - spaces.exp()), lengths).sum(dim=1).float()

    def decode_greedily(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        return [self._collapse(path) for path in best_paths(log_probs, lengths)]

    def _collapse(self, path: list[int]) -> str:
        text = "".join(self.labels[label] for label, _ in groupby(path) if label != self.blank)
        return " ".join(text.split())


class CtcDecoder(Protocol):
    def __call__(self, log_probs: Tensor, lengths: Tensor) -> list[str]: ...

    def check_target(self, text: str) -> None: ...


class CtcRecognizer(Recognizer):
    """A module whose `forward` returns float32 log-probabilities (batch, frames, labels) and the frame counts."""

    alphabet: CtcAlphabet
    decoder: CtcDecoder | None = None  # in place of greedy decoding

    @abstractmethod
    def frame_count(self, samples: int) -> int: ...

    def decode(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        return (self.decoder or self.decode_greedily)(log_probs.detach(), lengths)

    def decode_greedily(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        return self.alphabet.decode_greedily(log_probs, lengths)

    def loss(self, audio: Signal, texts: Sequence[str]) -> Tensor:
        log_probs, lengths = self(audio)
        return self.alphabet.loss(log_probs, lengths, texts)

    def assess(self, audio: Signal, texts: Sequence[str]) -> Assessment:
        log_probs, lengths = self(audio)
        heard = map(same_words, self.decode(log_probs, lengths), texts)
        return Assessment(self.alphabet.loss(log_probs, lengths, texts), list(heard))

    def confusion(self, audio: Signal, texts: Sequence[str], temperature: float) -> Confusion:
        """Softened outputs keep a gradient in frames of which the model is sure, and extra words are errors too."""
        log_probs, lengths = self(audio)
        softened = (log_probs / temperature).log_softmax(dim=-1)
        values = self.alphabet.loss(softened, lengths, texts)
        if temperature > 1:
            values = values + _WORD_WEIGHT * (temperature - 1) ** 2 * self.alphabet.expected_words(softened, lengths)
        return Confusion(values, self.decode(log_probs, lengths))

    def transcribe(self, audio: Signal) -> list[str]:
        return self.decode(*self(audio))

    def check_text(self, text: str, samples: int) -> None:
        # Counting frames is slow, and most texts fit even into the clip's whole seconds with a blank for each letter.
        seconds = samples // SAMPLE_RATE
        if not seconds or 2 * len(self.alphabet.spell(text)) > self._frames_in_seconds(seconds):
            self.alphabet.check_fits(text, self.frame_count(samples))

    def _frames_in_seconds(self, seconds: int) -> int:
        if seconds not in self._known_frame_counts:
            self._known_frame_counts[seconds] = self.frame_count(seconds * SAMPLE_RATE)
        return self._known_frame_counts[seconds]

    @cached_property
    def _known_frame_counts(self) -> dict[int, int]:
        return {}

    def check_target(self, text: str) -> None:
        if self.decoder is not None:
            self.decoder.check_target(text)


def best_paths(log_probs: Tensor, lengths: Tensor) -> list[list[int]]:
    return [path[:length] for path, length in zip(log_probs.argmax(dim=-1).tolist(), lengths.tolist(), strict=True)]


def _frames_needed(ids: list[int]) -> int:
    return len(ids) + sum(left == right for left, right in pairwise(ids))  # a blank must part repeats
