"""Samples for the records of families/cohere.py."""

from tests.loader.sample import NEXTN, SHARED_EXPERTS, WIDE_HEADS, WINDOW, Sample

_SCALED = {"logit_scale": 0.5, "rope.scaling.type": "none"}
_MIXTURE = SHARED_EXPERTS | WIDE_HEADS | WINDOW | _SCALED
_FLAGS = {"attention.sliding_window_pattern": [False, True, True, False]}

SAMPLES = [
    Sample("command-r", _SCALED),
    Sample("command-r/plus", _SCALED | {"block_count": 64}),
    Sample("cohere2", _SCALED | WINDOW | {"rope.dimension_count": 16}),
    Sample("cohere2moe", _MIXTURE | _FLAGS | {"attention.layer_norm_epsilon": 1e-5}),
    Sample(
        "cohere2moe/mtp",
        _MIXTURE | NEXTN | {"attention.layer_norm_rms_epsilon": 1e-6, "expert_shared_count": None},
        tensors="attn_[qkv].weight ffn_gate_exps.weight ffn_up_exps.weight",
        without="attn_qkv.* ffn_gate_up_exps.*",
    ),
]
