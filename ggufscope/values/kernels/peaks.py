"""The loop of the scan, for types whose floats have 16 bits. Nothing here checks a bound."""

from typing import Any

from numba import int32, njit

from ggufscope.values.fast import LANES
from ggufscope.values.kernels.lanes import Pointer, larger, largest, pointer_to, repeat, word, words

Array = Any

_helper = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@_helper
def _magnitude(first: Pointer, index: int, step: int, paired: int) -> int:
    found: int = word(first, (index >> paired) * step + 2 * (index & paired)) & 0x7FFF
    return found


@_helper
def _peak(first: Pointer, low: int, high: int, step: int, paired: int) -> int:
    peaks = repeat(int32(0))
    while step == 2 and low + LANES <= high:
        peaks, low = larger(peaks, words(first, 2 * low) & 0x7FFF), low + LANES
    peak: int = largest(peaks)
    for index in range(low, high):
        peak = max(peak, _magnitude(first, index, step, paired))
    return peak


def find(raw: Array, parts: Array, maxima: Array, places: Array) -> None:
    """Fills in each part's row of `maxima`, and which float is the first at its peak.

    A row of `parts` holds the part's number, the byte of its first float, how many floats it has,
    the bytes of a block, and 1 if a block has two floats.
    """
    segments = maxima.shape[1]
    for row in range(len(parts)):
        number, first, count = parts[row, 0], pointer_to(raw, parts[row, 1]), parts[row, 2]
        step, paired, peak, place = parts[row, 3], parts[row, 4], 0, 0
        for segment in range(segments):
            low = segment * count // segments
            high = max((segment + 1) * count // segments, low + 1)
            maxima[number, segment] = found = _peak(first, low, high, step, paired)
            if found > peak:
                peak, place = found, low
        while _magnitude(first, place, step, paired) < peak:
            place += 1
        places[number] = place
