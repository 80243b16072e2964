"""A back-off word n-gram model, in flat arrays that compiled code can search."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

SENTENCE_START, SENTENCE_END = "<s>", "</s>"
# Logarithms are natural. `shorter` is the longest n-gram that is left when words are dropped from the front.
_ENTRY = np.dtype([("log_prob", "f4"), ("back_off", "f4"), ("shorter", "i4")])


class Ngrams(NamedTuple):
    """The n-grams of one length: their words' numbers (count, n), and two natural logarithms (count,) for each."""

    words: NDArray
    log_probs: NDArray
    back_offs: NDArray


class NgramModel(NamedTuple):
    """An n-gram goes by its place in the arrays, and place 0 is the empty one.

    Its key is `context * word_count + last word`, where the context is the n-gram of its other words. The keys ascend.
    """

    keys: NDArray
    entries: NDArray
    word_count: int
    start: int  # the numbers of the words that mark a sentence's ends
    end: int

    @classmethod
    def of(cls, words: Sequence[str], orders: Sequence[Ngrams]) -> Self:
        """Index the 1-grams, the 2-grams and so on. Raise ValueError if they do not make a model."""
        for marker in SENTENCE_START, SENTENCE_END:
            if marker not in words:
                raise ValueError(f"its 1-grams lack {marker}")
        markers = words.index(SENTENCE_START), words.index(SENTENCE_END)
        model = cls(np.array([-1], np.int64), np.zeros(1, _ENTRY), len(words), *markers)
        for ngrams in orders:
            length, contexts = ngrams.words.shape[1], model._find(ngrams.words[:, :-1])
            if length > 1 and not contexts.all():
                orphan = [words[word] for word in ngrams.words[contexts.argmin()]]
                raise ValueError(f"it has {' '.join(orphan)!r} but not {' '.join(orphan[:-1])!r}")
            entries = np.zeros(len(contexts), _ENTRY)
            entries["log_prob"], entries["back_off"] = ngrams.log_probs, ngrams.back_offs * (length < len(orders))
            for dropped in range(1, length):  # a pruned model lacks some of these
                lacking = entries["shorter"] == 0
                entries["shorter"][lacking] = model._find(ngrams.words[lacking, dropped:])
            keys, places = np.unique(contexts * len(words) + ngrams.words[:, -1], return_index=True)
            model = model._replace(keys=np.append(model.keys, keys), entries=np.append(model.entries, entries[places]))
        return model

    def log_probs_after(self, word: int) -> NDArray:
        """Return the log-probability of each word after this one alone."""
        pairs = np.column_stack([np.full(self.word_count, word), np.arange(self.word_count)])
        known, alone = self._find(pairs), self.entries[self._find(pairs[:, 1:])]
        return np.where(known, self.entries["log_prob"][known], alone["back_off"][word] + alone["log_prob"])

    def _find(self, ngrams: NDArray) -> NDArray:
        """Return the places of n-grams (count, n), and 0 for those that the model lacks."""
        places, is_known = np.zeros(len(ngrams), np.int64), np.ones(len(ngrams), bool)
        for words in ngrams.T:
            keys = places * self.word_count + words
            places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
            is_known &= self.keys[places] == keys
        return places * is_known


def indifferent_model() -> NgramModel:
    """Return a model without words, which adds nothing to a score."""
    return NgramModel.of([SENTENCE_START, SENTENCE_END], [Ngrams(np.array([[0], [1]]), np.zeros(2), np.zeros(2))])
