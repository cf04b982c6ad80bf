"""The loop that compares two tensors as they are decoded. Nothing here checks a bound."""

from typing import Any

from numba import float32, float64, njit

from ggufscope.values.fast import LANES, TILE
from ggufscope.values.kernels.groups import sort_along, sort_both, transpose
from ggufscope.values.kernels.lanes import (
    Pointer,
    call,
    floats,
    larger,
    largest,
    magnitude,
    new_tile,
    pointer_to,
    repeat,
    smaller,
    store,
    to_double,
    total,
)

Array = Any
_SQUARE = LANES * LANES
_GROUPS = TILE // LANES

_helper = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@_helper
def _group_sums(
    levels: Pointer, source: Pointer, at: int, out: Pointer, sharp: float, floor: float
) -> None:
    """For 16 groups, what `compare.tensors.order.row_sums` adds up, in its very arithmetic."""
    a, b, zero = new_tile(), new_tile(), repeat(float32(0))
    transpose(levels, at, a)
    transpose(source, at, b)
    errors = squares = above = below = zero
    for row in range(0, _SQUARE, LANES):
        x, y = floats(a, row), floats(b, row)
        errors, squares = errors + (x - y) * (x - y), squares + y * y
    inverted = sort_along(a, b)
    if largest(inverted):  # or only a tie in the source, which takes twice the work to tell
        inverted = sort_both(a, b)
    for row in range(0, _SQUARE - LANES, LANES):
        x, next_x = floats(a, row), floats(a, row + LANES)
        y, next_y = floats(b, row), floats(b, row + LANES)
        step, middle = next_x - x, next_x + x
        steepness = step / (next_y - y + step * sharp + 1e-30)
        weighted = steepness * steepness * middle
        above, below = above + weighted * middle, below + weighted * (next_y + y)
    size, group = squares + floor, at // LANES
    store(out, group, inverted)
    store(out, group + _GROUPS, errors)
    store(out, group + 2 * _GROUPS, squares)
    store(out, group + 3 * _GROUPS, smaller(errors / size, repeat(float32(1))))
    store(out, group + 4 * _GROUPS, above / size)
    store(out, group + 5 * _GROUPS, below / size)


@_helper
def _sum_of(values: Pointer, start: int, stop: int) -> float:
    whole = stop - (stop - start) % LANES
    sums = repeat(float64(0))
    for at in range(start, whole, LANES):
        sums = sums + to_double(floats(values, at))
    found: float = total(sums)
    for at in range(whole, stop):
        found += values[at]
    return found


def compare(
    decoder_a: int,
    raw_a: Array,
    step_a: int,
    decoder_b: int,
    raw_b: Array,
    step_b: int,
    count: int,
    rows: Array,
    levels_first: bool,
    sharp: float,
    floor: float,
) -> tuple[float, ...]:
    """The sums of squares of A, B and A − B, and the largest magnitudes of A − B and B.

    A NaN or an infinity spoils the sums. If `rows` has a column for each row of the values, the
    six sums of the order test are added to it.
    """
    a, b, by_group = new_tile(), new_tile(), new_tile()
    levels, source = (a, b) if levels_first else (b, a)
    worst = peak = zero = repeat(float32(0))
    all_a = all_b = all_errors = repeat(float64(0))
    for start in range(0, count, TILE):
        size = min(TILE, count - start)
        call(decoder_a, pointer_to(raw_a, start // TILE * step_a), a, size)
        call(decoder_b, pointer_to(raw_b, start // TILE * step_b), b, size)
        for first in range(0, size, _SQUARE):
            squares_a = squares_b = errors = zero  # float32 is enough for 16 terms
            for at in range(first, min(first + _SQUARE, size), LANES):
                x, y = floats(a, at), floats(b, at)
                error = x - y
                squares_a, squares_b = squares_a + x * x, squares_b + y * y
                errors = errors + error * error
                worst, peak = larger(worst, magnitude(error)), larger(peak, magnitude(y))
            all_a, all_b = all_a + to_double(squares_a), all_b + to_double(squares_b)
            all_errors = all_errors + to_double(errors)
        if rows.shape[1]:
            for first in range(0, size, _SQUARE):  # lanes past `size` are not read below
                _group_sums(levels, source, first, by_group, sharp, floor)
            length = count // rows.shape[1]
            for row in range(start // length, (start + size - 1) // length + 1):
                low = max(row * length - start, 0) // LANES
                high = min((row + 1) * length - start, size) // LANES
                for n in range(6):
                    rows[n, row] += _sum_of(by_group, n * _GROUPS + low, n * _GROUPS + high)
    return total(all_a), total(all_b), total(all_errors), largest(worst), largest(peak)
