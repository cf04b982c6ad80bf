"""Samples for the records of families/phi.py."""

from tests.loader.sample import EXPERTS, UNGROUPED, WINDOW, Sample

_LONG = WINDOW | {"rope.scaling.original_context_length": 160, "rope.scaling.attn_factor": 1.19}

SAMPLES = [
    Sample("phi2", UNGROUPED | {"rope.dimension_count": 8}, tensors="attn_[qkv].bias"),
    Sample("phi3", _LONG | {"rope.dimension_count": 12}, tensors="attn_qkv.weight rope_factors_*"),
    Sample("phimoe", EXPERTS | _LONG, tensors="attn_[qkv].bias rope_factors_*"),
]
