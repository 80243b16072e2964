"""The loss of a transducer, which moves over a lattice of frames and tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

IMPOSSIBLE = -1e4  # minus infinity would make PyTorch's gradient NaN


def transducer_loss(blank: Tensor, token: Tensor, skips: Sequence[int]) -> Tensor:
    """Return minus the log-probability of writing all the tokens, summed over the paths that decoding could take.

    As in decoding, a blank moves on by one frame at least, and a path ends as soon as it is past the last frame.

    Args:
        blank: (frames, tokens + 1, skips), the log-probability of writing nothing at a node, and moving so far.
        token: (frames, tokens, skips), the same for writing the next token.
        skips: The numbers of frames by which a step can move on.
    """
    frames, places = blank.shape[:2]
    blank, token = blank.double(), token.double()
    in_place = token[..., skips.index(0)] if 0 in skips else token.new_full(token.shape[:2], IMPOSSIBLE)
    runs = functional.pad(in_place.cumsum(dim=1), (1, 0))
    arrivals: list[list[Tensor]] = [[] for _ in range(frames + 1)]
    arrivals[0].append(functional.pad(blank.new_zeros(1), (0, places - 1), value=IMPOSSIBLE))
    for frame, (run, blanks, tokens) in enumerate(zip(runs, blank, token, strict=True)):
        if not arrivals[frame]:
            continue
        # A node is also reached from any earlier one of its frame, by a run of tokens that take no time.
        reached = (torch.stack(arrivals[frame]).logsumexp(dim=0) - run).logcumsumexp(dim=0) + run
        by_blank = reached[:, None] + blanks
        by_token = functional.pad(reached[:-1, None] + tokens, (0, 0, 1, 0), value=IMPOSSIBLE)
        for skip, after_blank, after_token in zip(skips, by_blank.T, by_token.T, strict=True):
            arrivals[min(frame + max(skip, 1), frames)] += [after_blank, after_token] if skip else [after_blank]
    return -torch.stack(arrivals[frames])[:, -1].logsumexp(dim=0).float()
