"""Samples for the records of families/qwen35.py."""

from tests.loader.sample import DELTA_NET, EXPERTS, NEXTN, WIDE_HEADS, Sample

_HYBRID = DELTA_NET | WIDE_HEADS | {"rope.dimension_count": 8}
_QWEN35 = _HYBRID | {"rope.dimension_sections": [2, 1, 1, 0]}
_MTP = "blk.4.attn_?.weight"
_INPUTS = "blk.[02].attn_qkv.weight attn_gate.weight"

SAMPLES = [
    Sample("qwen35", _QWEN35),
    Sample("qwen35/mtp", _QWEN35 | NEXTN, _MTP),
    Sample("qwen35moe", _QWEN35 | EXPERTS, "output.weight", without="blk.[13].attn_qkv.weight"),
    Sample("qwen3next", _HYBRID | EXPERTS, f"{_INPUTS} output.weight"),
    Sample("qwen3next/legacy", _HYBRID | EXPERTS, "ssm_in.weight"),
]
