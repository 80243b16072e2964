"""The product of a few rows with a large matrix, for Numba. BLAS would rearrange the matrix anew in every call."""

from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor
from torch.nn import functional

from mishear.models.tuned.compiling import LANES, subroutine

# A tile's sums stay in vector registers, of which AVX2 has 16, and AVX-512 and Arm have 32.
TILE_ROWS, _TILE_VECTORS = 3 if LANES == 8 else 6, 4
_TILE_COLUMNS = _TILE_VECTORS * LANES
_DEEPEST = 160  # so that a panel stays in the fastest cache while all the rows use it
_CACHE_LINE = 16  # floats
_AHEAD = 32  # rows of a panel, by which they are asked from memory before their use

_index, _INT, _VECTOR = cgutils.intp_t, ir.IntType(32), ir.VectorType(ir.FloatType(), LANES)
_ZEROS = _VECTOR(None)
_PREFETCH = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
_READ_INTO_FASTEST_CACHE = _INT(0), _INT(3), _INT(1)


def panels_of(matrix: Tensor) -> Tensor:
    """Cut a matrix into (panels down, panels across, a panel's depth, a tile's columns), padded with zeros."""
    down = -(-len(matrix) // _DEEPEST)
    if any(padding := (0, -matrix.shape[1] % _TILE_COLUMNS, 0, -len(matrix) % down)):
        matrix = functional.pad(matrix, padding)
    return matrix.unflatten(1, (-1, _TILE_COLUMNS)).unflatten(0, (down, -1)).transpose(1, 2).contiguous()


def operands(rows: int, panels: Tensor) -> list[np.ndarray]:
    """Return zeros for the `left` and the `sums` of `multiply`. A spare line keeps the rows apart in the cache."""
    down, across, depth, columns = panels.shape
    return [np.zeros((rows, width + _CACHE_LINE), np.float32) for width in (down * depth, across * columns)]


@subroutine
def multiply(left: np.ndarray, panels: np.ndarray, sums: np.ndarray, rows: int) -> None:
    """Set the first `rows` of `sums` to those of `left` times the matrix. No row's result depends on the others."""
    tiles, depth = -(-rows // TILE_ROWS), panels.shape[2]
    for down in range(panels.shape[0]):
        for across in range(panels.shape[1]):
            first = 0
            for tile in range(tiles):
                stop = first + (rows + tile) // tiles
                inputs, outputs = left[first:stop, down * depth :], sums[first:stop, across * _TILE_COLUMNS :]
                _multiply_tile(inputs, panels[down, across], outputs, down > 0)  # type: ignore[call-arg]
                first = stop


@intrinsic
def _multiply_tile(_: Any, left: Any, panel: Any, sums: Any, adds: Any) -> Any:
    """`sums = left @ panel`, or `+=`, in explicit vectors. A loop in Python would keep the sums in memory."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arrays = [context.make_array(signature.args[n])(context, builder, values[n]) for n in range(3)]
        for rows in range(1, TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", builder.extract_value(arrays[0].shape, 0), _index(rows))):
                _generate_tile(builder, rows, values[3], *arrays)

    return types.void(left, panel, sums, adds), generate


def _generate_tile(builder: Any, rows: int, adds: Any, left: Any, panel: Any, sums: Any) -> None:
    def address(array: Any, row: Any, column: Any, kind: Any = _VECTOR) -> Any:
        start = cgutils.pointer_add(builder, array.data, builder.mul(row, builder.extract_value(array.strides, 0)))
        return builder.bitcast(builder.gep(start, [column]), kind.as_pointer())

    def in_every_lane(number: Any) -> Any:
        first_lane = builder.insert_element(_ZEROS, number, _INT(0))
        return builder.shuffle_vector(first_lane, _ZEROS, ir.VectorType(_INT, LANES)(None))

    columns = range(0, _TILE_COLUMNS, LANES)
    places = {(row, column): address(sums, _index(row), _index(column)) for row in range(rows) for column in columns}
    held = {
        key: cgutils.alloca_once_value(builder, builder.select(adds, builder.load(place, align=4), _ZEROS))
        for key, place in places.items()
    }
    prefetch = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], _PREFETCH)
    with cgutils.for_range(builder, builder.extract_value(panel.shape, 0)) as loop:
        for column in range(0, _TILE_COLUMNS, _CACHE_LINE):
            later = address(panel, builder.add(loop.index, _index(_AHEAD)), _index(column), ir.IntType(8))
            builder.call(prefetch, [later, *_READ_INTO_FASTEST_CACHE])
        numbers = [builder.load(address(left, _index(row), loop.index, ir.FloatType())) for row in range(rows)]
        for column in columns:
            weights = builder.load(address(panel, loop.index, _index(column)), align=4)
            for row, number in enumerate(numbers):
                product, total = builder.fmul(in_every_lane(number), weights, flags=["contract"]), held[row, column]
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
    for key, place in places.items():
        builder.store(builder.load(held[key]), place, align=4)
