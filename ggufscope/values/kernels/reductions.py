"""Loops that reduce values as they are decoded, a tile at a time, without the interpreter lock.

Their first arguments are `Feed.arguments`. Nothing here checks a bound.
"""

from typing import Any

import numpy as np
from numba import float32, float64, int32

from ggufscope.values.fast import LANES, TILE
from ggufscope.values.kernels.lanes import (
    call,
    equal,
    floats,
    larger,
    largest,
    new_tile,
    pointer_to,
    repeat,
    smaller,
    to_double,
    total,
)

Array = Any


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
