"""A CTC model's frames and loss on a long recording, in parts whose size does not depend on its length."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mishear.core.progress import tracked
from mishear.core.signals import SAMPLE_RATE

LONGEST_WHOLE = 40 * SAMPLE_RATE  # every LibriSpeech utterance is shorter
_CONTEXT = 2 * SAMPLE_RATE  # heard at each side of a window; a whole number of frames of 10, 20, 40 or 80 ms
_CONTEXTS_IN_A_HOP = 5  # wav2vec2 makes three times the errors in windows twice as long, where speakers change
_FRAMES_IN_A_PIECE = 1500
_AGREEING_LABELS = 3  # at each side of a cut, so that a chance match is not taken for the right place


class Cut(NamedTuple):
    """A place in the frames, and the place in a text's labels that belongs to it."""

    frame: int
    label: int


def frames_in_windows(frames_of: Callable[[Tensor], Tensor], frame_count: Callable[[int], int], clip: Tensor) -> Tensor:
    """Return the clip's frames from overlapping windows. The backward pass computes each again, one at a time."""
    hop = _CONTEXTS_IN_A_HOP * _CONTEXT
    lead = frame_count(2 * _CONTEXT) - frame_count(_CONTEXT)
    starts, parts = range(0, len(clip) - _CONTEXT, hop), []
    # One pass can take minutes. The second meter opens when the backward pass reaches its first window.
    forward, backward = (tracked(starts, title, len(starts), "windows", True) for title in ("listening", "gradient"))

    def count_window(gradient: Tensor) -> None:
        next(backward, None)

    for start in forward:
        frames = checkpoint(frames_of, clip[max(0, start - _CONTEXT) : start + hop + _CONTEXT], use_reentrant=False)
        if frames.requires_grad:
            frames.register_hook(count_window)
        frames = frames[lead:] if start else frames
        parts.append(frames if start == starts[-1] else frames[: _CONTEXTS_IN_A_HOP * lead])
    return torch.cat(parts)


def cuts_of(labels: Sequence[int], path: Sequence[int], blank: int) -> list[Cut]:
    """Return where to part a text and the frames of a best path, both ends included.

    A cut lies where the path writes the text, unless it does not for a long stretch.
    """
    runs = [(label, list(own)) for label, own in groupby(range(len(path)), key=path.__getitem__) if label != blank]
    heard_at = [frames[0] for _, frames in runs]
    sure = [Cut(0, 0), *_agreements(labels, runs), Cut(len(path), len(labels))]
    cuts = [sure[0]]
    while len(path) - cuts[-1].frame > 2 * _FRAMES_IN_A_PIECE:
        wanted = cuts[-1].frame + _FRAMES_IN_A_PIECE
        place = bisect_left(sure, wanted, key=lambda cut: cut.frame)
        is_near = sure[place].frame - wanted <= _FRAMES_IN_A_PIECE
        cuts.append(sure[place] if is_near else _guessed(wanted, sure[place - 1], sure[place], heard_at))
    return [*cuts, sure[-1]]


def _agreements(labels: Sequence[int], runs: Sequence[tuple[int, list[int]]]) -> list[Cut]:
    between = [(left[-1] + 1 + right[0]) // 2 for (_, left), (_, right) in pairwise(runs)]
    return [
        Cut(between[block.dest_start + offset - 1], block.src_start + offset)
        for block in Levenshtein.opcodes(labels, [label for label, _ in runs])
        if block.tag == "equal"
        for offset in range(_AGREEING_LABELS, block.src_end - block.src_start - _AGREEING_LABELS + 1)
    ]


def _guessed(frame: int, before: Cut, after: Cut, heard_at: Sequence[int]) -> Cut:
    """Labels go where the path writes something, so not into a pause. Any that are left over are spread evenly."""
    first, here, last = (bisect_left(heard_at, place) for place in (before.frame, frame, after.frame))
    matched = min(after.label - before.label, last - first)
    left_over = after.label - before.label - matched
    by_sound = matched * (here - first) / max(last - first, 1)
    by_time = left_over * (frame - before.frame) / (after.frame - before.frame)
    return Cut(frame, before.label + round(by_sound + by_time))
