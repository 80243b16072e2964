"""Recognisers that are trained by connectionist temporal classification (CTC) over an alphabet of characters."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Self

from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE, Signal, Waveforms
from mishear.models.alphabet import CtcAlphabet, best_paths
from mishear.models.beam_search import BeamSearch
from mishear.models.ctc_losses import ctc_loss, frames_needed, text_losses
from mishear.models.recognizer import Assessment, GreedyReading, Recognizer
from mishear.scoring.text_rules import TextRule


class CtcRecognizer(Recognizer):
    """A module whose `forward` returns float32 log-probabilities (batch, frames, labels) and the frame counts."""

    alphabet: CtcAlphabet
    decoder: BeamSearch | None = None  # in place of greedy decoding
    # Some models, wav2vec2 among them, write a space after their last word, or before their first.
    may_write_edge_spaces = True

    @abstractmethod
    def frame_count(self, samples: int) -> int:
        """Return the number of frames that the model writes for a clip of this many samples."""

    def in_language(self, language: str) -> Self:
        return super().in_language(language)._sharing_weights(alphabet=self.alphabet.in_language(language))

    def with_decoder(self, decoder: BeamSearch | None) -> Self:
        """Return a recogniser that shares the weights and decodes in this way, or greedily."""
        return self._sharing_weights(decoder=decoder)

    def decode(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        """Return each utterance's text from what `forward` returned, by the beam search if there is one."""
        return (self.decoder or self.decode_greedily)(log_probs.detach(), lengths)

    def decode_greedily(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        return self.alphabet.decode_greedily(log_probs, lengths)

    def loss(self, audio: Signal, texts: Sequence[str]) -> Tensor:
        log_probs, lengths = self(audio)
        return self.losses_from(log_probs, lengths, texts)

    def assess(self, audio: Signal, texts: Sequence[str]) -> Assessment:
        log_probs, lengths = self(audio)
        return Assessment(self.losses_from(log_probs, lengths, texts), self.writes(log_probs, lengths, texts))

    def writes(self, log_probs: Tensor, lengths: Tensor, texts: Sequence[str]) -> list[bool]:
        """Say whether what `forward` returned decodes to each text."""
        return list(map(TextRule(language=self.alphabet.language).same_words, self.decode(log_probs, lengths), texts))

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
        if seconds and seconds not in self._frames_by_seconds:
            self._frames_by_seconds[seconds] = self.frame_count(seconds * SAMPLE_RATE)
        if needed > self._frames_by_seconds.get(seconds, -1) and needed > (frames := self.frame_count(samples)):
            raise InputError(f"{text!r} needs {needed} frames and the audio has {frames}; use a shorter text")

    def check_target(self, text: str) -> None:
        self.alphabet.check_target(text)
        if self.decoder is not None:
            self.decoder.check_target(text)

    def losses_from(self, log_probs: Tensor, lengths: Tensor, texts: Sequence[str]) -> Tensor:
        """Return each text's loss, from what `forward` returned."""
        return text_losses(self.alphabet, log_probs, lengths, texts, self.may_write_edge_spaces)

    @cached_property
    def _frames_by_seconds(self) -> dict[int, int]:
        return {}
