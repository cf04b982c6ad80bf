"""Samples for the records of families/o_to_r.py."""

from tests.loader.sample import EXPERTS, UNABSORBED, UNGROUPED, WIDE_HEADS, Sample

_GROWING = {
    "attention.head_count": [3, 6, 6, 10],
    "attention.head_count_kv": [1, 2, 3, 5],
    "feed_forward_length": [40, 56, 80, 104],
}
_FLAGS = [True, True, False, True]
_SLIDING = WIDE_HEADS | {"attention.sliding_window_pattern": _FLAGS}
_ROPE = {"attention.rope_pattern": _FLAGS}
_PLM = {key: value for key, value in UNABSORBED.items() if "q_lora" not in key}

SAMPLES = [
    Sample("openelm", _GROWING | WIDE_HEADS | {"rope.dimension_count": 24}),
    Sample("orion", UNGROUPED),
    Sample("paddleocr", WIDE_HEADS | {"rope.dimension_sections": [6, 3, 3, 0]}, "output.weight"),
    Sample("pangu-embedded", WIDE_HEADS, tensors="attn_[qkv].bias"),
    Sample("plm", _PLM, flash_attention=False),
    Sample("plm/full-rope", _PLM | {"rope.dimension_count": 28}, flash_attention=False),
    Sample("pockettts", UNGROUPED, tensors="attn_[qkv].weight"),
    Sample("refact", {"attention.head_count_kv": 1}, tensors="output.weight"),
    Sample(
        "ricursive",
        _SLIDING | _ROPE | {"swiglu_clamp": 7.0},
        "attn_gate.weight attn_vres_lambda.weight",
    ),
    Sample("ricursive/periodic", {"block_count": 6}),
    Sample("rnd1", EXPERTS | WIDE_HEADS, "output.weight"),
]
