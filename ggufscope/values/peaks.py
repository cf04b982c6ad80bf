"""The largest floats in the parts of tensors that one read holds, found without decoding."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufscope.formats.ggml_types import TensorType
from ggufscope.formats.strings import ByteOrder
from ggufscope.values import fast
from ggufscope.values.scales import SCALES

SEGMENTS = 16
# Up to this many bytes, copying parts together costs less than a call to numpy for each.
_SMALL = 2**14

Alike = Mapping[tuple[TensorType, int], Mapping[int, int]]
"""By type and size in bytes: the number of each part, and the byte where it starts."""


class Peaks(NamedTuple):
    """With an entry for each part. Magnitudes are bit patterns, and 0 in a type without floats."""

    maxima: NDArray[np.uint64]
    """The largest magnitude in each of its SEGMENTS stretches."""
    places: NDArray[np.intp]
    """Which of its floats is the first with the largest."""


def peaks_of(whole: NDArray[np.uint8], parts: Alike, order: ByteOrder) -> Peaks:
    count = sum(map(len, parts.values()))
    found = Peaks(np.zeros((count, SEGMENTS), np.uint64), np.zeros(count, np.intp))
    kernel, table = fast.kernel("peaks") if order == "little" else None, []
    for (kind, size), starts in parts.items():
        if not (scales := SCALES[kind.name]):
            continue
        if kernel and scales.encoding.width == 2 and not scales.in_nibbles:
            layout = size // kind.block_bytes * scales.count, kind.block_bytes, scales.count - 1
            table += [(n, start + scales.offset, *layout) for n, start in starts.items()]
        elif size <= _SMALL and len(starts) > 1:
            joined = np.concatenate([whole[start : start + size] for start in starts.values()])
            rows = scales.magnitudes(joined, kind, order).reshape(len(starts), -1)
            found.maxima[list(starts)] = np.maximum.reduceat(rows, _edges(rows.shape[1]), axis=1)
            found.places[list(starts)] = rows.argmax(axis=1)
        else:
            for number, start in starts.items():
                _fill(found, number, scales.magnitudes(whole[start : start + size], kind, order))
    if kernel and table:
        kernel(whole, np.array(table, np.intp), *found)
    return found


@lru_cache(maxsize=256)
def _edges(count: int) -> NDArray[np.intp]:
    return np.arange(SEGMENTS) * count // SEGMENTS


def _fill(found: Peaks, number: int, magnitudes: NDArray[np.unsignedinteger[Any]]) -> None:
    count = len(magnitudes)
    found.maxima[number] = maxima = np.maximum.reduceat(magnitudes, _edges(count))
    low = int(maxima.argmax()) * count // SEGMENTS
    found.places[number] = low + magnitudes[low : low + count // SEGMENTS + 1].argmax()
