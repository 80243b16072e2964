"""Torch twins of the `transformers` feature extractors, which work in numpy and so cut the gradient."""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mishear.core.audio import resample
from mishear.core.errors import InputError
from mishear.core.seeding import generator_for
from mishear.core.signals import SAMPLE_RATE
from mishear.models.modes import full_precision

_SHORTEST = SAMPLE_RATE // 10  # shorter clips get zeros appended: a model's first layers need a few frames
_TRIAL_SAMPLES = 16_170  # no whole number of frames, so that an extractor's padding shows
_VARIANCE_FLOOR = 1e-7
_LARGEST_DIFFERENCE = 0.01  # features have a spread near 1, and rounding moves them by a tenth of this


class FrontEnd:
    """From one unpadded clip to the model's input for it, in float32 and without random dither."""

    def __init__(self, extractor: Any) -> None:
        kind = type(extractor).__name__
        if kind not in _TWINS:
            raise InputError(f"its {kind} has no differentiable twin here; these have: {', '.join(_TWINS)}")
        self.extractor = extractor
        self._twin = _TWINS[kind]

    def __call__(self, clip: Tensor) -> Tensor:
        with full_precision(clip.device):
            return self._twin(self.extractor, self.samples(clip))

    def check(self, extract: Callable[[Any, np.ndarray], Any] | None = None) -> None:
        """Raise InputError unless this gives the extractor's own features, on a second of noise.

        Args:
            extract: Calls an extractor on samples, for a model whose processor does so with options of its own.
        """
        clip, exact = swelling_noise(_TRIAL_SAMPLES), copy.copy(self.extractor)
        exact.dither = 0.0
        outputs = (extract or extracted)(exact, self.samples(clip).numpy())
        ours, (theirs, *_) = FrontEnd(exact)(clip), outputs[exact.model_input_names[0]]
        ours = zero_padded(ours, theirs.shape)
        if ours.shape != theirs.shape or not (ours - theirs).abs().max() <= _LARGEST_DIFFERENCE:
            raise InputError(f"its {type(exact).__name__} gives other features than the differentiable twin here")

    def samples(self, clip: Tensor) -> Tensor:
        """What the extractor itself would be given."""
        padded = functional.pad(clip, (0, max(0, _SHORTEST - clip.shape[-1])))
        return resample(padded, SAMPLE_RATE, self.extractor.sampling_rate)


def swelling_noise(samples: int) -> Tensor:
    """Return a clip on which to try a front end. Silence would make some divide by zero."""
    return 0.1 * torch.randn(samples, generator=generator_for("front end")) * torch.linspace(0.1, 1, samples)


def zero_padded(features: Tensor, shape: Sequence[int]) -> Tensor:
    """Append zeros along each axis that is shorter than in `shape`, as extractors do after a clip's own frames."""
    lacking = [max(0, size - own) for size, own in zip(shape, features.shape, strict=True)]
    return functional.pad(features, [side for count in reversed(lacking) for side in (0, count)])


def extracted(extractor: Any, samples: np.ndarray) -> Any:
    """Return what the extractor itself makes of the samples."""
    return extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt")


def _wav2vec2(extractor: Any, samples: Tensor) -> Tensor:
    return _standardized(samples, correction=0) if extractor.do_normalize else samples


def _whisper(extractor: Any, samples: Tensor) -> Tensor:
    """It also takes a batch, since it would pad each clip with zeros anyway."""
    samples = functional.pad(samples, (0, max(0, extractor.n_samples - samples.shape[-1])))
    return _whisper_levels(extractor, samples)


def _qwen3(extractor: Any, samples: Tensor) -> Tensor:
    return _whisper_levels(extractor, zero_padded(samples, [extractor.min_length]))


def _whisper_levels(extractor: Any, samples: Tensor) -> Tensor:
    window = torch.hann_window(extractor.n_fft, device=samples.device)
    spectrum = torch.stft(samples, extractor.n_fft, extractor.hop_length, window=window, return_complex=True)[..., :-1]
    mel = samples.new_tensor(extractor.mel_filters).T @ (spectrum.real.square() + spectrum.imag.square())
    levels = mel.clamp_min(1e-10).log10()
    return (torch.maximum(levels, levels.amax(dim=(-2, -1), keepdim=True) - 8) + 4) / 4


