"""Models with an encoder, and a decoder that writes one token at a time."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE, Signal, Waveforms, length_mask
from mishear.core.text import lower_case, spoken, words_of
from mishear.core.transcript import Transcript
from mishear.models.huggingface.pretrained import Pretrained
from mishear.models.huggingface.quiet import quietly
from mishear.models.recognizer import Assessment, GreedyReading
from mishear.scoring.text_rules import BASIC

_LONGEST_PROMPT = 4  # Whisper's tokens for the start, the language, the task and no timestamps
_PROMISING_AGREEMENT = 0.7  # below 1, since the same words can be written in other tokens
_WINDOWS_IN_MEMORY = 2  # whose activations are kept for the backward pass
# Fast English takes about 6 tokens a second. A script that the vocabulary spells byte by byte takes five times that.
_ENGLISH_TOKENS_A_SECOND, _OTHER_TOKENS_A_SECOND, _SPARE_TOKENS = 12, 40, 12


class Reading(NamedTuple):
    """What one pass under teacher forcing says of a text."""

    losses: Tensor  # one for each token
    predicted: Tensor  # what the model would write in its place
    wanted: list[int]


class EncoderDecoder(Pretrained):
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
        promising = [self._agreement(own.predicted.tolist(), own.wanted) >= _PROMISING_AGREEMENT for own in readings]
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

    def read_greedily(self, clip: Tensor) -> GreedyReading:
        (heard,), output = self._generate([clip], num_beams=1, output_scores=True)
        return GreedyReading(heard, -float(torch.cat(output.scores).log_softmax(dim=-1).amax(dim=-1).sum()))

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

    def _transcribe(self, clip: Tensor) -> Transcript:
        return self._generate([clip])[0][0]

    def _generate(self, clips: Sequence[Tensor], **options: Any) -> tuple[list[Transcript], Any]:
        """For clips of one window, whose features have the same shape."""
        encoded = self.model.get_encoder()(torch.stack([self.front_end(clip) for clip in clips]))
        prompts = self._prompts(encoded, windows=1)
        languages = list(map(self._language_of, prompts.tolist()))
        caps = list(map(self._most_tokens, map(len, clips), languages))
        output = self._run_generate(
            encoder_outputs=encoded, max_new_tokens=max(caps), return_dict_in_generate=True, **options
        )
        return list(map(self._transcript, output.sequences[:, prompts.shape[1] :].tolist(), caps, languages)), output

    def _transcript(self, written: list[int], cap: int, language: str | None) -> Transcript:
        reached_cap = len(written) >= cap and self.tokenizer.eos_token_id not in written[:cap]
        return Transcript(self._text_of(written[:cap]), reached_cap, language)

    def _run_generate(self, **inputs: Any) -> Any:
        with quietly():
            return self.model.generate(generation_config=copy.deepcopy(self.generation), do_sample=False, **inputs)

    def _text_of(self, tokens: list[int]) -> str:
        return " ".join(self._decode(tokens).split())

    def _decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def _most_tokens(self, samples: int, language: str | None) -> int:
        rate = _ENGLISH_TOKENS_A_SECOND if language == "en" else _OTHER_TOKENS_A_SECOND
        room = self.model.config.max_target_positions - _LONGEST_PROMPT
        return min(_SPARE_TOKENS + rate * samples // SAMPLE_RATE, room)

    def _readings(self, audio: Signal, texts: Sequence[str]) -> list[Reading]:
        assert isinstance(audio, Waveforms)
        return [self._read(clip, text) for clip, text in zip(audio.clips(), texts, strict=True)]

    def _read(self, clip: Tensor, text: str) -> Reading:
        windows, wanted = self._windows(clip), self.encode(text, len(clip))
        prompts: list[Tensor] = []

        def read_window(features: Tensor, own: list[int]) -> Reading:
            encoded = self.model.get_encoder()(features[None])
            prompts[:] = prompts or [self._prompts(encoded, len(windows))]  # the first window sets the language
            return self._forced(encoded, prompts[0], [own])[0]

        # A long recording is recomputed a window at a time in the backward pass, so that its memory stays flat.
        is_long = len(windows) > _WINDOWS_IN_MEMORY
        read = partial(checkpoint, read_window, use_reentrant=False) if is_long else read_window
        losses, predicted, _ = zip(*map(read, windows, wanted), strict=True)
        return Reading(torch.cat(losses), torch.cat(predicted), list(chain(*wanted)))

    def _forced(self, encoded: Any, prompts: Tensor, wanted: Sequence[list[int]]) -> list[Reading]:
        """Read each row's tokens after its prompt. No token sees a later one, so padding changes nothing."""
        counts, device = list(map(len, wanted)), prompts.device
        padded = pad_sequence(list(map(torch.tensor, wanted)), batch_first=True).to(device)
        rows, places = length_mask(torch.tensor(counts), max(counts)).nonzero().to(device).T
        tokens, inputs = padded[rows, places], torch.cat([prompts, padded[:, :-1]], dim=1)
        # The output layer is most of a decoder's work, so only the places that are scored go through it.
        scored = rows, places + prompts.shape[1] - 1
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, hidden: hidden[0][scored]):
            logits = self.model(encoder_outputs=encoded, decoder_input_ids=inputs, use_cache=False).logits
        logits = self._without_suppressed(logits.float(), tokens, places == 0)
        losses, predicted = functional.cross_entropy(logits, tokens, reduction="none"), logits.argmax(dim=-1)
        return list(map(Reading, losses.split(counts), predicted.split(counts), wanted))

    def _without_suppressed(self, logits: Tensor, wanted: Tensor, is_first: Tensor) -> Tensor:
        """Decoding never writes some tokens, so raising them harms nothing. A wanted one keeps its finite loss."""
        masks = torch.zeros(2, logits.shape[1], dtype=torch.bool)  # for a later token, and for the first
        anywhere, at_start = self.generation.suppress_tokens, self.generation.begin_suppress_tokens
        for rows, tokens in (masks, anywhere), (masks[1:], at_start):
            rows[:, [token for token in tokens or () if token < logits.shape[1]]] = True
        is_suppressed = masks.to(logits.device)[is_first.long()].scatter_(1, wanted[:, None], False)
        return logits.masked_fill(is_suppressed, -torch.inf)

    def _windows(self, clip: Tensor) -> list[Tensor]:
        return [self.front_end(clip)]

    def _agreement(self, predicted: list[int], wanted: list[int]) -> float:
        """The share of tokens that are right, or differ in case or punctuation alone."""
        ours, theirs = (
            [BASIC(self.tokenizer.decode([token], clean_up_tokenization_spaces=False)) for token in row]
            for row in (predicted, wanted)
        )
        return sum(piece in ("", right) for piece, right in zip(ours, theirs, strict=True)) / len(wanted)

    def _prompts(self, encoded: Any, windows: int) -> Tensor:
        return torch.full((len(encoded[0]), 1), self.model.config.decoder_start_token_id, device=encoded[0].device)

    def _language_of(self, prompt: list[int]) -> str | None:
        return self.language


class Speech2Text(EncoderDecoder):
    """Fairseq's Speech2Text, which writes in lower case and without punctuation."""

    def encode(self, text: str, samples: int) -> list[list[int]]:
        return [self._tokens(spoken(text, self.language))]

    def check_target(self, text: str) -> None:
        self._tokens(text)

    def _tokens(self, text: str) -> list[int]:
        words = lower_case(" ".join(words_of(text)), self.language)
        if unknown := sorted(c for c in set(words) if self.tokenizer.unk_token_id in self.tokenizer.encode(c)):
            raise InputError(f"the model cannot spell {', '.join(map(repr, unknown))} in {text!r}; write it in letters")
        return self.tokenizer.encode(words)
