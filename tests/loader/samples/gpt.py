"""Samples for the records of families/gpt.py."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, WINDOW, Sample

_PARTIAL = {"rope.dimension_count": 4}

SAMPLES = [
    Sample("gpt-oss", EXPERTS | WIDE_HEADS | WINDOW, tensors="attn_[qkv].bias"),
    Sample("gpt2", {"attention.head_count_kv": None}),
    Sample("gptneox", {"attention.head_count_kv": None} | _PARTIAL),
]
