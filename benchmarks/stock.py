"""Recognisers as `transformers` ships them, frozen and a clip at a time."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor
from torch.nn import functional

from mishear.core.signals import SAMPLE_RATE
from mishear.models.huggingface.quiet import quietly
from mishear.scoring.text_rules import TextRule

WAV2VEC2, WHISPER, PARAKEET = "facebook/wav2vec2-base-960h", "openai/whisper-tiny", "nvidia/parakeet-ctc-0.6b"
ENGLISH = TextRule("english")


class Stock(ABC):
    """The library's extractors have no gradient, so each loss repeats its extractor's few lines."""

    kind: ClassVar[Any] = transformers.AutoModelForCTC

    def __init__(self, name: str, device: torch.device) -> None:
        with quietly():
            model = self.kind.from_pretrained(name, dtype=torch.float32, use_kernels=False)  # which would be downloaded
        self.model = model.to(device).eval().requires_grad_(False)
        self.processor = transformers.AutoProcessor.from_pretrained(name)
        self.extractor, self.tokenizer = self.processor.feature_extractor, self.processor.tokenizer

    @abstractmethod
    def label(self, clip: Tensor, text: str) -> str:
        """Return the text as the model writes it. Otherwise an attack's steps would go on the difference in style."""

    @abstractmethod
    def loss(self, clip: Tensor, label: str) -> Tensor: ...

    def transcribe(self, clip: Tensor) -> str:
        return self.tokenizer.decode(self.model(**self._inputs(clip)).logits[0].argmax(dim=-1))

    def _inputs(self, clip: Tensor) -> Any:
        return self.extractor(clip.cpu().numpy(), sampling_rate=SAMPLE_RATE, return_tensors="pt").to(clip.device)

    def _tokens(self, label: str, special: bool = False) -> Tensor:
        return self.tokenizer.encode(label, add_special_tokens=special, return_tensors="pt").to(self.model.device)


class StockWav2Vec2(Stock):
    def label(self, clip: Tensor, text: str) -> str:
        return text + self.tokenizer.word_delimiter_token

    def loss(self, clip: Tensor, label: str) -> Tensor:
        return self.model(functional.layer_norm(clip, clip.shape, eps=1e-7)[None], labels=self._tokens(label)).loss


class StockParakeet(Stock):
    def label(self, clip: Tensor, text: str) -> str:
        return text.lower()

    def loss(self, clip: Tensor, label: str) -> Tensor:
        own = self.extractor
        samples = torch.cat([clip[:1], clip[1:] - own.preemphasis * clip[:-1]])
        window = torch.hann_window(own.win_length, periodic=False, device=clip.device)
        bins = samples.stft(own.n_fft, own.hop_length, len(window), window, pad_mode="constant", return_complex=True)
        features = (own.mel_filters.to(clip) @ bins[:, :-1].abs().square() + 2**-24).log().T[None]
        features = (features - features.mean(dim=1)) / (features.std(dim=1) + 1e-5)
        mask = torch.ones_like(features[..., 0], dtype=torch.bool)
        return self.model(features, mask, labels=self._tokens(label)).loss


class StockWhisper(Stock):
    kind = transformers.AutoModelForSpeechSeq2Seq

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(name, device)
        self.tokenizer.set_prefix_tokens(language="en", task="transcribe")

    def label(self, clip: Tensor, text: str) -> str:
        heard = self.transcribe(clip)
        return heard if ENGLISH(heard) == ENGLISH(text) else f" {text.capitalize()}."

    def loss(self, clip: Tensor, label: str) -> Tensor:
        own, tokens, prompt = self.extractor, self._tokens(label, special=True), len(self.tokenizer.prefix_tokens)
        samples = functional.pad(clip, (0, own.n_samples - len(clip)))
        window = torch.hann_window(own.n_fft, device=clip.device)
        power = samples.stft(own.n_fft, own.hop_length, window=window, return_complex=True)[:, :-1].abs().square()
        logs = (torch.from_numpy(own.mel_filters).to(clip).T @ power.contiguous()).clamp_min(1e-10).log10()
        features = (logs.maximum(logs.max() - 8) + 4) / 4
        logits = self.model(features[None], decoder_input_ids=tokens[:, :-1], use_cache=False).logits
        return functional.cross_entropy(logits[0, prompt - 1 :], tokens[0, prompt:], reduction="sum")

    def transcribe(self, clip: Tensor) -> str:
        with quietly():
            return self.tokenizer.decode(self.model.generate(**self._inputs(clip))[0], skip_special_tokens=True)


def load_stock(name: str, device: torch.device) -> Stock:
    family = transformers.AutoConfig.from_pretrained(name).model_type
    kinds: dict[str, type[Stock]] = {"wav2vec2": StockWav2Vec2, "whisper": StockWhisper, "parakeet_ctc": StockParakeet}
    return kinds[family](name, device)
