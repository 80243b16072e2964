"""The labels of a CTC model that writes pieces of words."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Self

from mishear.core.errors import InputError
from mishear.models.alphabet import CtcAlphabet

WORD_MARK = "\u2581"  # with which SentencePiece begins a word's first piece
_NO_LETTER = "\0"


class SubwordAlphabet(CtcAlphabet):
    """Spells a text in the letters that the pieces hold, and then cuts it as the model's own tokenizer does.

    Args:
        pieces: The text of each of the model's outputs. One that opens a word begins with a space.
        blank: The piece that writes nothing.
        tokenize: From a text to the numbers of its pieces.
        language: The code of the language in which case is folded and numerals are read out.
    """

    def __init__(
        self, pieces: Sequence[str], blank: str, tokenize: Callable[[str], list[int]], language: str | None = None
    ) -> None:
        super().__init__(pieces, blank, language)
        self.space, self.tokenize = None, tokenize  # a lone space is one more piece that opens a word
        self.word_openers = [index for index, piece in enumerate(pieces) if piece.startswith(" ")]
        # A piece that is the only one of a letter may be upper case, and the tokenizer needs the letter as it has it.
        letters = sorted({" ", *(piece for piece in pieces if len(piece) == 1)}, key=str.isupper)
        self._by_letter = CtcAlphabet([_NO_LETTER, *letters], _NO_LETTER, language)

    def in_language(self, language: str) -> Self:
        return type(self)(self.labels, self.labels[self.blank], self.tokenize, language)

    def check_target(self, text: str) -> None:
        self._by_letter.check_target(text)

    def accents_lost(self, text: str) -> set[str]:
        return self._by_letter.accents_lost(text)

    def letters_of(self, labels: Sequence[int]) -> str:
        """Return what these pieces write, without case."""
        keys = {label: key for key, label in self._ids.items()}
        return "".join(keys.get(self._scored_as[label], "") for label in labels)

    def pieces_in(self, letters: str) -> list[tuple[int, int, int]]:
        """Return the start, the stop and the label of each piece that fits into these letters."""
        spans = combinations(range(len(letters) + 1), 2)
        return [(start, stop, self._ids[own]) for start, stop in spans if (own := letters[start:stop]) in self._ids]

    def _labels_of(self, text: str) -> list[int]:
        pieces = self.tokenize(spelled := self._by_letter.spell(text))
        if "".join(self.labels[piece] for piece in pieces).strip() != spelled:
            raise InputError(f"the model cannot spell {text!r} in its pieces of words")
        return [self._scored_as[piece] for piece in pieces]
