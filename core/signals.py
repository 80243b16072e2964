"""The two forms in which speech enters a model. Both are padded at the end of their last axis."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

SAMPLE_RATE = 16_000


class Waveforms(NamedTuple):
    samples: Tensor  # (batch, time), at SAMPLE_RATE
    lengths: Tensor

    @classmethod
    def from_clips(cls, clips: Sequence[Tensor]) -> "Waveforms":
        samples = pad_sequence(list(clips), batch_first=True)
        return cls(samples, torch.tensor([len(clip) for clip in clips], device=samples.device))

    def clips(self) -> list[Tensor]:
        return [row[:length] for row, length in zip(self.samples, self.lengths.tolist(), strict=True)]


class Spectrograms(NamedTuple):
    magnitudes: Tensor  # (batch, bins, frames), linear
    lengths: Tensor


Signal = Waveforms | Spectrograms


def select_rows(signal: Signal, rows: list[int]) -> Signal:
    """These utterances, padded only to the longest of them."""
    values, lengths = signal[0][rows], signal.lengths[rows]
    return type(signal)(values[..., : int(lengths.max())], lengths)


def pad_streams(groups: Sequence[Tensor]) -> Tensor:
    """(batch, streams, time), from each utterance's (streams, time)."""
    return pad_sequence([streams.T for streams in groups], batch_first=True).mT.contiguous()


def length_mask(lengths: Tensor, size: int) -> Tensor:
    """(batch, size), true where a position is not padding."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def zero_padding(values: Tensor, lengths: Tensor) -> Tensor:
    """For (batch, ..., time)."""
    return values * length_mask(lengths, values.shape[-1]).view(len(values), *[1] * (values.dim() - 2), -1)


def per_utterance(values: Tensor, like: Tensor) -> Tensor:
    """Shape one value per utterance so that it broadcasts over `like`."""
    return values.view(-1, *[1] * (like.dim() - 1))


def choose_rows(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(per_utterance(condition, chosen), chosen, otherwise)


def row_norms(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values.flatten(1), dim=1)


def row_peaks(values: Tensor) -> Tensor:
    """Each utterance's largest magnitude, or NaN if it holds one."""
    return values.abs().amax(dim=tuple(range(1, values.dim())))


def with_norms(values: Tensor, norms: Tensor) -> Tensor:
    """Each utterance scaled to its given L2 norm, unless it is all zeros."""
    return values * per_utterance(norms / (row_norms(values) + 1e-20), values)
