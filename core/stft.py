"""A short-time Fourier transform that treats each clip of a ragged batch as if it were alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from mishear.core.audio import resample
from mishear.core.errors import check_number, choose
from mishear.core.signals import SAMPLE_RATE, Spectrograms, Waveforms, length_mask

_WINDOWS = {
    "hamming": torch.hamming_window,
    "hann": torch.hann_window,
    "blackman": torch.blackman_window,
    "bartlett": torch.bartlett_window,
}
_POWER_FLOOR = 1e-18  # keeps the root's gradient finite at digital silence
_ENVELOPE_FLOOR = 1e-3  # keeps the inverse finite where hardly any window covers a sample


@dataclass(frozen=True)
class Stft:
    """Centred frames with reflection at both ends, in float32 whatever the autocast state.

    Waveforms come and go at SAMPLE_RATE; `sample_rate` is the rate at which they are analysed.
    """

    size: int = 320
    hop: int = 160
    window: str = "hamming"
    periodic: bool = True
    sample_rate: int = SAMPLE_RATE

    def __post_init__(self) -> None:
        choose("window", self.window, _WINDOWS)
        check_number("the STFT hop", self.hop, at_least=1, at_most=self.size)
        check_number("the sample rate", self.sample_rate, at_least=1)

    @property
    def bins(self) -> int:
        return self.size // 2 + 1

    def frame_counts(self, lengths: Tensor) -> Tensor:
        """Return the number of frames of each clip, from its length in samples at SAMPLE_RATE."""
        return 1 + (self._analysed_lengths(lengths) - self.size % 2) // self.hop

    def analyze(self, audio: Waveforms) -> Tensor:
        """Return the complex spectrum (batch, bins, frames), which is zero in the padding."""
        with torch.autocast(audio.samples.device.type, enabled=False):
            samples = audio.samples.float() * length_mask(audio.lengths, audio.samples.shape[1])
            samples = resample(samples, SAMPLE_RATE, self.sample_rate)
            last = self._analysed_lengths(audio.lengths)[:, None] - 1
            positions = torch.arange(-(self.size // 2), samples.shape[1] + self.size // 2, device=samples.device)
            reflected = (last - (last - positions.abs()).abs()).clamp_min(0)
            frames = samples.gather(1, reflected).unfold(1, self.size, self.hop)
            frames = frames * length_mask(self.frame_counts(audio.lengths), frames.shape[1])[..., None]
            return torch.fft.rfft(frames * self._window(frames)).mT

    def magnitudes(self, audio: Waveforms) -> Spectrograms:
        """Return the spectrum's magnitudes, whose gradient is finite even at digital silence."""
        spectrum = self.analyze(audio)
        power = spectrum.real.square() + spectrum.imag.square()
        return Spectrograms((power + _POWER_FLOOR).sqrt().contiguous(), self.frame_counts(audio.lengths))

    def synthesize(self, spectrum: Tensor, like: Waveforms) -> Tensor:
        """Return the least-squares inverse of `analyze`, with the shape and the padding of `like`."""
        return self.inverse(like, spectrum.shape[2])(spectrum)

    def inverse(self, like: Waveforms, frames: int) -> Callable[[Tensor], Tensor]:
        """Return `synthesize` for spectra of this many frames, with its windows and masks made once."""
        window = self._window(like.samples) * length_mask(self.frame_counts(like.lengths), frames)[..., None]
        envelope, width = self._overlap_add(window.square()).clamp_min(_ENVELOPE_FLOOR), like.samples.shape[1]
        is_real = length_mask(like.lengths, width).float()

        def synthesize(spectrum: Tensor) -> Tensor:
            with torch.autocast(spectrum.device.type, enabled=False):
                summed = self._overlap_add(torch.fft.irfft(spectrum.mT, self.size) * window)
                samples = resample(summed / envelope, self.sample_rate, SAMPLE_RATE)
                return functional.pad(samples, (0, width - samples.shape[1])) * is_real

        return synthesize

    def _overlap_add(self, frames: Tensor) -> Tensor:
        """For (batch, frames, size). Adding the frames' parts of one hop is several times as fast as `fold`."""
        parts = frames.split(self.hop, dim=2)
        shifted = [
            functional.pad(part, (0, self.hop - part.shape[2], shift, len(parts) - 1 - shift))
            for shift, part in enumerate(parts)
        ]
        return reduce(torch.add, shifted).flatten(1)[:, self.size // 2 :]

    def _analysed_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths * self.sample_rate + SAMPLE_RATE - 1) // SAMPLE_RATE

    def _window(self, like: Tensor) -> Tensor:
        return _WINDOWS[self.window](self.size, periodic=self.periodic, device=like.device)
