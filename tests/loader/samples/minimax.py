"""Samples for the records of families/minimax.py."""

from tests.loader.sample import EXPERTS, SHARED_EXPERTS, WIDE_HEADS, Sample

_HALF = {"rope.dimension_count": 8}

SAMPLES = [
    Sample("minimax-01", EXPERTS | _HALF | {"full_attention_interval": 2}, "ffn_gate_exps.weight"),
    Sample("minimax-m2", EXPERTS | WIDE_HEADS | _HALF),
    Sample("minimax-m3", SHARED_EXPERTS | WIDE_HEADS | _HALF | {"attention.indexer.head_count": 2}),
]
