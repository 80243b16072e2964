"""The record in which every corpus ends."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mishear.core.signals import Waveforms

Transcripts = tuple[str, ...]  # one text per speaker


class Batch(NamedTuple):
    ids: list[str]
    audio: Tensor  # (batch, time), float32 in [-1, 1], zero-padded
    lengths: Tensor
    texts: list[Transcripts]
    sources: Tensor | None = None  # (batch, speakers, time), for mixtures

    @property
    def waveforms(self) -> Waveforms:
        return Waveforms(self.audio, self.lengths)

    def to(self, device: torch.device) -> "Batch":
        sources = None if self.sources is None else self.sources.to(device)
        return Batch(self.ids, self.audio.to(device), self.lengths.to(device), self.texts, sources)

    def select(self, rows: Sequence[int]) -> "Batch":
        """These utterances, still padded to the same length."""
        index = list(rows)
        sources = None if self.sources is None else self.sources[index]
        ids, texts = [self.ids[row] for row in index], [self.texts[row] for row in index]
        return Batch(ids, self.audio[index], self.lengths[index], texts, sources)
