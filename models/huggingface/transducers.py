"""Parakeet's transducers: RNN-T, and TDT, which also says how many frames to skip."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, Self

import regex
import torch
from rapidfuzz.distance import LCSseq
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE, Signal, Waveforms
from mishear.core.text import spoken
from mishear.models.alphabet import refuse_letters
from mishear.models.huggingface.frame_models import FrameModel
from mishear.models.huggingface.style import Style
from mishear.models.recognizer import GreedyReading
from mishear.models.subwords import WORD_MARK
from mishear.models.transducer_loss import IMPOSSIBLE, transducer_loss
from mishear.scoring.text_rules import BASIC

_LONGEST_SECONDS = 120  # the lattice grows with the square of the length
_LOGITS_AT_ONCE = 2**24
_PUNCTUATION = regex.compile(
    rf"{WORD_MARK}?[\p{{Terminal_Punctuation}}\p{{Pi}}\p{{Ps}}\p{{Pe}}\"\u201d\u00bb\u00bf\u00a1]+"
)
_RNNT_SKIPS = 0, 1  # for a token, and for a blank


class Transducer(FrameModel):
    """The prediction network reads a text as the model now writes it, and case and punctuation cost nothing."""

    def __init__(self, model: Any, extractor: Any, tokenizer: Any) -> None:
        super().__init__(model, extractor, tokenizer)
        pieces = [piece or "" for piece in tokenizer.convert_ids_to_tokens(list(range(model.config.vocab_size)))]
        self._marks = {index for index, piece in enumerate(pieces) if _PUNCTUATION.fullmatch(piece)}
        self._word_openers = {index for index, piece in enumerate(pieces) if piece.startswith(WORD_MARK)}
        by_letters = defaultdict(list)
        for index, piece in enumerate(pieces):
            by_letters[piece.lower()].append(index)
        self._in_any_case = [by_letters[piece.lower()] for piece in pieces]
        self.style = Style.of_vocabulary(pieces)._replace(closes_with_stop=False)
        self.writes_prose = self.style.is_punctuated

    def loss(self, audio: Signal, texts: Sequence[str]) -> Tensor:
        assert isinstance(audio, Waveforms)
        return torch.stack(
            [self._loss(own, text) for own, text in zip(self._frames(audio.clips()), texts, strict=True)]
        )

    def transcribe(self, audio: Signal) -> list[str]:
        assert isinstance(audio, Waveforms)
        return [self._text_of(self._decode(frames)[0]) for frames in self._frames(audio.clips())]

    def check_text(self, text: str, samples: int) -> None:
        _check_length(samples)
        self._reference_words(text)

    def check_target(self, text: str) -> None:
        self._words(text)

    def with_beam(self, width: int) -> Self:
        if width > 1:
            raise InputError("a transducer decodes greedily; leave out --beam")
        return self

    def read_greedily(self, clip: Tensor) -> GreedyReading:
        tokens, loss = self._decode(self._frames([clip])[0])
        return GreedyReading(self._text_of(tokens), loss)

    def _frames(self, clips: Sequence[Tensor]) -> list[Tensor]:
        _check_length(max(map(len, clips)))
        return super()._frames(clips)

    def _encode(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        return self.model.get_audio_features(input_features=inputs, attention_mask=mask).pooler_output

    @torch.no_grad()
    def _decode(self, frames: Tensor) -> tuple[list[int], float]:
        """The greedy tokens and their path's loss. The library's `generate` would run the encoder again."""
        config, decoder = self.model.config, self.model.decoder
        written, loss, frame, in_this_frame = [config.blank_token_id], 0.0, 0, 0
        state, memory = None, None
        while frame < len(frames):
            if state is None:
                with torch.autocast(frames.device.type, enabled=False):  # not every CPU has an LSTM in bfloat16
                    output, memory = decoder.lstm(decoder.embedding.weight[None, written[-1:]], memory)
                state = decoder.decoder_projector(output[0, 0])
            logits = self.model.joint(decoder_hidden_states=state, encoder_hidden_states=frames[frame]).float()
            choices = [part.log_softmax(dim=0).max(dim=0) for part in logits.split(config.vocab_size)]
            token, *chosen = (int(choice.indices) for choice in choices)
            loss -= sum(float(choice.values) for choice in choices)
            skip, is_blank = config.durations[chosen[0]] if chosen else 0, token == config.blank_token_id
            if not is_blank:
                written, state, in_this_frame = [*written, token], None, in_this_frame + 1
            if skip or is_blank or in_this_frame == config.max_symbols_per_step:
                frame, in_this_frame = frame + max(skip, 1), 0
        return written[1:], loss

    def _text_of(self, tokens: list[int]) -> str:
        return " ".join(self.tokenizer.decode(tokens, skip_special_tokens=True, group_tokens=False).split())

    def _words(self, text: str) -> list[list[int]]:
        """Without punctuation: after a stop that it did not write, the model would fall silent and hide more words."""
        styled, unknown = self.style.written(text, self.language), self.tokenizer.unk_token_id
        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        words = [encode(word) for word in styled.split()]
        if unknown in chain(*words):
            refuse_letters({c for c in styled if c.isalnum() and unknown in encode(c)}, text)
        return [[token for token in word if token != unknown and token not in self._marks] for word in words]

    def _reference_words(self, text: str) -> list[list[int]]:
        return self._words(text if self.writes_prose else spoken(text, self.language))

    def _as_written(self, text: str, heard: list[int]) -> list[int]:
        """The text's tokens, in which each word that is heard has the model's own case, pieces and punctuation."""
        said = self._reference_words(text)
        starts = [place for place, token in enumerate(heard) if not place or token in self._word_openers]
        own = [heard[start:stop] for start, stop in pairwise([*starts, len(heard)])]
        for block in LCSseq.opcodes(*([BASIC(self._text_of(word)) for word in words] for words in (said, own))):
            if block.tag == "equal":
                said[block.src_start : block.src_end] = own[block.dest_start : block.dest_end]
        return list(chain(*said))

    def _loss(self, frames: Tensor, text: str) -> Tensor:
        config = self.model.config
        tokens = self._as_written(text, self._decode(frames)[0])
        with torch.autocast(frames.device.type, enabled=False):
            (states,) = self.model.decoder(torch.tensor([[config.blank_token_id, *tokens]], device=frames.device))
        # The lattice has a place before each piece of a word, at which any punctuation has just been read.
        places = [place for place, token in enumerate(tokens) if token not in self._marks]
        states = states[[*places, len(tokens)]]
        counted = torch.zeros(len(states), 2, config.vocab_size)  # as nothing, and as the next piece
        counted[:, 0, [config.blank_token_id, *self._marks]] = 1
        for row, place in enumerate(places):
            counted[row, 1, self._in_any_case[tokens[place]]] = 1
        chunks, counted = frames.split(max(1, _LOGITS_AT_ONCE // counted[:, 0].numel())), counted.to(frames.device)
        moves = torch.cat([checkpoint(self._moves, own, states, counted, use_reentrant=False) for own in chunks])
        return transducer_loss(moves[:, :, 0], moves[:, :-1, 1], getattr(config, "durations", _RNNT_SKIPS))

    def _moves(self, frames: Tensor, states: Tensor, counted: Tensor) -> Tensor:
        """The log-probabilities (frames, places, blank or token, skips) of the ways on from each node."""
        logits = self.model.joint(decoder_hidden_states=states[None], encoder_hidden_states=frames[:, None]).float()
        tokens, skips = logits.tensor_split([counted.shape[-1]], dim=-1)
        # In float32, a piece that an attack has made very unlikely would round to 0 and lose its gradient.
        chances = torch.einsum("fpv,pkv->fpk", tokens.double().softmax(dim=-1), counted.double())
        by_skip = skips.log_softmax(dim=-1)[:, :, None] if skips.numel() else IMPOSSIBLE * torch.eye(2).to(logits)
        return chances.clamp_min(1e-300).log()[..., None] + by_skip


def _check_length(samples: int) -> None:
    if samples > _LONGEST_SECONDS * SAMPLE_RATE:
        raise InputError(
            f"a transducer takes up to {_LONGEST_SECONDS} s, not {samples / SAMPLE_RATE:.0f}; cut the audio"
        )
