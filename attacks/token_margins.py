"""By how much a decoder's own transcript keeps or misses each word of the reference."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import regex
import torch
from rapidfuzz.distance import LCSseq
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mishear.models.own_text import OwnText
from mishear.scoring.languages import UNSPACED_SCRIPTS
from mishear.scoring.text_rules import TextRule

_SURE_LETTERS = 3  # a shorter piece opens too many other words to count as the start of this one
_NO_LETTER = regex.compile(r"[^\w]")
_OPENS_WORD = regex.compile(rf"[^\w'\ufffd]|[{UNSPACED_SCRIPTS}]")
_NEVER = -1e4  # a logit that counts for nothing, and unlike minus infinity has a gradient


class Piece(NamedTuple):
    """A token as a part of a word, whatever its case and punctuation."""

    letters: str
    continues: bool  # the word before it
    is_end: bool  # of the text

    @classmethod
    def of(cls, token: int, text: str, is_end: bool) -> "Piece":
        # Tokens that hold a part of a character's bytes all decode alike.
        letters = _NO_LETTER.sub("", text.lower().replace("\ufffd", f"_{token}_"))
        return cls(letters, bool(letters) and not _OPENS_WORD.match(text), is_end)


class _Choice(NamedTuple):
    """The candidates at one place that lead to a word, and those that lead away from it."""

    place: int
    towards: list[bool]
    away: list[bool]


class WordOdds(NamedTuple):
    """The reference words that have a margin."""

    numbers: list[int]  # their places in the reference
    stands: list[bool]
    log_odds: Tensor  # that each is written


class SpelledText:
    """A greedy transcript as words, each with the places of its tokens."""

    def __init__(self, own: OwnText, piece_of: Callable[[int], Piece]) -> None:
        self.own = own
        self.pieces = [list(map(piece_of, candidates)) for candidates in own.candidates]
        written = [pieces[0] for pieces in self.pieces]
        # The letters of the word that is under way, before each place.
        self.leads = list(accumulate(written, lambda lead, piece: lead * piece.continues + piece.letters, initial=""))
        starts = [at for at, piece in enumerate(written) if not (piece.continues and self.leads[at])]
        self.words = [range(*span) for span in pairwise([*starts, len(written)]) if written[span[0]].letters]

    def word_odds(self, reference: list[str], rule: TextRule, spelled: Callable[[list[int]], str]) -> WordOdds:
        """A word that stands needs all of its choices to go its way. A lost one comes back by any of its own."""
        tokens = [candidates[0] for candidates in self.own.candidates]
        heard = [(word, span) for span in self.words for word in rule.words(spelled(tokens[span.start : span.stop]))]
        kept = {
            block.a + offset: heard[block.b + offset][1]
            for block in LCSseq.editops(reference, [word for word, _ in heard]).as_matching_blocks()
            for offset in range(block.size)
        }
        choices = {}
        for number, word in enumerate(reference):
            if number in kept:
                found = self._keeping(kept[number])
            else:
                start = max((span.stop for other, span in kept.items() if other < number), default=0)
                stop = min((span.start + 1 for other, span in kept.items() if other > number), default=len(tokens))
                found = self._restoring(_NO_LETTER.sub("", word), range(start, stop))
            if open_choices := [choice for choice in found if any(choice.towards) and any(choice.away)]:
                choices[number] = open_choices
        stands = [number in kept for number in choices]
        return WordOdds(list(choices), stands, self._log_odds(list(choices.values()), stands))

    def _keeping(self, span: range) -> Iterator[_Choice]:
        for place in span:
            choice = self._spelling(self.leads[span.stop], place)
            choice.towards[0], choice.away[0] = True, False
            yield choice
        if span.stop < len(self.pieces):
            yield self._closing(span.stop)

    def _restoring(self, word: str, gap: range) -> Iterator[_Choice]:
        for place in gap:
            choice = self._closing(place) if self.leads[place] == word else self._spelling(word, place)
            if not choice.towards[0]:  # otherwise the word goes wrong at a later place
                yield choice

    def _spelling(self, word: str, place: int) -> _Choice:
        """Punctuation before a word only puts it off, and so counts for neither side."""
        pieces, lead = self.pieces[place], self.leads[place]
        is_inside = pieces[0].continues and bool(lead) and word.startswith(lead)
        begun = [lead * piece.continues + piece.letters for piece in pieces]
        towards = [
            bool(piece.letters) and word.startswith(own) and len(own) >= min(_SURE_LETTERS, len(word))
            for piece, own in zip(pieces, begun, strict=True)
        ]
        counts = [is_inside or piece.is_end or bool(piece.letters) for piece in pieces]
        return _Choice(place, towards, [own and not good for own, good in zip(counts, towards, strict=True)])

    def _closing(self, place: int) -> _Choice:
        away = [piece.continues for piece in self.pieces[place]]
        return _Choice(place, [not own for own in away], away)

    def _log_odds(self, groups: Sequence[Sequence[_Choice]], needs_all: list[bool]) -> Tensor:
        logits = self.own.logits
        if not groups:
            return logits[:0, 0]
        places, towards, away = (torch.tensor(own, device=logits.device) for own in zip(*chain(*groups), strict=True))
        pro, contra = (logits[places].masked_fill(~side, _NEVER).logsumexp(dim=1) for side in (towards, away))
        margins = (pro - contra).split(list(map(len, groups)))
        signs = logits.new_tensor([-1.0 if own else 1.0 for own in needs_all])
        signed = [-own if is_all else own for own, is_all in zip(margins, needs_all, strict=True)]
        return signs * pad_sequence(signed, batch_first=True, padding_value=_NEVER).logsumexp(dim=1)
