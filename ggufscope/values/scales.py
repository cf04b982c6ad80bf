"""Where each storage type keeps its floats, and the largest of them, found without decoding.

Only these can be NaN or infinite: the rest of a quantized block is integer codes. For example:

    Q8_0  | f16 d | 32 × i8 |
    Q4_K  | f16 d | f16 dmin | 12 bytes of scales | 128 bytes of codes |
    Q6_K  | 192 bytes of codes | 16 × i8 scales | f16 d |

The offsets are those of ggml-common.h, and the tests check them against `gguf.dequantize`.
"""

import math
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufscope.formats.ggml_types import TensorType
from ggufscope.formats.strings import ByteOrder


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


def segment_peaks(magnitudes: NDArray[Any]) -> tuple[list[int], int]:
    """The largest magnitude in each of SEGMENTS segments, and where the largest of all first is."""
    count = len(magnitudes)
    maxima = np.maximum.reduceat(magnitudes, _edges(count))
    low = int(maxima.argmax()) * count // SEGMENTS
    return maxima.tolist(), low + int(magnitudes[low : low + count // SEGMENTS + 1].argmax())


@lru_cache(maxsize=256)
def _edges(count: int) -> NDArray[np.intp]:
    return np.arange(SEGMENTS) * count // SEGMENTS
