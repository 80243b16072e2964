"""LSTM layers on a CPU.

oneDNN's LSTM computes the padding too, and the weights' gradients even when an attack needs only the input's.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mishear.core.signals import length_mask
from mishear.models.tuned import lstm_kernels
from mishear.models.tuned.matmul import linear, outer_sum
from mishear.models.tuned.tiles import TILE_ROWS, operands, panels_of

_DIRECTIONS = 1, -1
_Task = Callable[[], None]


def summed_directions(rnns: Sequence[Any], inputs: Tensor, lengths: Tensor) -> Tensor:
    """The first LSTM's output, plus that of a second which reads each clip backwards. Zero in the padding."""
    rows = _Rows(lengths, len(inputs), inputs.shape[1], directions=len(rnns))
    frames = rows.packed(inputs)
    gates = [linear(frames, rnn.weight_ih_l0, rnn.bias_ih_l0 + rnn.bias_hh_l0).float() for rnn in rnns]
    return rows.padded(_Recurrence.apply(rows, *gates, *(rnn.weight_hh_l0 for rnn in rnns)))


class _Rows:
    """A (frames, batch) grid without its padding: frame after frame, and in each the longest clips first."""

    def __init__(self, lengths: Tensor, frames: int, batch: int, directions: int) -> None:
        if lengths.shape != (batch,) or lengths.min() < 0 or lengths.max() > frames:  # the kernels check no index
            raise ValueError(f"{batch} clips of {frames} frames do not suit the lengths {lengths.tolist()}")
        lengths, order = lengths.sort(descending=True, stable=True)
        is_real = length_mask(lengths, frames).T
        self.grid, self.places = (frames, batch), (torch.arange(frames)[:, None] * batch + order)[is_real]
        self.counts = is_real.sum(dim=1).numpy()
        # Clips do not depend on each other, so each thread takes some in one direction, and never waits for another.
        groups = max(1, min(torch.get_num_threads() // directions, batch // TILE_ROWS))
        self.groups = list(pairwise(batch * group // groups for group in range(groups + 1)))

    def packed(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.places)

    def padded(self, packed: Tensor) -> Tensor:
        zeros = packed.new_zeros(self.grid[0] * self.grid[1], packed.shape[1])
        return zeros.index_copy_(0, self.places, packed).unflatten(0, self.grid)

    def tasks(self, kernel: Callable[..., None], direction: int, matrix: Tensor, *tensors: Tensor) -> Iterator[_Task]:
        """Return the kernel's call for each group of clips. The gates are the first of `tensors`."""
        panels, starts = panels_of(matrix), self.counts.cumsum() - self.counts
        arrays, units = [tensor.detach().numpy() for tensor in (panels, *tensors)], tensors[0].shape[2]
        for first, stop in self.groups:
            steps = starts[::direction] + first, self.counts[::direction].clip(first, stop) - first
            cells = np.zeros((stop - first, units), np.float32)
            yield functools.partial(kernel, *steps, *arrays, *operands(stop - first, panels), cells)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: _Rows, *tensors: Tensor) -> Tensor:
        """Take each direction's gates, which nothing else holds and are overwritten, and then each one's weights."""
        count = len(tensors) // 2
        gates, weights = [own.unflatten(1, (4, -1)) for own in tensors[:count]], tensors[count:]
        cells, outputs = ([torch.empty_like(own[:, 0]) for own in gates] for _ in range(2))
        each = zip(_DIRECTIONS, (weight.T for weight in weights), gates, cells, outputs, strict=False)
        _run([task for own in each for task in rows.tasks(lstm_kernels.forward, *own)])
        ctx.save_for_backward(*weights, *gates, *cells, *(outputs if any(ctx.needs_input_grad[-count:]) else ()))
        ctx.rows, ctx.count = rows, count
        return functools.reduce(torch.add, outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_outputs: Tensor) -> tuple[Tensor | None, ...]:
        rows, count, saved, of_outputs = ctx.rows, ctx.count, ctx.saved_tensors, of_outputs.contiguous()
        weights, gates, cells, outputs = (saved[n * count : (n + 1) * count] for n in range(4))
        of_gates, tasks = list(map(torch.empty_like, gates)), []
        for direction, *own, found in zip(_DIRECTIONS, weights, gates, cells, of_gates, strict=False):
            tasks += rows.tasks(lstm_kernels.backward, -direction, *own, of_outputs, found)
        _run(tasks)
        of_gates = [own.flatten(1) for own in of_gates]
        of_weights: list[Tensor | None] = [None] * count
        for n, own in enumerate(outputs):
            earlier = rows.padded(own).roll(_DIRECTIONS[n], 0)
            earlier[0 if _DIRECTIONS[n] > 0 else -1] = 0
            of_weights[n] = outer_sum(of_gates[n], rows.packed(earlier))
        return None, *of_gates, *of_weights


def _run(tasks: list[_Task]) -> None:
    """The threads end with the call, so none spins beside PyTorch's, and a forked process lacks none."""
    if torch.get_num_threads() == 1:
        for task in tasks:
            task()
        return
    with ThreadPoolExecutor(len(tasks)) as pool:
        others = [pool.submit(task) for task in tasks[1:]]
        tasks[0]()
        for other in others:
            other.result()
