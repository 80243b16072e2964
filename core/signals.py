"""The two forms in which speech enters a model. Both are padded at the end of their last axis."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

SAMPLE_RATE = 16_000


class Waveforms(NamedTuple):
    """A batch of zero-padded clips, with the length of each in samples."""

    samples: Tensor  # (batch, time), at SAMPLE_RATE
    lengths: Tensor

    @classmethod
    def from_clips(cls, clips: Sequence[Tensor]) -> "Waveforms":
        """Pad clips of shape (time,) into a batch."""
        samples = pad_sequence(list(clips), batch_first=True)
        return cls(samples, torch.tensor([len(clip) for clip in clips], device=samples.device))

    def clips(self) -> list[Tensor]:
        """Return each clip without its padding."""
        return [row[:length] for row, length in zip(self.samples, self.lengths.tolist(), strict=True)]


class Spectrograms(NamedTuple):
    """A batch of padded STFT magnitudes, with the length of each in frames."""

    magnitudes: Tensor  # (batch, bins, frames), linear
    lengths: Tensor


Signal = Waveforms | Spectrograms


def select_rows(signal: Signal, rows: list[int]) -> Signal:
    """Return these utterances, padded only to the longest of them."""
    values, lengths = signal[0][rows], signal.lengths[rows]
    return type(signal)(values[..., : int(lengths.max())], lengths)


def pad_streams(groups: Sequence[Tensor]) -> Tensor:
    """Return (batch, streams, time), from each utterance's (streams, time)."""
    return pad_sequence([streams.T for streams in groups], batch_first=True).mT.contiguous()


def length_mask(lengths: Tensor, size: int) -> Tensor:
    """Return a mask of shape (batch, size), which is true where a position is not padding."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def zero_padding(values: Tensor, lengths: Tensor) -> Tensor:
    """Return `values` (batch, ..., time) with zeros from each utterance's length on."""
    return values * length_mask(lengths, values.shape[-1]).view(len(values), *[1] * (values.dim() - 2), -1)


def per_utterance(values: Tensor, like: Tensor) -> Tensor:
    """Shape one value per utterance so that it broadcasts over `like`."""
    return values.view(-1, *[1] * (like.dim() - 1))


def choose_rows(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """Take each utterance from `chosen` where `condition` (batch,) holds, and else from `otherwise`."""
    return torch.where(per_utterance(condition, chosen), chosen, otherwise)


def row_norms(values: Tensor) -> Tensor:
    """Return each utterance's L2 norm, from (batch, ...)."""
    return torch.linalg.vector_norm(values.flatten(1), dim=1)


def row_peaks(values: Tensor) -> Tensor:
    """Return each utterance's largest magnitude, or NaN if it holds one."""
    return values.abs().amax(dim=tuple(range(1, values.dim())))


def with_norms(values: Tensor, norms: Tensor) -> Tensor:
    """Scale each utterance to its given L2 norm, unless it is all zeros."""
    return values * per_utterance(norms / (row_norms(values) + 1e-20), values)
