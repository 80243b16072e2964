"""The CTC loss through `ctc.cpp`. Its cost grows with frames times labels, and PyTorch's CPU version is scalar."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from mishear.models.tuned import kernels


def ctc_loss(log_probs: Tensor, lengths: Tensor, texts: Sequence[list[int]], blank: int) -> Tensor:
    """Return each utterance's loss from (batch, frames, labels). A text that cannot fit gets zero and no gradient."""
    if not kernels.can_take(log_probs):
        return plain_ctc_loss(log_probs, lengths, texts, blank)
    batch, frames, classes = log_probs.shape
    counts, labels = lengths.tolist(), {blank, *chain(*texts)}
    in_range = all(0 <= count <= frames for count in counts) and all(0 <= label < classes for label in labels)
    if not (in_range and batch == len(counts) == len(texts)):  # the kernel checks no index
        raise ValueError(f"log-probabilities of shape {tuple(log_probs.shape)} do not suit these lengths and texts")
    return _Loss.apply(log_probs, lengths.long().contiguous(), texts, blank)


def plain_ctc_loss(log_probs: Tensor, lengths: Tensor, texts: Sequence[list[int]], blank: int) -> Tensor:
    """Compute `ctc_loss` with PyTorch's own operation."""
    labels = torch.tensor(list(chain(*texts)), dtype=torch.long, device=log_probs.device)
    counts = torch.tensor([len(text) for text in texts])
    return functional.ctc_loss(log_probs.transpose(0, 1), labels, lengths, counts, blank, "none", zero_infinity=True)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, log_probs: Tensor, lengths: Tensor, texts: Sequence[list[int]], blank: int) -> Tensor:
        labels = torch.tensor(list(chain(*texts)), dtype=torch.long)
        starts = torch.tensor(list(accumulate(map(len, texts), initial=0)))
        losses = log_probs.new_empty(len(texts))
        gradient = log_probs.new_zeros(log_probs.shape) if ctx.needs_input_grad[0] else None
        kernels.call("ctc", *log_probs.shape, blank, log_probs.contiguous(), lengths, labels, starts, losses, gradient)
        ctx.save_for_backward(gradient)
        return losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_losses: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.saved_tensors[0] * of_losses[:, None, None], None, None, None
