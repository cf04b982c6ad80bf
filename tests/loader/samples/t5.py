"""Samples for the records of families/t5.py."""

from tests.loader.sample import UNGROUPED, WIDE_HEADS, Sample

_T5 = UNGROUPED | WIDE_HEADS
_BUCKETS = "*.blk.0.attn_rel_b.weight"

SAMPLES = [
    Sample("t5", _T5 | {"decoder_block_count": 3, "decoder_start_token_id": 0}, _BUCKETS),
    Sample("t5encoder", _T5, tensors=f"{_BUCKETS} *.ffn_gate.weight"),
]
