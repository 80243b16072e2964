"""The system that an attack sees: defences, then an optional separator, then a recogniser."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mishear.core.batch import Transcripts
from mishear.core.errors import InputError
from mishear.core.signals import Signal, Waveforms
from mishear.core.stft import Stft
from mishear.defenses import Defense
from mishear.models.modes import frozen
from mishear.models.recognizer import Recognizer


class Separator(nn.Module):
    """A module whose `forward` maps `Waveforms` to a (batch, streams, time) tensor."""

    streams: int


class Pipeline(nn.Module):
    def __init__(
        self, recognizer: Recognizer, separator: Separator | None = None, defenses: Sequence[Defense] = ()
    ) -> None:
        super().__init__()
        self.recognizer = recognizer
        self.separator = separator
        self.defenses = tuple(defenses)

    @property
    def streams(self) -> int:
        return 1 if self.separator is None else self.separator.streams

    @property
    def stft(self) -> Stft | None:
        """The transform whose magnitudes this pipeline takes in place of audio, if there is one."""
        return None if self.separator is not None or self.defenses else self.recognizer.stft

    def loss(self, signal: Signal, texts: Sequence[Transcripts]) -> Tensor:
        """One loss per utterance, summed over its streams, each against the text in the same position."""
        if any(len(transcripts) != self.streams for transcripts in texts):
            raise InputError(f"this pipeline needs {self.streams} transcript(s) for each utterance")
        losses = self.recognizer.loss(self._streams(signal), [text for transcripts in texts for text in transcripts])
        return losses.view(-1, self.streams).sum(dim=1)

    def transcribe(self, signal: Signal) -> list[Transcripts]:
        with torch.no_grad(), frozen(self, signal.lengths.device):
            texts = self.recognizer.transcribe(self._streams(signal))
        return [tuple(texts[start : start + self.streams]) for start in range(0, len(texts), self.streams)]

    def _streams(self, signal: Signal) -> Signal:
        if not isinstance(signal, Waveforms):
            if self.stft is None:
                raise InputError("this pipeline takes audio, not spectrograms")
            return signal
        for defense in self.defenses:
            signal = defense(signal)
        if self.separator is None:
            return signal
        return Waveforms(self.separator(signal).flatten(0, 1), signal.lengths.repeat_interleave(self.streams))
