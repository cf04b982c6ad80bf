"""Loops that reduce values as they are decoded, a tile at a time, without the interpreter lock.

A loop reads a tensor through three arguments: the address of its type's decoder, its bytes, and
how many of those make a tile. Nothing here checks a bound.

numba renews a cached kernel when the kernel's own file changes. After a change to `lanes.py`
alone, delete the `__pycache__` beside it.
"""

from typing import Any

import numpy as np
from numba import cfunc, float32, float64, int32, njit, types

from ggufscope.values.fast import LANES, TILE
from ggufscope.values.kernels import decoders
from ggufscope.values.kernels.lanes import (
    call,
    equal,
    floats,
    larger,
    largest,
    magnitude,
    new_tile,
    pointer_to,
    repeat,
    smaller,
    to_double,
    total,
)

Array = Any
# Each lane adds up to 16 squares in float32, and then goes on in float64.
_RUN = 16 * LANES


def decode(decoder: int, raw: Array, out: Array) -> None:
    call(decoder, pointer_to(raw, 0), pointer_to(out, 0), len(out))


def measure(decoder: int, raw: Array, step: int, count: int) -> tuple[float, ...]:
    """Minimum, maximum, zeros, sum and sum of squares. A NaN or an infinity spoils the sums."""
    values = new_tile()
    low, high, zero = repeat(float32(np.inf)), repeat(float32(-np.inf)), repeat(float32(0))
    zeros, sums, squares = repeat(int32(0)), repeat(float64(0)), repeat(float64(0))
    for start in range(0, count, TILE):
        size = min(TILE, count - start)
        call(decoder, pointer_to(raw, start // TILE * step), values, size)
        for at in range(0, size, LANES):
            x = floats(values, at)
            wide = to_double(x)
            low, high, zeros = smaller(low, x), larger(high, x), zeros + equal(x, zero)
            sums, squares = sums + wide, squares + wide * wide
    return -largest(low * -1), largest(high), total(zeros), total(sums), total(squares)


def compare(
    decoder_a: int,
    raw_a: Array,
    step_a: int,
    decoder_b: int,
    raw_b: Array,
    step_b: int,
    count: int,
    rows: Array,
) -> tuple[float, float]:
    """Fills a column of `rows` for each row of values, with the squares of A, B and A − B.

    Returns the largest magnitudes of A − B and B. A NaN or an infinity spoils the sums.
    """
    a, b = new_tile(), new_tile()
    worst = peak = zero = repeat(float32(0))
    row_a = row_b = row_errors = repeat(float64(0))
    row, length = 0, count // rows.shape[1]
    for start in range(0, count, TILE):
        first, size = 0, min(TILE, count - start)
        call(decoder_a, pointer_to(raw_a, start // TILE * step_a), a, size)
        call(decoder_b, pointer_to(raw_b, start // TILE * step_b), b, size)
        while first < size:
            row_end = (row + 1) * length - start
            stop = min(first + _RUN, size, row_end)
            squares_a = squares_b = errors = zero
            for at in range(first, stop, LANES):
                x, y = floats(a, at), floats(b, at)
                error = x - y
                squares_a, squares_b = squares_a + x * x, squares_b + y * y
                errors = errors + error * error
                worst, peak = larger(worst, magnitude(error)), larger(peak, magnitude(y))
            row_a, row_b = row_a + to_double(squares_a), row_b + to_double(squares_b)
            row_errors, first = row_errors + to_double(errors), stop
            if stop == row_end:
                rows[0, row], rows[1, row] = total(row_a), total(row_b)
                rows[2, row] = total(row_errors)
                row_a = row_b = row_errors = repeat(float64(0))
                row += 1
    return largest(worst), largest(peak)


_BYTES = types.Array(types.uint8, 1, "C", readonly=True)
_TENSOR = (types.intp, _BYTES, types.intp)
_DECODER = types.void(types.CPointer(types.uint8), types.CPointer(types.float32), types.intp)

LOOPS = {
    "decode": (decode, (types.intp, _BYTES, types.float32[::1])),
    "measure": (measure, (*_TENSOR, types.intp)),
    "compare": (compare, (*_TENSOR, *_TENSOR, types.intp, types.float64[:, ::1])),
}


def compile_decoder(type_name: str) -> Any:
    """Compile a decoder, or take it from numba's cache. None for a type that has none."""
    function = decoders.BY_TYPE.get(type_name)
    return function and cfunc(_DECODER, cache=True)(function)


def compile_loop(name: str) -> Any:
    function, signature = LOOPS[name]
    return njit([signature], cache=True, nogil=True, no_cfunc_wrapper=True)(function)
