"""Moonshine, Cohere, Canary, Speech2Text and the other encoder-decoders of `transformers`, apart from Whisper."""

from functools import cached_property
from itertools import takewhile
from typing import Self

import torch
from torch import Tensor

from mishear.core.errors import InputError
from mishear.models.huggingface.prompted_models import PromptedModel


class EncoderDecoder(PromptedModel):
    """The decoder starts from the processor's prompt, or without one from the generation config's."""

    prompt_name = "decoder_input_ids"

    def in_language(self, language: str) -> Self:
        if self._target_languages and language != "en":
            raise InputError(f"it cannot be set to the language {language}, only to en")
        return super().in_language(language)

    def _inputs(self, clip: Tensor) -> dict[str, Tensor]:
        return super()._inputs(clip) | {self.prompt_name: torch.tensor([self._prompt()], device=clip.device)}

    def _last_logits(self, inputs: dict[str, Tensor], count: int) -> Tensor:
        return self.model(**inputs, use_cache=False).logits[0, -count:]

    def _prompt(self) -> list[int]:
        """As in the library's decoding, the start token comes first, and is not added to a prompt that has it."""
        start = self.generation.decoder_start_token_id
        start = self.generation.bos_token_id if start is None else start
        forced = self._target_languages.get("eng", self.generation.forced_bos_token_id)
        prompt = self.prompter.for_a_second(self.language).get(self.prompt_name, [] if forced is None else [forced])
        return prompt if prompt[:1] == [start] else [start, *prompt]

    def _sample_tag(self) -> list[int]:
        return self._opening

    @cached_property
    def _opening(self) -> list[int]:
        """What its tokenizer puts before each text, and so, as with BART, the model may have learnt to write."""
        prompt, first = self._prompt(), self._pieces("a")[0]
        opening = takewhile(lambda token: token != first, self.tokenizer.encode("a"))
        return [token for token in opening if token not in prompt] if len(prompt) == 1 else []

    @property
    def _target_languages(self) -> dict[str, int]:
        """SeamlessM4T's, under codes of its own."""
        return getattr(self.generation, "text_decoder_lang_to_code_id", {})

    @cached_property
    def _room(self) -> int:
        return self._positions - len(self._prompt())
