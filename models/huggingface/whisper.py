"""Whisper, on recordings of any length."""

import re
from itertools import pairwise
from typing import Any

from torch import Tensor
from torch.nn import functional

from mishear.core.signals import SAMPLE_RATE
from mishear.models.huggingface.seq2seq_models import EncoderDecoder

_TIMESTAMP_SAMPLES = SAMPLE_RATE // 50


class Whisper(EncoderDecoder):
    """Past one window it decodes with timestamps. The loss then deals the words out to the windows by their length."""

    writes_prose = True

    def encode(self, text: str, samples: int) -> list[list[int]]:
        words, end = _as_a_sentence(text).split(), self.tokenizer.eos_token_id
        if samples <= self._window:
            # Its decoding forbids a text to end at once, so the nearest to silence is a lone full stop.
            return [[*self._tokens(words or ["."]), end]]
        zero_time, windows = self.model.generation_config.no_timestamps_token_id + 1, []
        for start, stop in pairwise([*range(0, samples, self._window), samples]):
            own = self._tokens(words[round(len(words) * start / samples) : round(len(words) * stop / samples)])
            # A single closing timestamp moves the window on by its whole length.
            closing = [zero_time + max(1, (stop - start) // _TIMESTAMP_SAMPLES)] if own else []
            windows.append([zero_time, *own, *closing, end])
        return windows

    def _windows(self, clip: Tensor) -> list[Tensor]:
        frames = self.front_end.extractor.nb_max_frames
        # As in the library's decoding, it is the features that are padded.
        count = -(-len(clip) // self._window)
        features = self.front_end(clip)
        return list(functional.pad(features, (0, count * frames - features.shape[1])).split(frames, dim=1))

    def _prompt(self, encoded: Any, windows: int) -> list[int]:
        settings, prompt = self.model.generation_config, super()._prompt(encoded, windows)
        if getattr(settings, "is_multilingual", False):
            prompt += [int(self.model.detect_language(encoder_outputs=encoded)), settings.task_to_id["transcribe"]]
        return prompt if windows > 1 else [*prompt, settings.no_timestamps_token_id]

    def _decoding_options(self, samples: int) -> dict[str, Any]:
        return {"return_timestamps": True} if samples > self._window else {}  # by these it moves its window

    @property
    def _window(self) -> int:
        return self.front_end.extractor.chunk_length * SAMPLE_RATE

    def _tokens(self, words: list[str]) -> list[int]:
        text = "".join(f" {word}" for word in words)
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)


def _as_a_sentence(text: str) -> str:
    """Whisper writes prose. The loss of a transcript in capitals would measure its style, not its words."""
    text = " ".join(text.split())
    if text.isupper() or text.islower():
        text = re.sub(r"\bi\b", "I", text.capitalize())
    return f"{text}." if text[-1:].isalnum() else text
