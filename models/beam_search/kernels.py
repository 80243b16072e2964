"""CTC prefix beam search (Hannun and others, 2014), compiled by Numba.

A hypothesis is a prefix of a text, and whether its last frame is a blank. Its score sums over the paths that lead to
it, and it remembers the step from the best of its predecessors.
"""

from collections.abc import Iterator
from math import exp, inf, log1p

import numpy as np
from numpy.typing import NDArray

from mishear.models.beam_search.lexicon import Lexicon
from mishear.models.beam_search.ngrams import NgramModel
from mishear.models.tuned.compiling import kernel, subroutine

_MARGIN = 50.0  # a hypothesis whose score is this far below the best is dropped, even from a beam with room
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing
_HALF = np.uint64(32)

_STEP = np.dtype([("parent", "i4"), ("label", "i4")])  # the predecessor's place in its beam, and this frame's label
_HYPOTHESIS = np.dtype(
    [
        ("prefix", "u8"),  # a hash of the arcs that it took
        ("score", "f8"),
        ("best_part", "f8"),  # the share of the score that came from the parent
        ("node", "i4"),  # in the lexicon
        ("context", "i4"),  # in the language model
        ("parent", "i4"),
        ("label", "i4"),
    ]
)


def search(
    frames: NDArray, blank: int, space: int, width: int, lexicon: Lexicon, model: NgramModel, lm_weight: float
) -> Iterator[list[int]]:
    """Yield the last beam's paths through log-probabilities (frames, labels), the best first."""
    most = width * (lexicon.most_arcs + 2)
    beam, candidates = np.zeros(width, _HYPOTHESIS), np.empty(most, _HYPOTHESIS)
    slots, steps = np.zeros(1 << (2 * most).bit_length(), np.int32), np.empty((len(frames), width), _STEP)
    heap = np.empty(width, np.int64)
    _search(frames, blank, space, lexicon, model, float(lm_weight), beam, candidates, slots, heap, steps)
    parents, labels = steps["parent"], steps["label"]
    for place in (-beam["score"]).argsort(kind="stable")[: np.count_nonzero(beam["score"] > -inf)].tolist():
        path = []
        for frame in reversed(range(len(frames))):
            path.append(labels.item(frame, place))
            place = parents.item(frame, place)
        yield path[::-1]


@kernel
def _search(
    frames: NDArray,
    blank: int,
    space: int,
    lexicon: Lexicon,
    model: NgramModel,
    lm_weight: float,
    beam: NDArray,
    candidates: NDArray,
    slots: NDArray,
    heap: NDArray,
    steps: NDArray,
) -> None:
    """Fill `steps`, and leave the last hypotheses in `beam`, where an empty place has a score of minus infinity."""
    arcs, firsts, keys, entries, word_count = lexicon.arcs, lexicon.firsts, model.keys, model.entries, model.word_count
    size = 1
    beam[0]["label"], beam[0]["context"] = space, _follow(keys, entries, word_count, 0, model.start)[1]
    for frame in range(len(frames)):
        count, best = 0, -inf
        for parent in range(size):
            old = beam[parent]
            first = firsts[old["node"]]
            # The two moves before the node's arcs keep the prefix: a blank, and the last label again.
            for move in range(first - 2, firsts[old["node"] + 1]):
                prefix, score, node, context = old["prefix"], old["score"], old["node"], old["context"]
                if move == first - 2:
                    label = blank
                elif move == first - 1:
                    label = space if node == 0 else old["label"]  # further spaces write nothing, even after a blank
                    if label == blank:
                        continue
                else:
                    arc = arcs[move]
                    label, node, prefix = arc["label"], arc["target"], _hashed(prefix, move + 1)
                    if label == old["label"]:  # a double letter needs a blank
                        continue
                    score += arc["gain"]
                    if arc["word"] >= 0:
                        log_prob, context = _follow(keys, entries, word_count, context, arc["word"])
                        score += lm_weight * log_prob
                score += frames[frame, label]
                if score > best - _MARGIN:
                    best = max(best, score)
                    new = candidates[count]
                    new["prefix"], new["score"], new["best_part"], new["node"] = prefix, score, score, node
                    new["context"], new["parent"], new["label"] = context, parent, label
                    count += 1
        count = _merge(candidates, count, best - _MARGIN, slots)
        size = _select(candidates, count, heap)
        for place in range(size):
            beam[place] = candidates[heap[place]]
            steps[frame, place]["parent"], steps[frame, place]["label"] = beam[place]["parent"], beam[place]["label"]
    for place in range(len(beam)):
        ending = _follow(keys, entries, word_count, beam[place]["context"], model.end)[0]
        beam[place]["score"] = beam[place]["score"] + lm_weight * ending if place < size else -inf


@subroutine
def _hashed(prefix: np.uint64, number: int) -> np.uint64:
    mixed = (prefix + np.uint64(number)) * _MIXER
    return mixed ^ (mixed >> _HALF)


@subroutine
def _follow(keys: NDArray, entries: NDArray, word_count: int, context: int, word: int) -> tuple[float, int]:
    """Return the word's log-probability, and the next context. Every word has a 1-gram, so backing off ends."""
    backed_off = 0.0
    while True:
        key, low, high = context * word_count + word, 0, len(keys)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if keys[middle] <= key else (low, middle)
        if keys[low] == key:
            return backed_off + entries[low]["log_prob"], low
        backed_off += entries[context]["back_off"]
        context = entries[context]["shorter"]


@subroutine
def _merge(candidates: NDArray, count: int, lowest: float, slots: NDArray) -> int:
    """Move one of each hypothesis to the front, with the sum of its probabilities, and return their number.

    `slots` is a hash table of their places, counted from 1. It is left empty.
    """
    kept, mask = 0, len(slots) - 1
    for place in range(count):
        new = candidates[place]
        if new["score"] < lowest:
            continue
        slot = np.int64(new["prefix"]) & mask
        while slots[slot]:
            same = candidates[slots[slot] - 1]
            if same["prefix"] == new["prefix"] and same["label"] == new["label"]:
                if new["score"] > same["best_part"]:
                    same["best_part"], same["parent"] = new["score"], new["parent"]
                same["score"] = max(same["score"], new["score"]) + log1p(exp(-abs(same["score"] - new["score"])))
                break
            slot = (slot + 1) & mask
        else:
            candidates[kept] = new
            kept += 1
            slots[slot] = kept
    for place in range(kept):
        slot = np.int64(candidates[place]["prefix"]) & mask
        while slots[slot]:  # its own slot is in this run, unless that was emptied already
            slots[slot], slot = 0, (slot + 1) & mask
    return kept


@subroutine
def _select(candidates: NDArray, count: int, heap: NDArray) -> int:
    """Fill `heap` with the places of the best candidates, and return their number. The worst of them is its root."""
    size = min(count, len(heap))
    for turn in range(count):
        place = size - 1 - turn if turn < size else turn  # the first ones build the heap, from its leaves up
        score, hole = candidates[place]["score"], place if turn < size else 0
        if turn >= size and score <= candidates[heap[0]]["score"]:
            continue
        while hole < size // 2:
            child = 2 * hole + 1
            if child + 1 < size and candidates[heap[child + 1]]["score"] < candidates[heap[child]]["score"]:
                child += 1
            if score <= candidates[heap[child]]["score"]:
                break
            heap[hole], hole = heap[child], child
        heap[hole] = place
    return size
