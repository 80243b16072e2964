"""Which labels may follow which: a graph in which each word leaves node 0, and returns to it with a space."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mishear.core.errors import InputError
from mishear.core.text import words_of
from mishear.models.alphabet import CtcAlphabet

_NO_WORD = -1
# `word` is the language model's number for the word that the arc ends, and `gain` is added to the score.
_ARC = np.dtype([("source", "i4"), ("label", "i4"), ("target", "i4"), ("word", "i4"), ("gain", "f8")])


class Lexicon(NamedTuple):
    """The arcs that leave node n are `arcs[firsts[n] : firsts[n + 1]]`."""

    arcs: NDArray
    firsts: NDArray
    most_arcs: int  # of one node


def spellings_of(words: Sequence[str], alphabet: CtcAlphabet) -> dict[int, tuple[int, ...]]:
    """Return the labels of each word that the model can write as one word, by its place in the list."""
    spellings = {}
    for number, word in enumerate(words):
        with suppress(InputError):
            alphabet.check_target(word)
            labels = alphabet.encode(word)  # none for a tag such as <unk> or [noise]
            if labels and alphabet.space not in labels and len(words_of(word)) == 1:
                spellings[number] = tuple(labels)
    return spellings


def any_word(label_count: int, blank: int, space: int) -> Lexicon:
    """Return the graph of every spelling."""
    letters = [label for label in range(label_count) if label not in (blank, space)]
    arcs = [(node, letter, 1, _NO_WORD, 0.0) for node in (0, 1) for letter in letters]
    return _indexed([*arcs, (1, space, 0, _NO_WORD, 0.0)])


def word_tree(spellings: Mapping[int, Sequence[int]], space: int, estimates: Sequence[float], bonus: float) -> Lexicon:
    """Return the graph of these words, in which those that begin alike share nodes.

    The language model scores a word only at its end, so a word in progress would seem to cost nothing, and crowd the
    finished ones out of the beam. It is therefore charged the best of the `estimates` of the words that it can still
    become. Its last arc pays that back, and adds the bonus.
    """
    children: dict[tuple[int, int], int] = {}
    arcs, charges = [], [0.0]
    for word in sorted(spellings, key=lambda word: -estimates[word]):  # so that a node's first word is its best
        node = 0
        for label in spellings[word]:
            if (child := children.setdefault((node, label), len(charges))) == len(charges):
                charges.append(estimates[word])
                arcs.append((node, label, child, _NO_WORD, charges[child] - charges[node]))
            node = child
        arcs.append((node, space, 0, word, bonus - charges[node]))
    return _indexed(arcs)


def _indexed(arcs: list[tuple[int, int, int, int, float]]) -> Lexicon:
    table = np.array(arcs, _ARC)
    counts = np.bincount(table["source"])
    return Lexicon(table[table["source"].argsort(kind="stable")], np.append(0, counts.cumsum()), int(counts.max()))
