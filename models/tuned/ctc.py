"""PyTorch's CTC loss, for lists of labels."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional

_RULED_OUT = -1e30  # in place of minus infinity, which would make the gradient NaN


def ctc_loss(log_probs: Tensor, lengths: Tensor, texts: Sequence[list[int]], blank: int) -> Tensor:
    """Return each utterance's loss from (batch, frames, labels). A text that cannot fit gets zero and no gradient."""
    if not all(0 <= label < log_probs.shape[2] for label in set(chain(*texts))):  # PyTorch would read past its input
        raise ValueError(f"log-probabilities of shape {tuple(log_probs.shape)} do not suit these texts")
    return plain_ctc_loss(log_probs.clamp_min(_RULED_OUT), lengths, texts, blank)


def plain_ctc_loss(log_probs: Tensor, lengths: Tensor, texts: Sequence[list[int]], blank: int) -> Tensor:
    """Compute `ctc_loss` without its guards."""
    labels = torch.tensor(list(chain(*texts)), dtype=torch.long, device=log_probs.device)
    counts = torch.tensor([len(text) for text in texts])
    return functional.ctc_loss(log_probs.transpose(0, 1), labels, lengths, counts, blank, "none", zero_infinity=True)
