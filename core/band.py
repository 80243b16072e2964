"""The band that a recording occupies, where that is narrower than its 16 kHz samples could hold.

It is read from the samples, since a file that was upsampled, or a tensor, has nothing else to tell it by. The sign is
the cliff that a resampler leaves. Speech that only grows quiet towards the top has none, and keeps the whole band.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mishear.core.audio import filtered, low_pass_response
from mishear.core.signals import SAMPLE_RATE, Waveforms, choose_rows, length_mask, zero_padding

WHOLE_BAND = SAMPLE_RATE / 2
# Half of 4 and 8 kHz. Some ordinary recordings of LibriSpeech fall as steeply at half of 11 kHz as resampled ones do.
_EDGES = (2000.0, 4000.0)
_FRAME = 512
_CLIFF = 1e4  # 40 dB, from just below an edge to well above it. LibriSpeech's and AN4's own slopes stay under that
_ROUNDING_POWER = 2.0**-30 / 12  # of 16-bit samples
_SLOPE = 50  # Hz below an edge, in which a change fades out


class Band:
    """Each clip's band, and a filter that keeps a change inside it."""

    def __init__(self, audio: Waveforms) -> None:
        self.edges, self._lengths = band_edges(audio), audio.lengths
        self.is_narrow = min(self.edges) < WHOLE_BAND  # that of any clip
        if self.is_narrow:
            self.narrow_rows = audio.samples.new_tensor(self.edges) < WHOLE_BAND
            responses = [low_pass_response(edge - _SLOPE / 2, _SLOPE) for edge in self.edges]
            self._responses = torch.stack(responses).to(audio.samples)

    def limit(self, change: Tensor) -> Tensor:
        """Return `change` (batch, time) without what lies above each clip's band. Other rows stay as they are."""
        if not self.is_narrow:
            return change
        inside = zero_padding(filtered(zero_padding(change, self._lengths), self._responses), self._lengths)
        return choose_rows(self.narrow_rows, inside, change)


def band_edges(audio: Waveforms) -> list[float]:
    """Return the frequency in Hz at which each clip's band ends: half of a low sample rate, or `WHOLE_BAND`."""
    samples = audio.samples.detach().float()
    frames = functional.pad(samples, (0, -samples.shape[1] % _FRAME)).unfold(1, _FRAME, _FRAME)
    window, counts = torch.hann_window(_FRAME, device=samples.device), audio.lengths // _FRAME
    # Only whole frames count, because the cut at a clip's end would spread over every frequency.
    frames = frames * length_mask(counts, frames.shape[1])[..., None] * (window / window.norm())
    powers = torch.fft.rfft(frames).abs().square().sum(dim=1) / counts.clamp_min(1)[:, None]
    return [next((edge for edge in _EDGES if _ends_at(edge, own)), WHOLE_BAND) for own in powers.tolist()]


def _ends_at(edge: float, powers: Sequence[float]) -> bool:
    def level(low: float, high: float) -> float:
        bins = powers[round(low * _FRAME / SAMPLE_RATE) : round(high * _FRAME / SAMPLE_RATE)]
        return sum(bins) / len(bins)

    # The gentlest resampler in use, torchaudio's, takes a quarter of the band to fall silent.
    below, top = level(0.7 * edge, edge), level(1.25 * edge, WHOLE_BAND)
    # Rounding noise would hide the cliff of a quiet recording. What lies far under that noise cannot be known.
    has_cliff = below > _CLIFF * max(top - _ROUNDING_POWER, _ROUNDING_POWER / 4)
    # The fall must have begun by this edge, or the band ends at a later one.
    return has_cliff and level(1.03 * edge, 1.08 * edge) < max(level(0.92 * edge, 0.97 * edge) / 3, below / 100)
