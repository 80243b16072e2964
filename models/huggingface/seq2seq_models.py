"""Models with an encoder, and a decoder that writes one token at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from mishear.core.errors import InputError
from mishear.core.signals import Signal, Waveforms
from mishear.core.text import normalize
from mishear.models.huggingface.features import FrontEnd
from mishear.models.recognizer import Assessment, Confusion, Recognizer

_LONGEST_PROMPT = 4
_PROMISING_AGREEMENT = 0.7  # below 1, since the same words can be written in other tokens
_WINDOWS_IN_MEMORY = 2


class _Reading(NamedTuple):
    losses: Tensor  # one for each token
    predicted: list[int]
    wanted: list[int]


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
        readings = self._readings(audio, texts)
        promising = [self._agreement(own.predicted, own.wanted) >= _PROMISING_AGREEMENT for own in readings]
        return Assessment(torch.stack([own.losses.sum() for own in readings]), promising)

    def confusion(self, audio: Signal, texts: Sequence[str], temperature: float) -> Confusion:
        """A token that is already wrong gains little more, and not ending the text counts for several."""
        if temperature == 1:
            return super().confusion(audio, texts, temperature)
        capped = [own.losses.log1p() for own in self._readings(audio, texts)]
        return Confusion(torch.stack([own.sum() + (temperature - 1) * own[-1] for own in capped]), None)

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
        needed = max(map(len, self.encode(text, samples)))
        most = self.model.config.max_target_positions - _LONGEST_PROMPT
        if needed > most:
            raise InputError(f"{text!r} needs {needed} tokens and the model writes {most}; use a shorter text")

    @abstractmethod
    def encode(self, text: str, samples: int) -> list[list[int]]:
        """For each window of the audio, the tokens that the model would write for `text` and the one that ends them."""

    def _readings(self, audio: Signal, texts: Sequence[str]) -> list[_Reading]:
        assert isinstance(audio, Waveforms)
        return [self._read(clip, text) for clip, text in zip(audio.clips(), texts, strict=True)]

    def _read(self, clip: Tensor, text: str) -> _Reading:
        windows, wanted = self._windows(clip), self.encode(text, len(clip))
        prompt: list[int] = []

        def read_window(features: Tensor, own: list[int]) -> tuple[Tensor, Tensor]:
            encoded = self.model.get_encoder()(features[None])
            prompt[:] = prompt or self._prompt(encoded, len(windows))  # the first window sets the language
            tokens = torch.tensor(prompt + own, device=clip.device)
            logits = self.model(encoder_outputs=encoded, decoder_input_ids=tokens[None, :-1], use_cache=False).logits
            logits = logits[0, -len(own) :].float()
            return functional.cross_entropy(logits, tokens[-len(own) :], reduction="none"), logits.argmax(dim=-1)

        # A long recording is recomputed a window at a time in the backward pass, so that its memory stays flat.
        read = (
            read_window if len(windows) <= _WINDOWS_IN_MEMORY else partial(checkpoint, read_window, use_reentrant=False)
        )
        losses, predicted = zip(*map(read, windows, wanted), strict=True)
        return _Reading(torch.cat(losses), torch.cat(predicted).tolist(), list(chain(*wanted)))

    def _windows(self, clip: Tensor) -> list[Tensor]:
        return [self.front_end(clip)]

    def _agreement(self, predicted: list[int], wanted: list[int]) -> float:
        """The share of tokens that are right, or differ in case or punctuation alone."""
        ours, theirs = ([normalize(self.tokenizer.decode([token])) for token in row] for row in (predicted, wanted))
        return sum(piece in ("", right) for piece, right in zip(ours, theirs, strict=True)) / len(wanted)

    def _prompt(self, encoded: Any, windows: int) -> list[int]:
        return [self.model.config.decoder_start_token_id]

    def _decoding_options(self, samples: int) -> dict[str, Any]:
        return {}


class Speech2Text(EncoderDecoder):
    def encode(self, text: str, samples: int) -> list[list[int]]:
        words = normalize(text).lower()
        if unknown := sorted(c for c in set(words) if self.tokenizer.unk_token_id in self.tokenizer.encode(c)):
            raise InputError(f"the model cannot spell {', '.join(map(repr, unknown))} in {text!r}; write it in letters")
        return [self.tokenizer.encode(words)]
