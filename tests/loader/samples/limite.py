"""Limite."""

import numpy as np

from tests.loader.sample import WIDE_HEADS, Sample

_LIMITE = WIDE_HEADS | {
    "rope.dimension_count": 8,
    "final_logit_sigmoid_capping": [23.0, 5.0, 7.5],
    "mudd.tap_count": 3,
    "mudd.feed_forward_length": 20,
    "mudd.tap_indices": np.array([-1] * 6 + [0, 1, 2, 0, 2, 3], np.int32),
}

_OPTIONS = "attn_gate.weight blk.[123].attn_xsa_alpha.weight blk.[02].attn_ve_gate.weight"

SAMPLES = [Sample("limite", _LIMITE, _OPTIONS)]
