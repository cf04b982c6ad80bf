"""A decoder for each common type, named after it. Each gives the very bits that gguf's does.

A decoder writes `count` values, a multiple of 16 and of the block size, from little-endian `raw`.
The layouts are those of ggml-common.h. `d` is a block's F16 scale, and `m` its F16 offset.
"""

import gguf
import numpy as np
from numba import int32, njit

from ggufscope.values.kernels.lanes import (
    Lanes,
    Pointer,
    bits_of,
    floats,
    from_bits,
    from_half,
    lane,
    pick,
    pointer_to,
    repeat,
    signed_bytes,
    store,
    to_float,
    unsigned_bytes,
    word,
    words,
)

_IQ4_LEVELS = np.array(gguf.quants.IQ4_NL.kvalues, np.float32)
_MXFP4_LEVELS = np.array(gguf.quants.MXFP4.kvalues, np.float32)

_helper = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@_helper
def _half(raw: Pointer, at: int) -> Lanes:
    return from_half(repeat(word(raw, at)))


@_helper
def _scale_and_minimum(raw: Pointer, at: int, group: int) -> tuple[int, int]:
    """Eight pairs of 6-bit numbers in 12 bytes. The last four are split in a nibble and 2 bits."""
    if group < 4:
        return int32(raw[at + group] & 63), int32(raw[at + group + 4] & 63)
    nibbles, first, second = raw[at + group + 4], raw[at + group - 4], raw[at + group]
    return int32(nibbles & 15 | first >> 6 << 4), int32(nibbles >> 4 | second >> 6 << 4)


def f32(raw: Pointer, out: Pointer, count: int) -> None:
    for step in range(count >> 4):
        store(out, 16 * step, floats(raw, 64 * step))


def f16(raw: Pointer, out: Pointer, count: int) -> None:
    for step in range(count >> 4):
        store(out, 16 * step, from_half(words(raw, 32 * step)))


def bf16(raw: Pointer, out: Pointer, count: int) -> None:
    for step in range(count >> 4):
        store(out, 16 * step, from_bits(words(raw, 32 * step) << 16))


def q4_0(raw: Pointer, out: Pointer, count: int) -> None:
    """| d | 16 bytes: the low nibbles are the first half of the values |"""
    for block in range(count >> 5):
        d, codes = _half(raw, 18 * block), unsigned_bytes(raw, 18 * block + 2)
        store(out, 32 * block, d * to_float((codes & 15) - 8))
        store(out, 32 * block + 16, d * to_float((codes >> 4) - 8))


def q4_1(raw: Pointer, out: Pointer, count: int) -> None:
    """| d | m | 16 bytes of nibbles |"""
    for block in range(count >> 5):
        at = 20 * block
        d, m, codes = _half(raw, at), _half(raw, at + 2), unsigned_bytes(raw, at + 4)
        store(out, 32 * block, d * to_float(codes & 15) + m)
        store(out, 32 * block + 16, d * to_float(codes >> 4) + m)


def q5_0(raw: Pointer, out: Pointer, count: int) -> None:
    """| d | 32 fifth bits | 16 bytes of nibbles |"""
    for block in range(count >> 5):
        at = 22 * block
        d, codes = _half(raw, at), unsigned_bytes(raw, at + 6)
        first = codes & 15 | bits_of(word(raw, at + 2)) << 4
        second = codes >> 4 | bits_of(word(raw, at + 4)) << 4
        store(out, 32 * block, d * to_float(first - 16))
        store(out, 32 * block + 16, d * to_float(second - 16))


def q5_1(raw: Pointer, out: Pointer, count: int) -> None:
    """| d | m | 32 fifth bits | 16 bytes of nibbles |"""
    for block in range(count >> 5):
        at = 24 * block
        d, m, codes = _half(raw, at), _half(raw, at + 2), unsigned_bytes(raw, at + 8)
        first = codes & 15 | bits_of(word(raw, at + 4)) << 4
        second = codes >> 4 | bits_of(word(raw, at + 6)) << 4
        store(out, 32 * block, d * to_float(first) + m)
        store(out, 32 * block + 16, d * to_float(second) + m)


def q8_0(raw: Pointer, out: Pointer, count: int) -> None:
    """| d | 32 × i8 |"""
    for block in range(count >> 5):
        d = _half(raw, 34 * block)
        store(out, 32 * block, d * to_float(signed_bytes(raw, 34 * block + 2)))
        store(out, 32 * block + 16, d * to_float(signed_bytes(raw, 34 * block + 18)))


def q2_k(raw: Pointer, out: Pointer, count: int) -> None:
    """| 16 × (scale, minimum) nibbles | 64 bytes of 2-bit codes | d | m |"""
    for block in range(count >> 8):
        at = 84 * block
        packed = unsigned_bytes(raw, at)
        scales = _half(raw, at + 80) * to_float(packed & 15)
        minima = _half(raw, at + 82) * to_float(packed >> 4)
        for group in range(16):
            codes = unsigned_bytes(raw, at + 16 + 32 * (group >> 3) + 16 * (group & 1))
            levels = to_float(codes >> (group & 6) & 3)
            store(out, 256 * block + 16 * group, levels * lane(scales, group) - lane(minima, group))


