"""What a decoder writes greedily, with the tokens that it nearly wrote, quickly enough for each step of an attack."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mishear.core.signals import Waveforms

CANDIDATES = 48  # tokens at each place; the rest of a vocabulary is too unlikely to matter to a margin
_GUESSED_AHEAD = 8  # tokens by which a draft may grow in one pass


class OwnText(NamedTuple):
    """One clip's greedy transcript."""

    candidates: list[list[int]]  # at each place the likeliest tokens, of which the first is written
    logits: Tensor  # theirs, (places, CANDIDATES), differentiable
    language_logits: Tensor | None  # differentiable; None unless the model detects the language


class Draft:
    """A guess at what the decoder will write for one clip, which is kept from step to step.

    One pass checks all its tokens at once. From the first wrong one on, it is guessed anew from what followed the same
    tokens in earlier passes, so a changed word costs a pass or two where decoding takes one for every token.
    """

    def __init__(self, tokens: list[int], longest: int) -> None:
        self.tokens, self.end, self.longest = tokens[:longest], tokens[-1], longest
        self._successors: dict[tuple[int, ...], int] = {}

    def correct(self, checked: int, predicted: list[int]) -> int:
        """Take what the model predicts at each place from `checked` on, and return how many tokens are now certain."""
        places = range(checked, len(self.tokens))
        for place, token in reversed(list(zip(places, predicted, strict=True))):
            for context in _contexts(self.tokens[:place]):
                self._successors[context] = token
        last = next((place for place in places if self.tokens[place] != predicted[place - checked]), places[-1])
        tokens, most = [*self.tokens[:last], predicted[last - checked]], len(self.tokens) + _GUESSED_AHEAD
        while tokens[-1] != self.end and len(tokens) < min(most, self.longest):
            known = [self._successors[context] for context in _contexts(tokens) if context in self._successors]
            tokens.append(next(iter(known + predicted[len(tokens) - checked :]), self.end))
        self.tokens = tokens
        return last + 1


class OwnTextReader(ABC):
    """A recogniser that writes a token at a time, and can follow its own text through an attack."""

    @property
    @abstractmethod
    def detects_language(self) -> bool:
        """Whether the audio decides in which language it writes."""

    @property
    @abstractmethod
    def window(self) -> int:
        """The most samples of a clip that it hears at once."""

    @abstractmethod
    def decodes_greedily(self, samples: int) -> bool:
        """Say whether the transcript of a clip of this length is the text that `read_own` follows."""

    @abstractmethod
    def draft(self, text: str, samples: int) -> Draft:
        """Return the first guess for a clip that says `text`."""

    @abstractmethod
    def read_own(self, audio: Waveforms, drafts: Sequence[Draft]) -> list[OwnText]:
        """Decode clips of one window greedily, and bring their drafts up to date."""

    @abstractmethod
    def spelled(self, tokens: list[int]) -> str:
        """Return the tokens' text with its spaces as they are, and without special tokens."""


def settled(
    drafts: Sequence[Draft],
    states_of: Callable[[list[list[int]]], Tensor],
    logits_of: Callable[[Tensor, Tensor], Tensor],
) -> list[tuple[Tensor, Tensor]]:
    """Correct the drafts until they are the greedy texts. Return each one's candidates and its decoder states.

    Args:
        drafts: One for each clip.
        states_of: From the clips' tokens to the states (clips, places, width) from which each token is predicted.
        logits_of: From states, and whether each is at the first place, to the logits from which decoding chooses.
    """
    found: list[list[Tensor]] = [[] for _ in drafts]
    checked = [0] * len(drafts)
    while True:
        states = states_of([draft.tokens for draft in drafts])
        scored = [(row, at) for row, draft in enumerate(drafts) for at in range(checked[row], len(draft.tokens))]
        counts = [len(draft.tokens) - done for draft, done in zip(drafts, checked, strict=True)]
        rows, places = torch.tensor(scored, device=states.device).T
        candidates = logits_of(states.detach()[rows, places], places == 0).topk(CANDIDATES).indices
        for row, own in enumerate(candidates.cpu().split(counts)):
            if len(own):
                before, checked[row] = checked[row], drafts[row].correct(checked[row], own[:, 0].tolist())
                found[row].append(own[: checked[row] - before])
        if checked == [len(draft.tokens) for draft in drafts]:
            return [(torch.cat(own), last[:count]) for own, last, count in zip(found, states, checked, strict=True)]


def _contexts(tokens: list[int]) -> list[tuple[int, ...]]:
    return [tuple(tokens[-2:]), tuple(tokens[-1:])]
