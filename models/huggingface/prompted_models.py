"""What encoder-decoders and speech language models share, whose inputs come from their own processor."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE
from mishear.core.text import spoken, words_of
from mishear.core.transcript import Transcript
from mishear.models.alphabet import refuse_letters
from mishear.models.huggingface.prompts import Prompter
from mishear.models.huggingface.seq2seq_models import Reading, Seq2Seq, greedy_loss
from mishear.models.huggingface.style import Style
from mishear.models.recognizer import GreedyReading

_LONGEST_SECONDS = 120  # a clip is heard whole, so memory grows with it
_LONGEST_TAG = 8  # tokens
_USUAL_TOKENS_A_SECOND = 5  # a decoder with less room than this would cut ordinary speech short


class Written(NamedTuple):
    """The tokens of one decoding."""

    tag: list[int]  # what comes before the text, such as the name of its language
    text: list[int]  # without the token that ends it
    reached_cap: bool
    scores: Sequence[Tensor]  # of the text's steps, where they were asked for


class PromptedModel(Seq2Seq):
    """It hears one clip at a time, whole. The tokens that it can write decide its style until its transcripts do.

    The tag that it may write before a text is no part of a transcript, and the loss reads it as a part of the prompt.
    """

    prompt_name: ClassVar[str]  # of the input that holds the tokens so far
    _usual_tag: Sequence[int] = ()  # on the data, once it has heard some

    def __init__(self, model: Any, extractor: Any, tokenizer: Any, prompter: Prompter) -> None:
        super().__init__(model, extractor, tokenizer)
        self.prompter, self.language = prompter, prompter.default_language
        self.style = self._fullest_style = Style.of_vocabulary(tokenizer.get_vocab())
        self.writes_prose = self.style.is_punctuated
        # Some tokenizers name no end, and a language model has several.
        ends = self.generation.eos_token_id
        self._ends = [ends] if isinstance(ends, int) else list(ends or [tokenizer.eos_token_id])
        self.generation.eos_token_id = self._ends
        decoder = model.config.get_text_config(decoder=True)
        self._positions = getattr(decoder, "max_target_positions", None) or _positions_of(decoder)

    def in_language(self, language: str) -> Self:
        self.prompter.for_a_second(language)  # which refuses one that it does not know
        return super().in_language(language)

    def in_own_style(self, clips: Sequence[Tensor]) -> Self:
        outputs = (self._write(clip, num_beams=1) for clip in clips)
        if not (worded := [(text, own) for own in outputs if words_of(text := self._text_of(own.text))]):
            return self
        shown = Style.of([text for text, _ in worded]) if self.writes_prose else self._fullest_style
        # Tokenizers add and strip an opening space in their own ways, so only the first token tells.
        is_spaced = any(self._pieces(f" {text}")[0] == own.text[0] != self._pieces(text)[0] for text, own in worded)
        style = Style(*map(min, shown, self._fullest_style))._replace(opens_with_space=is_spaced)
        tags = [own.tag for _, own in worded]
        return self._sharing_weights(style=style, _usual_tag=max(tags, key=tags.count))

    def read_greedily(self, clip: Tensor) -> GreedyReading:
        written = self._write(clip, num_beams=1, output_scores=True)
        return GreedyReading(self._transcript(written), greedy_loss(written.scores) if written.scores else 0.0)

    def check_text(self, text: str, samples: int) -> None:
        self._check_length(samples)
        super().check_text(text, samples)

    def check_target(self, text: str) -> None:
        self._tokens(self.style.written(text, self.language), text)

    def encode(self, text: str, samples: int) -> list[list[int]]:
        if not self.writes_prose:
            styled = self.style.written(spoken(text, self.language), self.language)
        else:  # a transcript is already written as the model writes
            styled = text if isinstance(text, Transcript) else self.style.written(text, self.language)
        return [[*self._tokens(styled, text), self._ends[0]]]

    @abstractmethod
    def _last_logits(self, inputs: dict[str, Tensor], count: int) -> Tensor:
        """(count, vocabulary), for the last tokens of the input."""

    @abstractmethod
    def _sample_tag(self) -> list[int]:
        """A tag that it could write as it is now set, if any. All tags end in the same token."""

    def _inputs(self, clip: Tensor) -> dict[str, Tensor]:
        self._check_length(len(clip))
        return self.prompter(clip, self.language)

    def _write(self, clip: Tensor, **options: Any) -> Written:
        return self._generate(self._inputs(clip), max_new_tokens=self._most_tokens(len(clip), self.language), **options)

    def _generate(self, inputs: dict[str, Tensor], **options: Any) -> Written:
        output = self._run_generate(**inputs, return_dict_in_generate=True, **options)
        tokens = output.sequences[0, inputs[self.prompt_name].shape[1] :].tolist()
        own, closing = list(takewhile(lambda token: token not in self._ends, tokens)), self._sample_tag()[-1:]
        start = next((place for place, token in enumerate(own[:_LONGEST_TAG], 1) if token in closing), 0)
        return Written(own[:start], own[start:], own == tokens, (output.scores or ())[start:])

    def _transcribe(self, clip: Tensor) -> Transcript:
        return self._transcript(self._write(clip))

    def _transcript(self, written: Written) -> Transcript:
        return Transcript(self._text_of(written.text), written.reached_cap, self.language)

    def _read(self, clip: Tensor, text: str) -> Reading:
        (wanted,) = self.encode(text, len(clip))
        logits = self._logits(self._inputs(clip), wanted)
        tokens, ends = (torch.tensor(own, device=logits.device) for own in (wanted[:-1], self._ends))
        tokens = torch.cat([tokens.long(), ends[logits[-1, ends].argmax(dim=0, keepdim=True)]])  # any end will do
        return Reading(*self._scored(logits, tokens, torch.arange(len(tokens), device=tokens.device) == 0), wanted)

    def _logits(self, inputs: dict[str, Tensor], wanted: list[int]) -> Tensor:
        """The pass itself shows whether the usual tag is this clip's, which nearly always spares a decoding."""

        def forced(tokens: list[int]) -> Tensor:
            prompt = inputs[self.prompt_name]
            read = torch.cat([prompt, prompt.new_tensor([tokens[:-1]])], dim=1)
            return self._last_logits(inputs | {self.prompt_name: read}, len(tokens))

        tag = list((sample := self._sample_tag()) and (self._usual_tag or sample))
        logits = forced([*tag, *wanted])
        if tag and logits[: len(tag)].argmax(dim=-1).tolist() != tag:
            del logits  # and its graph
            tag = self._generate(inputs, num_beams=1, max_new_tokens=_LONGEST_TAG).tag
            logits = forced([*tag, *wanted])
        return logits[len(tag) :]

    def _tokens(self, styled: str, text: str) -> list[int]:
        """Without the punctuation that the vocabulary lacks."""
        tokens, unknown = self._pieces(self.style.opened(styled)), self.tokenizer.unk_token_id
        if unknown in tokens:
            refuse_letters({c for c in "".join(words_of(styled)) if unknown in self._pieces(c)}, text)
        return [token for token in tokens if token != unknown]

    def _check_length(self, samples: int) -> None:
        in_one_piece = getattr(self.front_end.extractor, "max_audio_clip_s", _LONGEST_SECONDS)
        longest = min(_LONGEST_SECONDS, in_one_piece, self._room // _USUAL_TOKENS_A_SECOND)
        if (seconds := samples / SAMPLE_RATE) > longest:
            raise InputError(f"this model takes up to {longest:g} s, not {seconds:.1f}; cut the audio")

    def _preprocessors(self) -> list[Any]:
        return [*super()._preprocessors(), self.prompter.processor]


def _positions_of(decoder: Any) -> int:
    """SpeechT5 has its own name for them, and a decoder with relative positions has no limit."""
    return getattr(decoder, "max_text_positions", None) or getattr(decoder, "max_position_embeddings", 2**16)
