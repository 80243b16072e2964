"""Whisper, on recordings of any length."""

import copy
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Self

import regex
import torch
from torch import Tensor
from torch.nn import functional
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE, Signal, Waveforms, select_rows, zero_padding
from mishear.core.text import words_of
from mishear.core.transcript import Transcript
from mishear.models.huggingface.held_padding import HeldPadding
from mishear.models.huggingface.quiet import quietly
from mishear.models.huggingface.seq2seq_models import EncoderDecoder, Reading
from mishear.models.huggingface.style import Style
from mishear.scoring.text_rules import UNSPACED_SCRIPTS

_TIMESTAMP_SAMPLES = SAMPLE_RATE // 50  # timestamp tokens lie 20 ms apart
_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}] ?|[^ {UNSPACED_SCRIPTS}]+ ?")  # with the space after it


class Whisper(EncoderDecoder):
    """Past one window it decodes with timestamps. The loss then deals the words out to the windows by their length."""

    writes_prose = True
    gains_from_batches = True
    cpu_batch_seconds = 6.0
    _held: HeldPadding | None = None  # in the recogniser of one attack

    def __init__(self, model: Any, extractor: Any, tokenizer: Any) -> None:
        super().__init__(model, extractor, tokenizer)
        self.style = Style()
        self.generation.return_timestamps = False
        self._codes = {token: name.strip("<|>") for name, token in getattr(self.generation, "lang_to_id", {}).items()}
        self.language = self._own_language()

    def in_language(self, language: str) -> Self:
        if language == self.language:
            return self
        if language not in self._codes.values():
            known = ", ".join(sorted(self._codes.values())) or self.language
            raise InputError(f"it cannot be set to the language {language}" + (f", only to {known}" if known else ""))
        return self._generating_with(language=language, task="transcribe")._sharing_weights(language=language)

    def in_own_style(self, clips: Sequence[Tensor]) -> Self:
        outputs = (self._generate([clip], num_beams=1)[1] for clip in clips)
        texts = [self._decode(output.sequences[0].tolist()) for output in outputs]
        worded = list(filter(words_of, texts))
        return self._sharing_weights(style=Style.of(worded) if worded else self.style)

    def for_one_attack(self) -> Self:
        return self._sharing_weights(_held=HeldPadding(self.model, self.front_end, partial(self._prompts, windows=1)))

    def transcribe(self, audio: Signal) -> list[str]:
        assert isinstance(audio, Waveforms)
        # In a beam search, the cap of a longer clip would change which text wins.
        if audio.lengths.max() > self._window or (self.generation.num_beams or 1) > 1:
            return super().transcribe(audio)
        return list(self._generate(audio.clips())[0])

    def encode(self, text: str, samples: int) -> list[list[int]]:
        end = self.tokenizer.eos_token_id
        if not isinstance(text, Transcript):  # which is written as the model writes
            text = self.style.written(text, self.language)
        if samples <= self._window:
            # Its decoding forbids a text to end at once, so the nearest to silence is a lone full stop.
            return [[*self._tokens(text or "."), end]]
        words, zero_time, windows = _WORD.findall(text), self.generation.no_timestamps_token_id + 1, []
        for start, stop in pairwise([*range(0, samples, self._window), samples]):
            own = self._tokens("".join(words[round(len(words) * start / samples) : round(len(words) * stop / samples)]))
            # A single closing timestamp moves the window on by its whole length.
            closing = [zero_time + max(1, (stop - start) // _TIMESTAMP_SAMPLES)] if own else []
            windows.append([zero_time, *own, *closing, end])
        return windows

    def _readings(self, audio: Signal, texts: Sequence[str]) -> list[Reading]:
        assert isinstance(audio, Waveforms)
        lengths = audio.lengths.tolist()
        if len(short := [row for row, length in enumerate(lengths) if length <= self._window]) == len(lengths):
            return self._read_together(audio, texts)
        together = self._read_together(select_rows(audio, short), [texts[row] for row in short]) if short else []
        found, clips = dict(zip(short, together, strict=True)), audio.clips()
        return [found.get(row) or self._read(clips[row], text) for row, text in enumerate(texts)]

    def _read_together(self, audio: Signal, texts: Sequence[str]) -> list[Reading]:
        """For clips of one window."""
        samples = zero_padding(*audio)[:, : int(audio.lengths.max())]
        wanted = [self.encode(text, self._window)[0] for text in texts]
        if self._held is None or not samples.requires_grad:
            encoded = self.model.get_encoder()(self.front_end(samples))
            return self._forced(encoded, self._prompts(encoded, windows=1), wanted)
        with self._held.encoded(Waveforms(samples, audio.lengths)) as (encoded, prompts):
            return self._forced(encoded, prompts, wanted)

    def _transcribe(self, clip: Tensor) -> Transcript:
        if len(clip) <= self._window:
            return super()._transcribe(clip)
        features = self.front_end(clip)[None]
        first_window = self.model.get_encoder()(features[..., : self.front_end.extractor.nb_max_frames])
        language = self._language_of(self._prompts(first_window, windows=2)[0].tolist())
        tokens = self._run_generate(
            input_features=features,
            attention_mask=torch.ones_like(features[:, 0], dtype=torch.long),
            return_timestamps=True,  # by these it moves its window
            max_new_tokens=self._most_tokens(self._window, language),
        )
        return Transcript(self._text_of(tokens[0].tolist()), language=language)

    def _generate(self, clips: Sequence[Tensor], **options: Any) -> tuple[list[Transcript], Any]:
        # A stray timestamp would otherwise make the library decode the window again from there.
        return super()._generate(clips, force_unique_generate_call=True, **options)

    def _windows(self, clip: Tensor) -> list[Tensor]:
        frames = self.front_end.extractor.nb_max_frames
        # As in the library's decoding, it is the features that are padded.
        windows = -(-len(clip) // self._window)
        features = self.front_end(clip)
        return list(functional.pad(features, (0, windows * frames - features.shape[1])).split(frames, dim=1))

    def _prompts(self, encoded: Any, windows: int) -> Tensor:
        """From the very function that `generate` asks, so that the loss has the language and the task of decoding."""
        settings = copy.copy(self.generation)
        settings.return_timestamps = windows > 1
        with quietly():
            inputs = {"encoder_outputs": encoded}
            return self.model._retrieve_init_tokens(None, len(encoded[0]), settings, self.model.config, 0, inputs)

    def _language_of(self, prompt: list[int]) -> str | None:
        return self.language or next((self._codes[token] for token in prompt if token in self._codes), None)

    def _own_language(self) -> str | None:
        """That of the text which the checkpoint is set to write. None if it detects one for each clip."""
        name, task, forced = (getattr(self.generation, key, None) for key in ("language", "task", "forced_decoder_ids"))
        forced = forced or getattr(self.model.config, "forced_decoder_ids", None)
        tokens = [token for _, token in forced or ()] if name is None and task is None else []
        translates = task == "translate" or getattr(self.generation, "task_to_id", {}).get("translate", -1) in tokens
        if translates or not getattr(self.generation, "is_multilingual", True):
            return "en"
        if name is not None:
            return TO_LANGUAGE_CODE.get(name.lower(), name.lower().strip("<|>"))
        return next((self._codes[token] for token in tokens if token in self._codes), None)

    @property
    def _window(self) -> int:
        return self.front_end.extractor.chunk_length * SAMPLE_RATE

    def _tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(
            self.style.opened(text.strip()), add_special_tokens=False, split_special_tokens=True
        )
