"""The labels of a CTC model, and how a text is spelled in them."""

import unicodedata
from collections.abc import Sequence
from itertools import groupby, pairwise

import torch
from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.text import lower_case, spoken, without_markup, words_of

ENGLISH_LABELS = "_'ABCDEFGHIJKLMNOPQRSTUVWXYZ "
BLANK_LABEL = "_"
_TURKISH_LETTERS = {"\u0131", "\u0130"}  # the dotless i and the dotted I
_MOST_LABELS_OF_ONE_LANGUAGE = 100


class CtcAlphabet:
    """Spells texts in a model's own labels, whatever their case.

    Args:
        labels: The text of each of the model's outputs.
        blank: The label that writes nothing.
        language: The code of the language in which case is folded and numerals are read out.
    """

    def __init__(self, labels: Sequence[str], blank: str = BLANK_LABEL, language: str | None = None) -> None:
        if labels.count(blank) != 1:
            raise InputError(f"the labels {labels!r} need exactly one {blank!r}, the CTC blank")
        self.labels = labels
        self.blank = labels.index(blank)
        is_turkish = not _TURKISH_LETTERS.isdisjoint(labels) and len(labels) <= _MOST_LABELS_OF_ONE_LANGUAGE
        self.language = language or ("tr" if is_turkish else None)
        self.space = labels.index(" ") if " " in labels and blank != " " else None
        self._ids: dict[str, int] = {}  # by lower-case letter
        self._scored_as = [self._register(index, label) for index, label in enumerate(labels)]
        self._encoded: dict[str, list[int]] = {}

    def _register(self, index: int, label: str | None) -> int:
        """Return the label that stands for this one in a text without case and punctuation."""
        if index == self.blank or not label:
            return index
        if len(label) == 1 and label != " " and words_of(f"a{label}a") == ["a", "a"]:
            is_dash = unicodedata.category(label) == "Pd"
            return self.space if is_dash and self.space is not None else self.blank
        return self._ids.setdefault(lower_case(label, self.language).replace("\u2019", "'"), index)

    def encode(self, text: str) -> list[int]:
        """Return the labels of a text's words. Numerals that the alphabet lacks are read out, and accents dropped."""
        if text not in self._encoded:
            if len(self._encoded) >= 2**12:  # an attack asks for the same few texts at every step
                self._encoded.clear()
            self._encoded[text] = self._encode(text, self._letters(text))
        return self._encoded[text]

    def spell(self, text: str) -> str:
        """Return the text as the model would write it."""
        return "".join(self.labels[label] for label in self.encode(text))

    def check_target(self, text: str) -> None:
        """Refuse a text that the model cannot write as it stands. Its numerals in words would be another text."""
        self._encode(text, self._lowered(without_markup(text)))

    def accents_lost(self, text: str) -> set[str]:
        """Return the letters that `encode` replaces, in a text that it accepts."""
        return set() if text.isascii() else set(self._letters(text)) - self._ids.keys() - {" "}

    def pooled(self, log_probs: Tensor) -> Tensor:
        """Move the probability of each label (..., labels) to the one that `encode` uses in its place.

        Case and punctuation are no errors, so a model that writes them must not be charged for them.
        """
        if self._scored_as == list(range(len(self.labels))):
            return log_probs
        places = torch.tensor(self._scored_as, device=log_probs.device)
        sums = torch.zeros_like(log_probs, dtype=torch.double).index_add(-1, places, log_probs.double().exp())
        return sums.clamp_min(1e-300).log().to(log_probs.dtype)

    def collapsed(self, path: list[int]) -> list[int]:
        """Return the labels that a path writes: no repeats, no blanks, and one space at a time."""
        labels = [label for label, _ in groupby(path) if label != self.blank]
        return [label for before, label in pairwise([self.blank, *labels]) if not before == label == self.space]

    def decode_greedily(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        """Return each utterance's text, from the likeliest label of each frame of (batch, frames, labels)."""
        written = map(self.collapsed, best_paths(log_probs, lengths))
        return [" ".join("".join(self.labels[label] for label in labels).split()) for labels in written]

    def _letters(self, text: str) -> str:
        letters = self._lowered(without_markup(text))
        return letters if self._ids.keys() >= set(letters) else self._lowered(spoken(text, self.language))

    def _lowered(self, text: str) -> str:
        return lower_case(" ".join(words_of(text)), self.language)

    def _encode(self, text: str, letters: str) -> list[int]:
        nearest = "".join(letter if letter in self._ids else self._nearest(letter) for letter in letters)
        if unknown := sorted(set(nearest) - self._ids.keys()):
            raise InputError(f"the model cannot spell {', '.join(map(repr, unknown))} in {text!r}; write it in letters")
        return [self._ids[letter] for letter in nearest]

    def _nearest(self, letter: str) -> str:
        """For a letter that the alphabet lacks: "ss" for ß, its parts, or the letter without its accent."""
        parts = unicodedata.normalize("NFD", letter)
        choices = "" if letter == " " else letter.upper().lower(), parts, parts[0]
        return next((choice for choice in choices if self._ids.keys() >= set(choice)), letter)


def best_paths(log_probs: Tensor, lengths: Tensor) -> list[list[int]]:
    """Return the likeliest label of each frame, without the padding."""
    return [path[:length] for path, length in zip(log_probs.argmax(dim=-1).tolist(), lengths.tolist(), strict=True)]
