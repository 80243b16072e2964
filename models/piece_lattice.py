"""The chance that a CTC model writes a word, in whichever pieces and frames.

A word that is cut differently, or comes a frame later, is no error, so an attack must gain nothing by that.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mishear.core.signals import zero_padding
from mishear.models.subwords import SubwordAlphabet


class PlacedWord(NamedTuple):
    """A word in one of its cuts."""

    labels: tuple[int, ...]
    is_first: bool = False  # of its utterance, where it needs no piece that opens it
    ends_at_space: bool = True  # in a script without spaces, any piece ends it


class _Lattice(NamedTuple):
    """A state for each piece that fits into the word, and for the blank after each letter."""

    labels: Tensor
    moves: Tensor  # (states, states): whether a path can go from one to the other
    opens: Tensor
    opens_utterance: Tensor
    is_last: Tensor


def word_chances(alphabet: SubwordAlphabet, chances: Tensor, lengths: Tensor, words: Sequence[PlacedWord]) -> Tensor:
    """Return the chance of each word in its own frames of `chances` (words, frames, labels), up to two copies."""
    lattices = [_lattice(alphabet, word) for word in words]
    states = max(len(own.labels) for own in lattices)
    labels, moves, opens, opens_utterance, is_last = (
        torch.stack([functional.pad(own, (0, states - len(own)) * own.dim()) for own in part]).to(chances.device)
        for part in zip(*lattices, strict=True)
    )
    closers = chances.new_tensor([not word.ends_at_space for word in words])[:, None].repeat(1, chances.shape[2])
    closers[:, alphabet.word_openers], closers[:, alphabet.blank] = 1, 0

    written = chances.gather(2, labels[:, None].expand(-1, chances.shape[1], -1))
    # A label that follows itself is a repeat, which neither opens a word nor closes one.
    only_blanks = functional.pad(chances[:, :-1, alphabet.blank, None].cumprod(dim=1), (0, 0, 1, 0), value=1)
    entering = opens[:, None] * (1 - _later(written)) + opens_utterance[:, None] * only_blanks
    closing = chances @ closers[..., None] - written * closers.gather(1, labels)[:, None]
    is_end = torch.arange(1, chances.shape[1] + 1, device=lengths.device) == lengths[:, None]
    leaving = torch.where(is_end[..., None], 1, functional.pad(closing, (0, 0, -1, 1))) * is_last[:, None]

    moves = moves.to(chances.dtype)
    first = _reached(written, entering, moves)
    # A word that is written twice was counted twice, so pairs are taken off again.
    ended = _later(first * is_last[:, None])
    closed = _later((ended * closing).sum(dim=2, keepdim=True).cumsum(dim=1))
    ready = closed + ended @ (labels[:, :, None] != labels[:, None]).to(chances.dtype)
    second = _reached(written, opens[:, None] * (ready - _later(ready * written)), moves)
    return zero_padding(((first - second) * leaving).sum(dim=2), lengths).sum(dim=1)


def _reached(written: Tensor, entering: Tensor, moves: Tensor) -> Tensor:
    """The chance of being in each state at each frame."""
    reached = [torch.zeros_like(written[:, 0])]
    for own, entered in zip(written.unbind(1), entering.unbind(1), strict=True):
        reached.append(((reached[-1][:, None] @ moves)[:, 0] + entered) * own)
    return torch.stack(reached[1:], dim=1)


def _later(values: Tensor) -> Tensor:
    """Each frame gets the values of the one before."""
    return functional.pad(values, (0, 0, 1, -1))


@lru_cache(maxsize=2**10)  # an attack asks for the same few at every step
def _lattice(alphabet: SubwordAlphabet, word: PlacedWord) -> _Lattice:
    letters = alphabet.letters_of(word.labels)
    if word.is_first:
        letters = f" {letters.lstrip()}"
    blanks = [(place, place, alphabet.blank) for place in range(1, len(letters) + 1)]
    starts, stops, labels = torch.tensor(alphabet.pieces_in(letters) + blanks).T
    moves = (stops[:, None] == starts) & (labels[:, None] != labels) | torch.eye(len(labels), dtype=torch.bool)
    lacks_opener = (starts == 1) & (labels != alphabet.blank) & word.is_first
    return _Lattice(labels, moves, starts == 0, lacks_opener, stops == len(letters))
