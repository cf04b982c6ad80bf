"""Stored bytes become numbers: the gguf package's decoders, plain types and big-endian files."""

import sys
from functools import cache
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from ggufscope.formats.ggml_types import TensorType
from ggufscope.formats.strings import ByteOrder
from ggufscope.values import fast

Numbers = NDArray[Any]

_PLAIN = {"F32": "f4", "F64": "f8", "I8": "i1", "I16": "i2", "I32": "i4", "I64": "i8"}
# Where a block's 16-bit fields start. The other types pack bits into wider words, and nothing
# says how those are laid out in a big-endian file.
_WORDS = {
    **dict.fromkeys(("F16", "BF16", "Q4_0", "Q8_0", "IQ4_NL"), (0,)),
    **dict.fromkeys(("Q4_1", "Q4_K", "Q5_K"), (0, 2)),
    **dict.fromkeys(("MXFP4", "NVFP4"), ()),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
    "TQ1_0": (52,),
    "TQ2_0": (64,),
}


def has_decoder(kind: TensorType) -> bool:
    return kind.name in _PLAIN or kind.name == "F16" or _decoder(kind.name) is not None


def swappable(kind: TensorType) -> bool:
    """Whether it is known how a big-endian file stores this type."""
    return kind.name in _PLAIN or kind.name in _WORDS


def decoded_dtype(kind: TensorType) -> np.dtype[Any]:
    """float32, but for F64 and the integer types, which keep their own."""
    return np.dtype(_PLAIN.get(kind.name, "f4"))


def decode(raw: NDArray[np.uint8], kind: TensorType, order: ByteOrder) -> Numbers:
    """Whole blocks, as a flat array that may share memory with `raw`."""
    if code := _PLAIN.get(kind.name):
        return raw.view(("<" if order == "little" else ">") + code).astype(code, copy=False)
    blocks = raw.reshape(-1, kind.block_bytes)
    if order != sys.byteorder:
        blocks = _swapped(blocks, _WORDS.get(kind.name, ()))
    if (compiled := _by_kernel(blocks, kind)) is not None:
        return compiled
    if kind.name == "F16":
        return _widened(blocks.view(np.uint16).reshape(-1))
    with np.errstate(all="ignore"):  # a scale may be NaN or infinite
        values: Numbers = _decoder(kind.name).dequantize_blocks(blocks)
    return values.reshape(-1)


def _by_kernel(blocks: NDArray[np.uint8], kind: TensorType) -> Numbers | None:
    count = len(blocks) * kind.block_size
    if count % fast.LANES:
        return None
    if not (decoder := fast.decoder(kind.name)) or not (kernel := fast.kernel("decode")):
        return None
    values = np.empty(count, np.float32)
    kernel(decoder, blocks.ravel(), values)
    return values


@cache
def _decoder(name: str) -> Any:
    """The class that `gguf.dequantize` calls, 16 rows at a time, and then copies the result of."""
    decoder = getattr(gguf.quants, name, None)
    if decoder is not None:
        decoder.init_grid()
    return decoder


def _widened(halves: NDArray[np.uint16]) -> Numbers:
    """F16 to float32, by moving the bits into place: three times as fast as numpy's conversion."""
    signed = halves.view(np.int16)
    if signed.max(initial=0) >= 0x7C00 or halves.max(initial=0) >= 0xFC00:  # NaN or infinity
        with np.errstate(all="ignore"):
            return gguf.dequantize(halves, gguf.GGMLQuantizationType.F16)
    bits = np.left_shift(signed, 13, dtype=np.int32).view(np.uint32)
    bits &= np.uint32(0x8FFFE000)  # the sign was extended into the exponent
    values = bits.view(np.float32)
    values *= np.float32(2.0 ** (127 - 15))  # from one exponent bias to the other
    return values


def _swapped(blocks: NDArray[np.uint8], words: tuple[int, ...]) -> NDArray[np.uint8]:
    swapped = blocks.copy()
    for at in words:
        swapped[:, at], swapped[:, at + 1] = blocks[:, at + 1], blocks[:, at]
    return swapped
