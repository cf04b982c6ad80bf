"""Random blocks of each type that has a kernel, and what gguf decodes them to."""

import gguf
import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.builder import Quant

NAMES = "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
each_kind = pytest.mark.parametrize(
    "kind", [Quant[name] for name in NAMES.split()], ids=NAMES.split()
)
# As the two bytes of a float, these make zeros, subnormals, infinities and NaNs of either sign.
EDGES = np.array([0, 0, 1, 3, 0x7B, 0x7C, 0x7E, 0x7F, 0x80, 0xFC, 0xFF], np.uint8)
seeds = st.integers(0, 2**32)


def random_bytes(kind, count, seed, pool=None):
    block, size = gguf.GGML_QUANT_SIZES[kind]
    pool = np.arange(256, dtype=np.uint8) if pool is None else pool
    return np.random.default_rng(seed).choice(pool, count // block * size)


def reference(raw, kind):
    with np.errstate(all="ignore"):
        return gguf.dequantize(raw, kind).reshape(-1)


class Repeating:
    """A source that holds one span of bytes over and over."""

    remote = False

    def __init__(self, raw):
        self.raw = raw

    def read_at(self, offset, size):
        assert offset % len(self.raw) == size % len(self.raw) == 0
        return self.raw * (size // len(self.raw))
