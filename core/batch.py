"""The record in which every corpus ends."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.signals import Waveforms, zero_padding

Transcripts = tuple[str, ...]  # one text per speaker
_LOUDEST = 16.0  # augmentation may pass full scale a little, and unscaled 16-bit samples pass it by far


class Batch(NamedTuple):
    """Utterances at 16 kHz, as DataModules serve them and as attacks and LightningModules take them."""

    ids: list[str]
    audio: Tensor  # (batch, time), float32 in [-1, 1], zero-padded
    lengths: Tensor
    texts: list[Transcripts]
    sources: Tensor | None = None  # (batch, speakers, time), for mixtures

    @classmethod
    def of(
        cls,
        audio: Tensor,
        texts: Sequence[str | Sequence[str]] | None,
        lengths: Tensor | Sequence[int] | None = None,
        sources: Tensor | None = None,
    ) -> "Batch":
        """Check and arrange a caller's tensors: `audio` (batch, time), a text and a length in samples for each row."""
        if not isinstance(audio, Tensor) or audio.dim() != 2 or not audio.numel() or not audio.is_floating_point():
            raise InputError("audio must be a tensor of floats of shape (batch, time)")
        size, width = audio.shape
        texts = [""] * size if texts is None else texts
        if isinstance(texts, str) or len(texts) != size:
            raise InputError(f"texts must be a list with one text for each of the {size} clips")
        lengths = torch.as_tensor([width] * size if lengths is None else lengths, device=audio.device)
        if lengths.shape != (size,) or lengths.is_floating_point() or not ((lengths > 0) & (lengths <= width)).all():
            raise InputError(f"lengths must be {size} whole numbers of samples, each from 1 to {width}")
        longest = int(lengths.max())
        samples = zero_padding(audio.detach()[:, :longest].float(), lengths)
        if not samples.abs().max() <= _LOUDEST:
            raise InputError("audio must be finite and scaled to [-1, 1]")
        transcripts = [(text,) if isinstance(text, str) else tuple(text) for text in texts]
        sources = None if sources is None else sources.detach()[..., :longest].float()
        return cls(list(map(str, range(size))), samples.clamp(-1, 1), lengths.long(), transcripts, sources)

    @property
    def waveforms(self) -> Waveforms:
        return Waveforms(self.audio, self.lengths)

    def to(self, device: torch.device) -> "Batch":
        sources = None if self.sources is None else self.sources.to(device)
        return Batch(self.ids, self.audio.to(device), self.lengths.to(device), self.texts, sources)

    def select(self, rows: Sequence[int]) -> "Batch":
        """Return a copy of these utterances, still padded to the same length."""
        index = list(rows)
        sources = None if self.sources is None else self.sources[index]
        ids, texts = [self.ids[row] for row in index], [self.texts[row] for row in index]
        return Batch(ids, self.audio[index], self.lengths[index], texts, sources)
