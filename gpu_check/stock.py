"""Plain PGD on stock `transformers`, one clip at a time, against which a sweep is timed."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional


class StockPgd:
    """Its weights are frozen and stored in `dtype`, which is faster than autocast. Features stay in float32."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.is_whisper = transformers.AutoConfig.from_pretrained(folder).model_type == "whisper"
        loader: Any = transformers.AutoModelForSpeechSeq2Seq if self.is_whisper else transformers.AutoModelForCTC
        model = loader.from_pretrained(folder, dtype=dtype, use_kernels=False)  # which would be downloaded
        self.model = model.to(device).eval().requires_grad_(False)
        self.extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        if self.is_whisper:
            self.tokenizer.set_prefix_tokens("en", "transcribe")
            self.window = torch.hann_window(self.extractor.n_fft, device=device)
            self.filters = self.window.new_tensor(self.extractor.mel_filters).T

    def __call__(self, clip: Tensor, text: str, snr: float, steps: int) -> Tensor:
        # Whisper puts its first token in front of the labels itself.
        tokens = self.tokenizer.encode(f" {text.capitalize()}.")[1:] if self.is_whisper else self.tokenizer.encode(text)
        labels, radius = torch.tensor([tokens], device=clip.device), clip.norm() * 10 ** (-snr / 20)
        delta = radius * functional.normalize(torch.randn_like(clip), dim=0)
        for _ in range(steps):
            features = self._features(clip + delta.requires_grad_())[None].to(self.model.dtype)
            (gradient,) = torch.autograd.grad(self.model(features, labels=labels).loss, delta)
            delta = delta.detach() + min(2.5 / steps, 1.25) * radius * gradient / gradient.norm()
            delta = delta * (radius / delta.norm()).clamp_max(1)
        return clip + delta

    def _features(self, clip: Tensor) -> Tensor:
        if not self.is_whisper:
            return functional.layer_norm(clip, clip.shape, eps=1e-7)
        padded = functional.pad(clip, (0, self.extractor.n_samples - len(clip)))
        sizes = self.extractor.n_fft, self.extractor.hop_length
        power = torch.stft(padded, *sizes, window=self.window, return_complex=True)[:, :-1].abs().square()
        levels = (self.filters @ power).clamp_min(1e-10).log10()
        return (torch.maximum(levels, levels.max() - 8) + 4) / 4
