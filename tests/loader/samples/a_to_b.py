"""Samples for the records of families/a_to_b.py."""

from tests.loader.sample import EXPERTS, SHARED_EXPERTS, UNGROUPED, WIDE_HEADS, WINDOW, Sample

_FACTORS = "rope_freqs.weight output.weight"
_FLAGS = [True, True, False, True]
_SLIDING = WIDE_HEADS | {"attention.sliding_window_pattern": _FLAGS}

SAMPLES = [
    Sample("afmoe", SHARED_EXPERTS | WIDE_HEADS | WINDOW),
    Sample("apertus", tensors=_FACTORS),
    Sample("arcee", tensors="output.weight"),
    Sample("arctic", EXPERTS),
    Sample("baichuan/7b", UNGROUPED | {"block_count": 32, "rope.dimension_count": 16}),
    Sample("baichuan/13b", UNGROUPED | {"block_count": 40, "rope.dimension_count": 16}),
    Sample("beam", _SLIDING | EXPERTS, "output.weight"),
    Sample("bitnet", tensors="attn_[qkv].scale attn_output.scale ffn_*.scale"),
    Sample("bloom", UNGROUPED),
]
