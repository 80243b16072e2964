"""What all models share that write one token at a time: Whisper, other encoder-decoders and speech language models."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE, Signal, Waveforms
from mishear.core.transcript import Transcript
from mishear.models.huggingface.pretrained import Pretrained
from mishear.models.huggingface.quiet import quietly
from mishear.models.recognizer import Assessment
from mishear.scoring.text_rules import BASIC

# Fast English takes about 6 tokens a second. A script that the vocabulary spells byte by byte takes five times that.
_ENGLISH_TOKENS_A_SECOND, _OTHER_TOKENS_A_SECOND, _SPARE_TOKENS = 12, 40, 12


class Reading(NamedTuple):
    """What one pass under teacher forcing says of a text."""

    losses: Tensor  # one for each token
    predicted: Tensor  # what the model would write in its place
    wanted: list[int]


class Seq2Seq(Pretrained):
    """The loss is the text's cross-entropy under teacher forcing, with the prompt and the tokens that decoding has.

    Decoding follows the checkpoint's generation config, but never samples, and has a cap that follows the duration.
    """

    def __init__(self, model: Any, extractor: Any, tokenizer: Any) -> None:
        super().__init__(model, extractor, tokenizer)
        self.generation = copy.deepcopy(model.generation_config)

    def with_beam(self, width: int) -> Self:
        return self._generating_with(num_beams=width)

    def loss(self, audio: Signal, texts: Sequence[str]) -> Tensor:
        return torch.stack([own.losses.sum() for own in self._readings(audio, texts)])

    def assess(self, audio: Signal, texts: Sequence[str]) -> Assessment:
        readings = self._readings(audio, texts)
        promising = [self._may_write(own.predicted.tolist(), own.wanted) for own in readings]
        return Assessment(torch.stack([own.losses.sum() for own in readings]), promising)

    def tempered_loss(self, audio: Signal, texts: Sequence[str], temperature: float) -> Tensor:
        """A token that is already wrong gains little more, and not ending the text counts for several."""
        if temperature == 1:
            return super().tempered_loss(audio, texts, temperature)
        capped = [own.losses.log1p() for own in self._readings(audio, texts)]
        return torch.stack([own.sum() + (temperature - 1) * own[-1] for own in capped])

    def transcribe(self, audio: Signal) -> list[str]:
        assert isinstance(audio, Waveforms)
        return [self._transcribe(clip) for clip in audio.clips()]

    def check_text(self, text: str, samples: int) -> None:
        needed = max(map(len, self.encode(text, samples)))
        most = self._most_tokens(samples, self.language or ("en" if text.isascii() else None))
        if needed > most:
            raise InputError(f"{text!r} needs {needed} tokens and this audio allows {most}; use a shorter text")

    @abstractmethod
    def encode(self, text: str, samples: int) -> list[list[int]]:
        """For each window of the audio, the tokens that the model would write for `text` and the one that ends them."""

    def _generating_with(self, **settings: Any) -> Self:
        twin = self._sharing_weights(generation=copy.deepcopy(self.generation))
        vars(twin.generation).update(settings)
        return twin

    @abstractmethod
    def _transcribe(self, clip: Tensor) -> Transcript: ...

    @abstractmethod
    def _read(self, clip: Tensor, text: str) -> Reading: ...

    @property
    @abstractmethod
    def _room(self) -> int:
        """The most tokens that the decoder can write after its prompt."""

    def _run_generate(self, **inputs: Any) -> Any:
        with quietly():
            return self.model.generate(generation_config=copy.deepcopy(self.generation), do_sample=False, **inputs)

    def _pieces(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def _text_of(self, tokens: list[int]) -> str:
        return " ".join(self._decode(tokens).split())

    def _decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def _most_tokens(self, samples: int, language: str | None) -> int:
        rate = _ENGLISH_TOKENS_A_SECOND if language == "en" else _OTHER_TOKENS_A_SECOND
        return min(_SPARE_TOKENS + rate * samples // SAMPLE_RATE, self._room)

    def _readings(self, audio: Signal, texts: Sequence[str]) -> list[Reading]:
        assert isinstance(audio, Waveforms)
        return [self._read(clip, text) for clip, text in zip(audio.clips(), texts, strict=True)]

    def _scored(self, logits: Tensor, tokens: Tensor, is_first: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's loss, and what the model would write in its place."""
        is_suppressed = self._is_suppressed(logits, is_first).scatter_(1, tokens[:, None], False)  # for a finite loss
        logits = logits.float().masked_fill(is_suppressed, -torch.inf)
        return functional.cross_entropy(logits, tokens, reduction="none"), logits.argmax(dim=-1)

    def _is_suppressed(self, logits: Tensor, is_first: Tensor) -> Tensor:
        """Decoding never writes some tokens, so raising them harms nothing."""
        masks = torch.zeros(2, logits.shape[1], dtype=torch.bool)  # for a later token, and for the first
        anywhere, at_start = self.generation.suppress_tokens, self.generation.begin_suppress_tokens
        for rows, tokens in (masks, anywhere), (masks[1:], at_start):
            rows[:, [token for token in tokens or () if token < logits.shape[1]]] = True
        return masks.to(logits.device)[is_first.long()]

    def _may_write(self, predicted: list[int], wanted: list[int]) -> bool:
        """Decoding follows the text up to the first other word. That may still be the same words in other tokens."""
        for place, (token, right) in enumerate(zip(predicted, wanted, strict=True)):
            piece, right_piece = (BASIC(self._decode([own])).replace(" ", "") for own in (token, right))
            if piece not in ("", right_piece):
                rest = BASIC(self._decode(wanted[place:])).replace(" ", "")
                return rest.startswith(piece) or any(map(str.isdigit, piece + right_piece))
        return True


def greedy_loss(scores: Sequence[Tensor]) -> float:
    """Return minus the log-probability of the tokens that greedy decoding chose, from the scores of its steps."""
    return -float(torch.cat(list(scores)).log_softmax(dim=-1).amax(dim=-1).sum())
