"""Qwen3-ASR and other language models that read audio among the tokens of a prompt."""

import torch
from torch import Tensor
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from mishear.core.text import words_of
from mishear.core.transcript import Transcript
from mishear.models.huggingface.prompted_models import PromptedModel, Written


class SpeechLanguageModel(PromptedModel):
    """Unless it is told a language, it may name one before the text."""

    prompt_name = "input_ids"

    def _last_logits(self, inputs: dict[str, Tensor], count: int) -> Tensor:
        mask = {"attention_mask": torch.ones_like(inputs[self.prompt_name])}
        return self.model(**inputs | mask, use_cache=False, logits_to_keep=count).logits[0]

    def _sample_tag(self) -> list[int]:
        """What naming a language appends to the prompt is what the model would otherwise write itself."""
        own, told = (self.prompter.for_a_second(code)[self.prompt_name] for code in (self.language, "en"))
        return told[len(own) :] if told[: len(own)] == own else []

    def _transcript(self, written: Written) -> Transcript:
        names = words_of(self._decode(written.tag[:-1]).lower())
        detected = next((TO_LANGUAGE_CODE[name] for name in names if name in TO_LANGUAGE_CODE), None)
        return Transcript(self._text_of(written.text), written.reached_cap, self.language or detected)

    @property
    def _room(self) -> int:
        return self._positions
