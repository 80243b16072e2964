"""The recurrence of one LSTM direction, forward and backward, in float32. These check no index.

Step n works on `counts[n]` neighbouring rows from `starts[n]` on, one for each clip that has that frame. Gates are
(rows, 4, units), in PyTorch's order: input, forget, candidate, output. The last three arguments come as zeros with a
row for each clip, and carry its state from step to step.
"""

import math

import numpy as np
from numpy import float32, ndarray

from mishear.models.tuned.compiling import kernel, subroutine
from mishear.models.tuned.tiles import multiply

_ONE, _TWO, _LOG_2 = float32(1), float32(2), float32(math.log(2))
_SATURATED = float32(40)  # far beyond float32's precision, and short of the subnormal products that are slow
_FRACTION_BITS = 23
_ROUNDER = float32(1.5 * 2**_FRACTION_BITS + 127)  # a sum with it is whole, and ends in the bits of an exponent
_TAYLOR = tuple(float32(1 / math.factorial(power)) for power in range(6, -1, -1))


@subroutine
def _sigmoid(x: float32) -> float32:
    """Unlike a call of `exp`, this is vectorised. exp(x) is 2**whole * exp(rest), where the rest is small."""
    x = _SATURATED if x < -_SATURATED else -_SATURATED if x > _SATURATED else -x
    rounded = x * (_ONE / _LOG_2) + _ROUNDER
    rest, series = x - (rounded - _ROUNDER) * _LOG_2, _TAYLOR[0]
    for power in range(1, len(_TAYLOR)):
        series = series * rest + _TAYLOR[power]
    return _ONE / (_ONE + series * np.int32(float32(rounded).view(np.int32) << _FRACTION_BITS).view(float32))


@subroutine
def _tanh(x: float32) -> float32:
    return _TWO * _sigmoid(_TWO * x) - _ONE


@kernel
def forward(
    starts: ndarray,
    counts: ndarray,
    panels: ndarray,
    gates: ndarray,
    earlier_cells: ndarray,
    outputs: ndarray,
    hidden: ndarray,
    sums: ndarray,
    cells: ndarray,
) -> None:
    """`gates` comes as the input's share of each gate, and leaves as the gates' activations."""
    units = gates.shape[2]
    for step in range(len(starts)):
        multiply(hidden, panels, sums, counts[step])
        for clip in range(counts[step]):
            row = starts[step] + clip
            for gate in range(4):
                scale, own, recurrent = _TWO if gate == 2 else _ONE, gates[row, gate], sums[clip, gate * units :]
                for n in range(units):  # with a scale of 2, this is tanh
                    own[n] = scale * _sigmoid(scale * (own[n] + recurrent[n])) - (scale - _ONE)
            for n in range(units):
                earlier_cells[row, n] = cell = cells[clip, n]
                cells[clip, n] = gates[row, 1, n] * cell + gates[row, 0, n] * gates[row, 2, n]
            for n in range(units):
                hidden[clip, n] = outputs[row, n] = gates[row, 3, n] * _tanh(cells[clip, n])


@kernel
def backward(
    starts: ndarray,
    counts: ndarray,
    panels: ndarray,
    gates: ndarray,
    earlier_cells: ndarray,
    of_outputs: ndarray,
    of_gates: ndarray,
    of_own_gates: ndarray,
    of_hidden: ndarray,
    of_cells: ndarray,
) -> None:
    """Fill `of_gates`, the gradient of the gates before their activations. The steps come in the opposite order."""
    units = gates.shape[2]
    for step in range(len(starts)):
        for clip in range(counts[step]):
            row = starts[step] + clip
            for n in range(units):
                admit, forget, candidate, emit = gates[row, 0, n], gates[row, 1, n], gates[row, 2, n], gates[row, 3, n]
                earlier, of_output = earlier_cells[row, n], of_outputs[row, n] + of_hidden[clip, n]
                squashed = _tanh(forget * earlier + admit * candidate)
                of_cell = of_cells[clip, n] + of_output * emit * (_ONE - squashed * squashed)
                of_gates[row, 0, n] = of_cell * candidate * admit * (_ONE - admit)
                of_gates[row, 1, n] = of_cell * earlier * forget * (_ONE - forget)
                of_gates[row, 2, n] = of_cell * admit * (_ONE - candidate * candidate)
                of_gates[row, 3, n] = of_output * squashed * emit * (_ONE - emit)
                of_cells[clip, n] = of_cell * forget
            for gate in range(4):
                own = of_own_gates[clip, gate * units :]
                for n in range(units):
                    own[n] = of_gates[row, gate, n]
        multiply(of_own_gates, panels, of_hidden, counts[step])
