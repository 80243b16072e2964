"""Finding the speech among a file's tracks and channels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mishear.core.decoding import Stretch, Track

_FRAME_SECONDS = 0.1
_STRIDE = 7  # a level can be told from a part of the samples, in a part of the time
# The deviation of a frame's level over its mean is about 1 in speech, and near 0 in hum, hiss or a tone.
_SPEECH_SWING, _STEADY_SWING = 0.4, 0.15
_SILENT_SHARE = 0.01  # of the loudest level: 40 dB below it
_CANCELLED_SHARE = 0.5  # of the power that the mean of unrelated channels would have


def speech_track(tracks: Sequence[Track]) -> Track:
    """Return the first track that is neither silent nor steady noise beside the others."""
    if len(tracks) == 1:
        return tracks[0]
    levels = [torch.cat([_levels(stretch).amax(dim=1) for stretch in track]) for track in tracks]
    return tracks[_may_be_speech(levels).index(True)]


def channel_signs(stretch: Stretch) -> list[int]:
    """Return 1 for each channel that may hold speech, -1 if it would cancel the loudest, and 0 for the others."""
    channels = torch.from_numpy(stretch.samples)
    if channels.shape[1] == 1:
        return [1]
    signs = torch.tensor(_may_be_speech(_levels(stretch).unbind(dim=1))).long()
    covariance = torch.atleast_2d(channels[::_STRIDE, signs > 0].T.cov(correction=0))
    if covariance.sum() < _CANCELLED_SHARE * covariance.trace():
        powers = covariance.diagonal()
        loudest = int((powers >= 0.99 * powers.max()).int().argmax())  # among equals the first, whatever the rounding
        signs[signs > 0] = torch.where(covariance[loudest] < 0, -1, 1)
    return signs.tolist()


def mixed(samples: np.ndarray, signs: Sequence[int]) -> Tensor:
    """Return the mean of the channels of (time, channels) that have a sign, each times its sign."""
    channels = torch.from_numpy(samples)
    if not all(signs):
        channels = channels[:, [bool(sign) for sign in signs]]
    if -1 in signs:
        channels = channels * torch.tensor([sign for sign in signs if sign])
    return channels[:, 0].contiguous() if channels.shape[1] == 1 else channels.mean(dim=1)


def _levels(stretch: Stretch) -> Tensor:
    """(frames, channels)."""
    samples = torch.from_numpy(stretch.samples)[::_STRIDE]
    frame = max(1, min(round(_FRAME_SECONDS * stretch.rate / _STRIDE), len(samples)))
    frames = samples.T.contiguous().unfold(1, frame, frame)
    return (frames - frames.mean(dim=2, keepdim=True)).norm(dim=2).T / frame**0.5


def _may_be_speech(levels: Sequence[Tensor]) -> list[bool]:
    peaks = torch.stack([own.max() for own in levels])
    swings = torch.stack([own.std(correction=0) / own.mean().clamp_min(1e-20) for own in levels])
    is_audible = peaks >= _SILENT_SHARE * peaks.max()
    if (swings[is_audible] > _SPEECH_SWING).any():
        is_audible &= swings > _STEADY_SWING
    return is_audible.tolist()