def _speech2text(extractor: Any, samples: Tensor) -> Tensor:
    banks = _kaldi_filter_banks(extractor, samples)
    if extractor.do_ceptral_normalize and extractor.normalize_means:
        banks = banks - banks.mean(dim=0)
    if extractor.do_ceptral_normalize and extractor.normalize_vars:
        banks = banks * torch.rsqrt(banks.var(dim=0, correction=0) + _VARIANCE_FLOOR)
    return banks


def _wav2vec2_bert(extractor: Any, samples: Tensor) -> Tensor:
    banks = _standardized(_kaldi_filter_banks(extractor, samples), correction=1)
    banks = functional.pad(banks, (0, 0, 0, len(banks) % 2), value=extractor.padding_value)
    return banks[: len(banks) - len(banks) % extractor.stride].reshape(-1, extractor.stride * banks.shape[1])


def _parakeet(extractor: Any, samples: Tensor) -> Tensor:
    samples = samples - (extractor.preemphasis or 0) * functional.pad(samples, (1, -1))
    window = torch.hann_window(extractor.win_length, periodic=False, device=samples.device)
    sizes = extractor.n_fft, extractor.hop_length, extractor.win_length
    spectrum = torch.stft(samples, *sizes, window, pad_mode="constant", return_complex=True)[:, :-1]
    levels = (extractor.mel_filters.to(samples) @ (spectrum.real.square() + spectrum.imag.square()) + 2**-24).log().T
    # The floor keeps the gradient of a band of digital silence finite.
    return (levels - levels.mean(dim=0)) / (levels.var(dim=0).clamp_min(1e-20).sqrt() + 1e-5)


def _cohere(extractor: Any, samples: Tensor) -> Tensor:
    """Its dither is the same for each length, and so a part of the model."""
    noise = torch.randn(len(samples), generator=torch.Generator().manual_seed(len(samples)))
    return _parakeet(extractor, samples + extractor.dither * noise.to(samples))


def _kaldi_filter_banks(extractor: Any, samples: Tensor) -> Tensor:
    """With Kaldi's defaults: 16-bit values, frames of 25 ms every 10 ms, pre-emphasis and Povey's window."""
    rate = extractor.sampling_rate
    frames = (samples * 2**15).unfold(0, rate // 40, rate // 100)
    frames = frames - frames.mean(dim=1, keepdim=True)
    frames = frames - 0.97 * torch.cat([frames[:, :1], frames[:, :-1]], dim=1)
    window = torch.hann_window(frames.shape[1], periodic=False, device=frames.device) ** 0.85
    spectrum = torch.fft.rfft(frames * window, n=1 << (frames.shape[1] - 1).bit_length())
    filters = frames.new_tensor(_kaldi_filters(spectrum.shape[1], extractor.num_mel_bins, rate))
    return ((spectrum.real.square() + spectrum.imag.square()) @ filters).clamp_min(torch.finfo().eps).log()


@cache
def _kaldi_filters(frequencies: int, bands: int, rate: int) -> np.ndarray:
    from transformers.audio_utils import mel_filter_bank  # transformers takes seconds to import

    return mel_filter_bank(frequencies, bands, 20, rate // 2, rate, mel_scale="kaldi", triangularize_in_mel_space=True)


def _standardized(values: Tensor, correction: int) -> Tensor:
    return (values - values.mean(dim=0)) * torch.rsqrt(values.var(dim=0, correction=correction) + _VARIANCE_FLOOR)


_TWINS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "Wav2Vec2FeatureExtractor": _wav2vec2,
    "SeamlessM4TFeatureExtractor": _wav2vec2_bert,
    "WhisperFeatureExtractor": _whisper,
    "Speech2TextFeatureExtractor": _speech2text,
    "ParakeetFeatureExtractor": _parakeet,
    "CohereAsrFeatureExtractor": _cohere,
    "Qwen3ASRFeatureExtractor": _qwen3,
    "SpeechT5FeatureExtractor": _wav2vec2,
}
