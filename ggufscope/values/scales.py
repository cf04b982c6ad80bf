"""Where each storage type keeps its floats, and the largest of them, found without decoding.

Only these can be NaN or infinite: the rest of a quantized block is integer codes. For example:

    Q8_0  | f16 d | 32 × i8 |
    Q4_K  | f16 d | f16 dmin | 12 bytes of scales | 128 bytes of codes |
    Q6_K  | 192 bytes of codes | 16 × i8 scales | f16 d |

The offsets are those of ggml-common.h, and the tests check them against `gguf.dequantize`.
"""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufscope.formats.ggml_types import TensorType
from ggufscope.formats.strings import ByteOrder
from ggufscope.values import fast


@dataclass(frozen=True, slots=True)
class FloatFormat:
    """A floating-point format, as bit patterns."""

    width: int
    magnitude: int
    """The mask that drops the sign."""
    non_finite: int
    """The smallest magnitude that is not finite."""
    nan: int
    """The smallest that is NaN."""
    fraction_bits: int

    def value(self, magnitude: int) -> float:
        """Of a finite magnitude."""
        exponent, fraction = divmod(magnitude, 1 << self.fraction_bits)
        bias = self.magnitude >> self.fraction_bits + 1
        if exponent:
            fraction += 1 << self.fraction_bits
        return math.ldexp(fraction, max(exponent, 1) - bias - self.fraction_bits)


_F16 = FloatFormat(2, 0x7FFF, 0x7C00, 0x7C01, 10)
_BF16 = FloatFormat(2, 0x7FFF, 0x7F80, 0x7F81, 7)
_F32 = FloatFormat(4, 2**31 - 1, 0xFF << 23, (0xFF << 23) + 1, 23)
_F64 = FloatFormat(8, 2**63 - 1, 0x7FF << 52, (0x7FF << 52) + 1, 52)
_E8M0 = FloatFormat(1, 0xFF, 0xFF, 0xFF, 0)


@dataclass(frozen=True, slots=True)
class Scales:
    """The floats of one block: `count` of them side by side, from byte `offset`."""

    encoding: FloatFormat
    offset: int = 0
    count: int = 1
    in_nibbles: bool = False
    """One f16, spread over the top nibbles of the `count` words, least significant first."""

    @property
    def per_block(self) -> int:
        return 1 if self.in_nibbles else self.count

    def magnitudes(
        self, data: NDArray[np.uint8], kind: TensorType, order: ByteOrder
    ) -> NDArray[Any]:
        """Their bit patterns without the sign, in whole blocks of data, as a flat array.

        These sort as the numbers do, with infinity and NaN last.
        """
        width, step = self.encoding.width, kind.block_bytes
        # Taking a block's floats as one wider word halves the strided reads.
        words = np.ndarray(len(data) // step, _WORDS[width * self.count], data, self.offset, step)
        if step > width:
            words = words.copy().view(_WORDS[width])
        if order != sys.byteorder:
            words = words.byteswap()
        if self.in_nibbles:
            low, second, third, high = words.reshape(-1, self.count).T >> 12
            words = low | second << 4 | third << 8 | high << 12
        found: NDArray[Any] = words & self.encoding.magnitude
        return found

    def byte_of(self, index: int, kind: TensorType) -> int:
        """Where the float with this place in `magnitudes` lies in the data."""
        block, place = divmod(index, self.per_block)
        return block * kind.block_bytes + self.offset + place * self.encoding.width


_WORDS = {width: np.dtype(f"u{width}") for width in (1, 2, 4, 8)}
_LAYOUTS = {
    "F16": Scales(_F16),
    "BF16": Scales(_BF16),
    "F32 Q8_K": Scales(_F32),
    "F64": Scales(_F64),
    "Q1_0 Q2_0 Q4_0 Q5_0 Q8_0 IQ4_NL IQ4_XS": Scales(_F16),
    "IQ1_S IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S": Scales(_F16),
    "Q4_1 Q5_1 Q8_1 Q4_K Q5_K": Scales(_F16, count=2),
    "Q2_K": Scales(_F16, 80, count=2),
    "Q3_K": Scales(_F16, 108),
    "Q6_K": Scales(_F16, 208),
    "TQ1_0": Scales(_F16, 52),
    "TQ2_0": Scales(_F16, 64),
    "IQ1_M": Scales(_F16, 48, count=4, in_nibbles=True),
    "MXFP4": Scales(_E8M0),
    # ggml decodes every bit pattern of these to a finite number.
    "I8 I16 I32 I64 NVFP4": None,
}
SCALES = {name: scales for names, scales in _LAYOUTS.items() for name in names.split()}
"""By type name. A type that is absent cannot be scanned."""


SEGMENTS = 16
# Up to this many bytes, copying parts together costs less than a call to numpy for each.
_SMALL = 2**14

Alike = Mapping[tuple[TensorType, int], Mapping[int, int]]
"""By type and size in bytes: the number of each part, and the byte where it starts."""


class Peaks(NamedTuple):
    """With an entry for each part. Magnitudes are bit patterns, and 0 in a type without floats."""

    maxima: NDArray[np.uint64]
    """The largest magnitude in each of its SEGMENTS segments."""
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
