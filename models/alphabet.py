"""The labels of a CTC model, and how a text is spelled in them."""

import unicodedata
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Self

import regex
import torch
from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.text import lower_case, spoken, without_markup, words_of

ENGLISH_LABELS = "_'ABCDEFGHIJKLMNOPQRSTUVWXYZ "
BLANK_LABEL = "_"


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
        self.language = language
        self.space = labels.index(" ") if " " in labels and blank != " " else None
        self.word_openers: list[int] = []  # the labels that begin a word without a space before them
        self._ids: dict[str, int] = {}  # by the letter as it stands in a text without case and punctuation
        self._unwritten: dict[int, None] = {}  # the marks that count as blanks, for `str.translate`
        self._scored_as = list(range(len(labels)))
        # A letter's plain form comes first, so that it stands for its variants.
        for index in sorted(self._scored_as, key=lambda i: not unicodedata.is_normalized("NFKC", labels[i] or "")):
            self._scored_as[index] = self._register(index, labels[index])
        # Normalising splits some letters into a base and a mark, which are then one label all the same.
        split = [regex.escape(key) for key in self._ids if regex.fullmatch(r".\p{M}+|\p{M}.", key)]
        self._letter = regex.compile("|".join([*sorted(split, key=len, reverse=True), "."]))
        self._encoded: dict[str, list[int]] = {}

    def in_language(self, language: str) -> Self:
        """Return the same labels, for texts in this language."""
        return type(self)(self.labels, self.labels[self.blank], language)

    def _register(self, index: int, label: str | None) -> int:
        """Return the label that stands for this one in a text without case and punctuation."""
        if index == self.blank or not label:
            return index
        if len(label) > 1 or label == " ":
            return self._ids.setdefault(lower_case(label, self.language), index)
        # No accent joins with a q, so what lies between two is the label as a text has it.
        if key := self._lowered(without_markup(f"q{label}q"))[1:-1].strip():
            return self._ids.setdefault(key, index)
        if self.space is not None and (unicodedata.category(label) == "Pd" or label.isspace()):
            return self.space
        self._unwritten[ord(label)] = None
        return self.blank

    def encode(self, text: str) -> list[int]:
        """Return the labels of a text's words. Numerals that the alphabet lacks are read out, and accents dropped."""
        if text not in self._encoded:
            if len(self._encoded) >= 2**12:  # an attack asks for the same few texts at every step
                self._encoded.clear()
            self._encoded[text] = self._labels_of(text)
        return self._encoded[text]

    def spell(self, text: str) -> str:
        """Return the text as the model would write it."""
        return "".join(self.labels[label] for label in self.encode(text)).strip()

    def check_target(self, text: str) -> None:
        """Refuse a text that the model cannot write as it stands. Its numerals in words would be another text."""
        self._encode(text, self._lowered(without_markup(text)))

    def accents_lost(self, text: str) -> set[str]:
        """Return the letters that `encode` replaces, in a text that it accepts."""
        return set() if text.isascii() else set(self._letter.findall(self._letters(text))) - self._ids.keys() - {" "}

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

    def _labels_of(self, text: str) -> list[int]:
        return self._encode(text, self._letters(text))

    def _letters(self, text: str) -> str:
        letters = self._lowered(without_markup(text))
        is_spelled = self._ids.keys() >= set(self._letter.findall(letters))
        return letters if is_spelled else self._lowered(spoken(text, self.language))

    def _lowered(self, text: str) -> str:
        return lower_case(" ".join(words_of(text.translate(self._unwritten))), self.language)

    def _encode(self, text: str, letters: str) -> list[int]:
        nearest = [
            part
            for letter in self._letter.findall(letters)
            for part in ([letter] if letter in self._ids else self._nearest(letter))
        ]
        refuse_letters(set(nearest) - self._ids.keys(), text)
        return [self._ids[letter] for letter in nearest]

    def _nearest(self, letter: str) -> str:
        """For a letter that the alphabet lacks: "ss" for ß, its parts, or the letter without its accent."""
        parts = unicodedata.normalize("NFD", letter)
        choices = "" if letter == " " else letter.upper().lower(), parts, parts[0]
        return next((choice for choice in choices if self._ids.keys() >= set(choice)), letter)


def refuse_letters(unknown: set[str], text: str) -> None:
    """Raise InputError if there are any of these characters, which `text` has and a model lacks."""
    if unknown:
        named = ", ".join(map(repr, sorted(unknown)))
        raise InputError(f"the model cannot spell {named} in {text!r}; write it in letters")


def best_paths(log_probs: Tensor, lengths: Tensor) -> list[list[int]]:
    """Return the likeliest label of each frame, without the padding."""
    return [path[:length] for path, length in zip(log_probs.argmax(dim=-1).tolist(), lengths.tolist(), strict=True)]
