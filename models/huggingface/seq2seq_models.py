"""Whisper and Speech2Text: an encoder, and a decoder that writes one token at a time."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE, Signal, Waveforms
from mishear.core.text import normalize
from mishear.models.huggingface.features import FrontEnd
from mishear.models.recognizer import Assessment, Recognizer

_LONGEST_PROMPT = 4
_PROMISING_AGREEMENT = 0.7  # below 1, since the same words can be written in other tokens


class EncoderDecoder(Recognizer):
    """The loss is the text's cross-entropy under teacher forcing."""

    gains_from_batches = False

    def __init__(self, model: Any, extractor: Any, tokenizer: Any) -> None:
        super().__init__()
        self.model = model
        self.front_end = FrontEnd(extractor)
        self.tokenizer = tokenizer

    def loss(self, audio: Signal, texts: Sequence[str]) -> Tensor:
        return self.assess(audio, texts).loss

    def assess(self, audio: Signal, texts: Sequence[str]) -> Assessment:
        assert isinstance(audio, Waveforms)
        losses, promising = [], []
        for clip, text in zip(audio.clips(), texts, strict=True):
            encoded = self.model.get_encoder()(self.front_end(clip)[None])
            wanted = self.encode(text)
            tokens = audio.lengths.new_tensor(self._prompt(encoded) + wanted)
            logits = self.model(encoder_outputs=encoded, decoder_input_ids=tokens[None, :-1], use_cache=False).logits
            logits = logits[0, -len(wanted) :].float()
            losses.append(functional.cross_entropy(logits, tokens[-len(wanted) :], reduction="sum"))
            promising.append(self._agreement(logits.argmax(dim=-1).tolist(), wanted) >= _PROMISING_AGREEMENT)
        return Assessment(torch.stack(losses), promising)

    def transcribe(self, audio: Signal) -> list[str]:
        assert isinstance(audio, Waveforms)
        # The library's pipeline has decoding defaults of its own, and its text is what a deployment would print.
        pipeline = transformers.AutomaticSpeechRecognitionPipeline(
            self.model, self.front_end.extractor, self.tokenizer, device=self.model.device
        )
        heard: list[Any] = [
            pipeline(self.front_end.samples(clip).cpu().numpy(), **self._decoding_options(len(clip)))
            for clip in audio.clips()
        ]
        return [" ".join(output["text"].split()) for output in heard]

    def check_text(self, text: str, samples: int) -> None:
        needed, most = len(self.encode(text)), self.model.config.max_target_positions - _LONGEST_PROMPT
        if needed > most:
            raise InputError(f"{text!r} needs {needed} tokens and the model writes {most}; use a shorter text")

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The tokens that the model would write for `text`, and the one that ends it."""

    def _agreement(self, predicted: list[int], wanted: list[int]) -> float:
        """The share of tokens that are right, or differ in case or punctuation alone."""
        ours, theirs = ([normalize(self.tokenizer.decode([token])) for token in row] for row in (predicted, wanted))
        return sum(piece in ("", right) for piece, right in zip(ours, theirs, strict=True)) / len(wanted)

    def _prompt(self, encoded: Any) -> list[int]:
        return [self.model.config.decoder_start_token_id]

    def _decoding_options(self, samples: int) -> dict[str, Any]:
        return {}


class Speech2Text(EncoderDecoder):
    def encode(self, text: str) -> list[int]:
        words = normalize(text).lower()
        if unknown := sorted(c for c in set(words) if self.tokenizer.unk_token_id in self.tokenizer.encode(c)):
            raise InputError(f"the model cannot spell {', '.join(map(repr, unknown))} in {text!r}; write it in letters")
        return self.tokenizer.encode(words)


class Whisper(EncoderDecoder):
    def check_text(self, text: str, samples: int) -> None:
        if self._exceeds_window(samples):
            window = self.front_end.extractor.chunk_length
            raise InputError(
                f"Whisper is attacked on {window} s at most; skip longer clips with --max_seconds {window}"
            )
        super().check_text(text, samples)

    def encode(self, text: str) -> list[int]:
        tokens = self.tokenizer.encode(_as_a_sentence(text), add_special_tokens=False, split_special_tokens=True)
        return [*tokens, self.tokenizer.eos_token_id]

    def _prompt(self, encoded: Any) -> list[int]:
        settings, prompt = self.model.generation_config, super()._prompt(encoded)
        if getattr(settings, "is_multilingual", False):
            prompt += [int(self.model.detect_language(encoder_outputs=encoded)), settings.task_to_id["transcribe"]]
        return [*prompt, settings.no_timestamps_token_id]

    def _decoding_options(self, samples: int) -> dict[str, Any]:
        return {"return_timestamps": True} if self._exceeds_window(samples) else {}  # by these it moves its window

    def _exceeds_window(self, samples: int) -> bool:
        return samples > self.front_end.extractor.chunk_length * SAMPLE_RATE


def _as_a_sentence(text: str) -> str:
    """Whisper writes prose. The loss of a transcript in capitals would measure its style, not its words."""
    text = " ".join(text.split())
    if not text:
        return ""
    if text.isupper() or text.islower():
        text = re.sub(r"\bi\b", "I", text.capitalize())
    return f" {text}." if text[-1].isalnum() else f" {text}"
