"""Samples for the records of families/k_to_l.py."""

import numpy as np

from tests.loader.sample import EXPERTS, SHARED_EXPERTS, UNGROUPED, WIDE_HEADS, WINDOW, Sample

_DENSE = WIDE_HEADS | {"attention.group_norm_groups": 4}
_VALUES = {"attention.value_expert_count": 7, "attention.value_expert_used_count": 4}
_ENCODER = UNGROUPED | {"attention.causal": False}
_FLAGS = [True, True, False, True]
_SLIDING = WIDE_HEADS | {"attention.sliding_window_pattern": _FLAGS}
_LAGUNA_SLIDING = WIDE_HEADS | WINDOW | {"rope.freq_base_swa": 7000.0}
_LAGUNA_SLIDING |= {"rope.dimension_count": 12, "rope.dimension_count_swa": 24}
_LIMITE = WIDE_HEADS | {
    "rope.dimension_count": 8,
    "final_logit_sigmoid_capping": [23.0, 5.0, 7.5],
    "mudd.tap_count": 3,
    "mudd.feed_forward_length": 20,
    "mudd.tap_indices": np.array([-1] * 6 + [0, 1, 2, 0, 2, 3], np.int32),
}
_OPTIONS = "attn_gate.weight blk.[123].attn_xsa_alpha.weight blk.[02].attn_ve_gate.weight"

SAMPLES = [
    Sample("k2-horizon", _DENSE, "output.weight"),
    Sample(
        "k2-horizon/experts",
        _DENSE | SHARED_EXPERTS | _VALUES,
        "attn_[qk]_norm.weight attn_gate.weight attn_v_gate.bias exp_probs_b.bias",
    ),
    Sample("kokoro", _ENCODER, shapes={"position_embd.weight": (20, 640)}),
    Sample("kolibri1", _SLIDING | EXPERTS | {"rope.dimension_count": 8}),
    Sample(
        "laguna",
        EXPERTS | _LAGUNA_SLIDING | {"attention.head_count": [6, 10, 10, 10]},
        "output.weight",
    ),
    Sample(
        "laguna/channel-gates",
        EXPERTS | WIDE_HEADS,
        shapes={f"blk.{block}.attn_gate.weight": (96, 144) for block in range(4)},
    ),
    Sample("limite", _LIMITE, _OPTIONS),
    Sample("llada", UNGROUPED, "output.weight"),
    Sample("llada-moe", EXPERTS | UNGROUPED),
]
