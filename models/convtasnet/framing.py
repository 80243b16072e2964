"""The STFT of the separators that mishear trains, and what they read from it."""

import torch
from torch import Tensor
from torch.nn import functional

_WINDOW, _HOP = 512, 256  # samples
BINS = _WINDOW // 2
_COMPRESSION = 0.15  # the exponent on each bin's power
_POWER_FLOOR = 1e-8


def analyze(mixtures: Tensor) -> tuple[Tensor, Tensor]:
    """Return the spectrum (batch, frames, BINS) of mixtures that are brought to an RMS of 1, and their own RMS."""
    level = (mixtures.square().mean(dim=1, keepdim=True) + _POWER_FLOOR**2).sqrt()
    padded = functional.pad(mixtures / level, (_HOP, _HOP + -mixtures.shape[1] % _HOP))
    return torch.fft.rfft(padded.unfold(1, _WINDOW, _HOP) * _window(mixtures), norm="ortho")[..., :BINS], level


def synthesize(spectra: Tensor, level: Tensor, length: int) -> Tensor:
    """Undo `analyze` for each stream of (batch, frames, streams, BINS), and return (batch, streams, length)."""
    frames = (torch.fft.irfft(spectra, _WINDOW, norm="ortho") * _window(level)).transpose(1, 2)
    streams = frames[:, :, :-1, _HOP:] + frames[:, :, 1:, :_HOP]
    return streams.flatten(2)[..., :length] * level[:, None]


def polar(spectrum: Tensor) -> tuple[Tensor, Tensor]:
    """Return each bin's compressed magnitude, and its phase as a complex number of size 1."""
    power = spectrum.real.square() + spectrum.imag.square() + _POWER_FLOOR
    return power**_COMPRESSION, spectrum * power.rsqrt()


def phase_advance(phase: Tensor) -> Tensor:
    """Return each bin's turn since the last frame, less its centre's. That tells a partial's exact frequency."""
    own_advance = 1 - 2 * (torch.arange(phase.shape[2], device=phase.device) % 2)  # in half a window
    return phase * functional.pad(phase, (0, 0, 1, -1)).conj() * own_advance


def _window(like: Tensor) -> Tensor:
    return torch.hann_window(_WINDOW, device=like.device).sqrt()
