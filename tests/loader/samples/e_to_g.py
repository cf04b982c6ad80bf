"""Samples for the records of families/e_to_g.py."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, Sample

_SLIDING = EXPERTS | WIDE_HEADS | {"attention.sliding_window_pattern": [True, True, True, False]}
_GROUPS = {"expert_count": 10, "experts_per_group": 2, "expert_chunk_feed_forward_length": 20}

SAMPLES = [
    Sample("ernie4_5", WIDE_HEADS),
    Sample(
        "ernie4_5-moe",
        EXPERTS | {"leading_dense_block_count": 1, "interleave_moe_layer_step": 1},
        "exp_probs_b.bias ffn_gate_exps.weight",
    ),
    Sample(
        "flint",
        _SLIDING | {"attention.rope_pattern": [True, False, True, True]},
        "exp_probs_b.bias",
    ),
    Sample(
        "grok",
        EXPERTS | {"expert_feed_forward_length": None},
        tensors="ffn_gate_exps.weight layer_output_norm.weight",
    ),
    Sample(
        "grok/2",
        EXPERTS,
        tensors="ffn_gate_exps.weight ffn_gate.weight ffn_up.weight ffn_down.weight",
    ),
    Sample("grovemoe", EXPERTS | WIDE_HEADS | _GROUPS),
]