def q3_k(raw: Pointer, out: Pointer, count: int) -> None:
    """| 32 bytes of third bits | 64 bytes of 2-bit codes | 16 × 6-bit scale | d |"""
    for block in range(count >> 8):
        at = 110 * block
        d = _half(raw, at + 108)
        for group in range(16):
            nibble = raw[at + 96 + (group & 7)] >> 4 * (group >> 3) & 15
            top = raw[at + 104 + (group & 3)] >> 2 * (group >> 2) & 3
            side = at + 16 * (group & 1)
            low = unsigned_bytes(raw, side + 32 + 32 * (group >> 3)) >> (group & 6) & 3
            high = unsigned_bytes(raw, side) >> (group >> 1) & 1
            scale = d * (int32(nibble | top << 4) - 32)
            store(out, 256 * block + 16 * group, scale * to_float((low | high << 2) - 4))


def q4_k(raw: Pointer, out: Pointer, count: int) -> None:
    """| d | m | 8 × 6-bit (scale, minimum) | 128 bytes of nibbles |"""
    for block in range(count >> 8):
        at = 144 * block
        d, m = _half(raw, at), _half(raw, at + 2)
        for group in range(8):
            scale, minimum = _scale_and_minimum(raw, at + 4, group)
            for side in range(2):
                codes = unsigned_bytes(raw, at + 16 + 32 * (group >> 1) + 16 * side)
                levels = to_float(codes >> 4 * (group & 1) & 15)
                store(out, 256 * block + 32 * group + 16 * side, d * scale * levels - m * minimum)


def q5_k(raw: Pointer, out: Pointer, count: int) -> None:
    """| d | m | 8 × 6-bit (scale, minimum) | 32 bytes of fifth bits | 128 bytes of nibbles |"""
    for block in range(count >> 8):
        at = 176 * block
        d, m = _half(raw, at), _half(raw, at + 2)
        for group in range(8):
            scale, minimum = _scale_and_minimum(raw, at + 4, group)
            for side in range(2):
                codes = unsigned_bytes(raw, at + 48 + 32 * (group >> 1) + 16 * side)
                high = unsigned_bytes(raw, at + 16 + 16 * side) >> group & 1
                levels = to_float(codes >> 4 * (group & 1) & 15 | high << 4)
                store(out, 256 * block + 32 * group + 16 * side, d * scale * levels - m * minimum)


def q6_k(raw: Pointer, out: Pointer, count: int) -> None:
    """| 128 bytes of nibbles | 64 bytes of top 2 bits | 16 × i8 scale | d |"""
    for block in range(count >> 8):
        at = 210 * block
        scales = _half(raw, at + 208) * to_float(signed_bytes(raw, at + 192))
        for group in range(16):
            nibbles = unsigned_bytes(raw, at + 64 * (group >> 3) + 16 * (group & 3))
            tops = unsigned_bytes(raw, at + 128 + 32 * (group >> 3) + 16 * (group & 1))
            codes = nibbles >> (group & 4) & 15 | (tops >> (group & 6) & 3) << 4
            store(out, 256 * block + 16 * group, to_float(codes - 32) * lane(scales, group))


def iq4_nl(raw: Pointer, out: Pointer, count: int) -> None:
    """| d | 16 bytes of nibbles, each the number of a level |"""
    levels = floats(pointer_to(_IQ4_LEVELS, 0), 0)
    for block in range(count >> 5):
        d, codes = _half(raw, 18 * block), unsigned_bytes(raw, 18 * block + 2)
        store(out, 32 * block, d * pick(levels, codes & 15))
        store(out, 32 * block + 16, d * pick(levels, codes >> 4))


def iq4_xs(raw: Pointer, out: Pointer, count: int) -> None:
    """| d | top 2 bits of 8 scales | their nibbles | 128 bytes of nibbles, as in IQ4_NL |"""
    levels = floats(pointer_to(_IQ4_LEVELS, 0), 0)
    for block in range(count >> 8):
        at = 136 * block
        d = _half(raw, at)
        for group in range(8):
            nibble = raw[at + 4 + (group >> 1)] >> 4 * (group & 1) & 15
            scale = d * (int32(nibble | (word(raw, at + 2) >> 2 * group & 3) << 4) - 32)
            codes = unsigned_bytes(raw, at + 8 + 16 * group)
            store(out, 256 * block + 32 * group, scale * pick(levels, codes & 15))
            store(out, 256 * block + 32 * group + 16, scale * pick(levels, codes >> 4))


def mxfp4(raw: Pointer, out: Pointer, count: int) -> None:
    """| exponent | 16 bytes of nibbles | The levels are doubled, so the scale is halved."""
    levels = floats(pointer_to(_MXFP4_LEVELS, 0), 0)
    for block in range(count >> 5):
        exponent, codes = int32(raw[17 * block]), unsigned_bytes(raw, 17 * block + 1)
        d = from_bits(repeat(int32(exponent - 1 << 23 if exponent > 1 else 1 << 21 + exponent)))
        store(out, 32 * block, d * pick(levels, codes & 15))
        store(out, 32 * block + 16, d * pick(levels, codes >> 4))


BY_TYPE = {
    decoder.__name__.upper(): decoder
    for decoder in (
        *(f32, f16, bf16, q4_0, q4_1, q5_0, q5_1, q8_0),
        *(q2_k, q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs, mxfp4),
    )
}
