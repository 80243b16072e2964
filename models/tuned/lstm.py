"""LSTM layers through `lstm.cpp`.

oneDNN's LSTM computes the padding too, and the weights' gradients even when an attack needs only the input's.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from mishear.core.signals import length_mask
from mishear.models.tuned import kernels
from mishear.models.tuned.matmul import linear, outer_sum


def summed_directions(rnns: Sequence[nn.Module], inputs: Tensor, lengths: Tensor) -> Tensor:
    """The first LSTM's output, plus that of a second which reads each clip backwards. Zero in the padding."""
    rows = _Rows(lengths, len(inputs))
    frames = inputs.flatten(0, 1).index_select(0, rows.sources)
    outputs = [_direction(rnn, frames, rows, direction) for rnn, direction in zip(rnns, (1, -1), strict=False)]
    return functools.reduce(torch.add, outputs).index_select(0, rows.places).unflatten(0, inputs.shape[:2])


class _Rows:
    """The kernel's layout of a (frames, batch) grid. Padding is placed in the first gap."""

    def __init__(self, lengths: Tensor, frames: int) -> None:
        if lengths.min() < 0 or lengths.max() > frames:  # the kernel checks no index
            raise ValueError(f"{frames} frames do not suit the lengths {lengths.tolist()}")
        ends = (lengths + 1).cumsum(dim=0)
        self.gaps = functional.pad(ends, (1, 0))
        self.places = ((torch.arange(frames)[:, None] + ends - lengths) * length_mask(lengths, frames).T).flatten()
        self.sources = torch.zeros(int(ends[-1]) + 1, dtype=torch.long)
        valid = self.places.nonzero()[:, 0]
        self.sources[self.places[valid]] = valid
        self.lengths, order = lengths.long().sort(descending=True, stable=True)
        self.first_rows = {1: (ends - lengths)[order], -1: (ends - 1)[order]}

    def call(self, name: str, direction: int, units: int, *arrays: Tensor) -> None:
        kernels.call(name, self.first_rows[direction], self.lengths, len(self.lengths), units, direction, *arrays)

    def blank(self, width: int) -> Tensor:
        return torch.empty(len(self.sources), width, dtype=torch.float32).index_fill_(0, self.gaps, 0.0)


def _direction(rnn: Any, frames: Tensor, rows: _Rows, direction: int) -> Tensor:
    weight, recurrent, bias = rnn.weight_ih_l0, rnn.weight_hh_l0, rnn.bias_ih_l0 + rnn.bias_hh_l0
    if spare := -rnn.hidden_size % (2 * kernels.call("lanes")):  # the added units have no weights, and stay at zero
        weight, recurrent, bias = (
            functional.pad(part.unflatten(0, (4, -1)), (0, 0, 0, spare)).flatten(0, 1)
            for part in (weight, functional.pad(recurrent, (0, spare)), bias[:, None])
        )
    outputs = _Recurrence.apply(linear(frames, weight, bias.flatten()).float(), recurrent, rows, direction)
    return outputs[:, : rnn.hidden_size] if spare else outputs


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gates: Tensor, weight: Tensor, rows: _Rows, direction: int) -> Tensor:
        """Overwrites `gates`, which nothing else holds."""
        units = weight.shape[1]
        panels = weight.reshape(4, -1, kernels.call("lanes"), units).permute(1, 3, 0, 2).contiguous()
        cells, outputs = rows.blank(units), rows.blank(units)
        rows.call("lstm_forward", direction, units, panels, gates, cells, outputs)
        ctx.save_for_backward(weight, gates, cells, outputs if ctx.needs_input_grad[1] else None)
        ctx.rows, ctx.direction = rows, direction
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_outputs: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        weight, gates, cells, outputs = ctx.saved_tensors
        units = weight.shape[1]
        panels = weight.reshape(2, 2 * units, -1, 2 * kernels.call("lanes")).permute(2, 1, 0, 3).contiguous()
        carried, of_gates = of_outputs.index_fill(0, ctx.rows.gaps, 0.0).contiguous(), ctx.rows.blank(4 * units)
        ctx.rows.call("lstm_backward", ctx.direction, units, panels, gates, cells, carried, of_gates)
        return of_gates, None if outputs is None else outer_sum(of_gates, outputs.roll(ctx.direction, 0)), None, None
