"""Each decoding kernel against that of an optimized ggml (GGUFSCOPE_LLAMA_CPP), on one core."""

import os
import sys
from functools import partial

import numpy as np

from ggufscope.formats.ggml_types import tensor_type
from ggufscope.values import fast
from tests.benchmarks.measure import Row, seconds_of
from tests.support.blocks import NAMES
from tests.support.builder import Quant
from tests.support.quantizers import Ggml

COUNT = 2**17
"""Few enough that a core's cache holds them, so that memory does not set the pace."""
CALLS = 8


def repeatedly(function):
    for _ in range(CALLS):
        function()


def rows(inputs):
    if not os.environ.get("GGUFSCOPE_LLAMA_CPP"):
        print("GGUFSCOPE_LLAMA_CPP is not set, so the kernels are not timed.", file=sys.stderr)
        return
    fast.expect(fast.WORTH_LOADING)
    ggml, values = Ggml(), np.empty(COUNT, np.float32)
    for name in NAMES.split()[1:]:  # ggml has nothing to do for F32
        kind = tensor_type(Quant[name])
        # These bytes make no scale subnormal, which would be slow.
        size = COUNT // kind.block_size * kind.block_bytes
        raw = np.random.default_rng(0).integers(17, 60, size, np.uint8)
        sides = (
            partial(fast.kernel("decode"), fast.decoder(name), raw, values),
            ggml.decoder(raw, Quant[name], values),
        )
        turns = [[seconds_of(partial(repeatedly, side), 1) for side in sides] for _ in range(41)]
        ours, theirs = np.median(turns, axis=0) / (CALLS * COUNT) * 1e9
        yield Row(f"{name} kernel", ours, "ggml", theirs, "ns/value", (1, 1), 0.8, "faster")
