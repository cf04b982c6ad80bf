"""Instructions on a square of 16 groups of 16 values, for work that gives each group a lane."""

from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import Any

from llvmlite import ir
from numba import types

from ggufscope.values.fast import LANES
from ggufscope.values.kernels.lanes import FLOATS, instruction

_ROW = ir.VectorType(ir.FloatType(), LANES)
_I32 = ir.IntType(32)


def _rows(builder: Any, square: Any) -> list[Any]:
    first = builder.bitcast(square, _ROW.as_pointer())
    return [builder.gep(first, [_I32(number)]) for number in range(LANES)]


def _load(builder: Any, square: Any) -> list[Any]:
    return [builder.load(place, align=1) for place in _rows(builder, square)]


def _store(builder: Any, square: Any, rows: list[Any]) -> None:
    for place, row in zip(_rows(builder, square), rows, strict=True):
        builder.store(row, place, align=1)


# Each step makes two rows of two others, by one cheap instruction each. Here are the places that
# the first row takes, and how much further on the second's are. From 16 on, they are the other's.
_EVEN_QUARTERS = [first + n for first in (0, 8, 16, 24) for n in range(4)]
_STEPS = (
    ([first + n for first in (0, 4, 8, 12) for n in (0, 16, 1, 17)], 2),
    ([first + n for first in (0, 4, 8, 12) for n in (0, 1, 16, 17)], 2),
    (_EVEN_QUARTERS, 4),
    (_EVEN_QUARTERS, 4),
)


@instruction(types.none)
def transpose(builder: Any, source: Any, at: Any, square: Any) -> None:
    """The 256 values from `at`."""
    rows = _load(builder, builder.gep(source, [at]))
    for apart, (places, further) in zip((1, 2, 4, 8), _STEPS, strict=True):
        masks = [ir.VectorType(_I32, LANES)([n + more for n in places]) for more in (0, further)]
        for low in (n for n in range(LANES) if not n & apart):
            pair = rows[low], rows[low + apart]
            rows[low], rows[low + apart] = (builder.shuffle_vector(*pair, m) for m in masks)
    _store(builder, square, [rows[first + n] for first in (0, 4, 8, 12) for n in (0, 2, 1, 3)])


def _network() -> Iterator[tuple[int, int]]:
    """The exchanges of Batcher's merge sort (Knuth's algorithm 5.2.2M)."""
    for bit in (8, 4, 2, 1):
        passes = [(bit, 0), *((top - bit, bit) for top in (8, 4, 2) if top > bit)]
        for apart, wanted in passes:
            yield from ((n, n + apart) for n in range(LANES - apart) if n & bit == wanted)


@instruction(FLOATS)
def sort_along(builder: Any, carried: Any, keys: Any) -> Any:
    """Sorts each lane of `keys`, and moves `carried` alike. Gives 1 where that is not sorted."""
    squares = _load(builder, carried), _load(builder, keys)
    for low, high in _network():
        falls = builder.fcmp_ordered(">", squares[1][low], squares[1][high])
        for rows in squares:
            x, y = rows[low], rows[high]
            rows[low], rows[high] = builder.select(falls, y, x), builder.select(falls, x, y)
    _store(builder, carried, squares[0])
    _store(builder, keys, squares[1])
    unsorted = (builder.fcmp_ordered(">", x, y) for x, y in pairwise(squares[0]))
    return builder.uitofp(reduce(builder.or_, unsorted), _ROW)


@instruction(FLOATS)
def sort_both(builder: Any, first: Any, second: Any) -> Any:
    """Sorts each lane of two squares. Gives 1 where two places had opposite orders, or else 0.

    Until an exchange finds such places, each value keeps its partner in the other square. If none
    does, the pairs end up sorted by both values, so there were no such places.
    """
    squares = _load(builder, first), _load(builder, second)
    opposite = ir.VectorType(ir.IntType(1), LANES)(None)
    for low, high in _network():
        rises, falls = [], []
        for rows in squares:
            x, y = rows[low], rows[high]
            rises.append(builder.fcmp_ordered("<", x, y))
            falls.append(builder.fcmp_ordered(">", x, y))
            rows[low], rows[high] = builder.select(rises[-1], x, y), builder.select(falls[-1], x, y)
        for rise, fall in zip(rises, reversed(falls), strict=True):
            opposite = builder.or_(opposite, builder.and_(rise, fall))
    _store(builder, first, squares[0])
    _store(builder, second, squares[1])
    return builder.uitofp(opposite, _ROW)
