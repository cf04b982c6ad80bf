"""Samples for the records of families/hunyuan.py."""

from tests.loader.sample import EXPERTS, LATENT_EXPERTS, NEXTN, SOME_INDEX, WIDE_HEADS, Sample

_XDROPE = {"rope.dimension_sections": [3, 3, 3, 3], "rope.scaling.alpha": 1000.0}
_HY3 = """
    output.weight blk.4.attn_?.weight blk.0.ffn_gate.weight blk.0.ffn_up.weight
    blk.0.ffn_down.weight blk.[!0].ffn_gate_inp.weight blk.[!0].exp_probs_b
    blk.[!0].ffn_*_exps.weight blk.[!0].ffn_*_shexp.weight
"""

SAMPLES = [
    Sample(
        "hy_v4",
        LATENT_EXPERTS
        | SOME_INDEX
        | {"hyper_connection.count": 4, "attention.indexer.top_k": 9}
        | {"attention.indexer.head_count": 7, "attention.indexer.key_length": 64},
    ),
    Sample("hunyuan-dense", WIDE_HEADS),
    Sample("hunyuan_vl", WIDE_HEADS | _XDROPE),
    Sample("hunyuan-moe", EXPERTS),
    Sample("hy_v3", EXPERTS | WIDE_HEADS | NEXTN, _HY3, without="ffn_gate_up_exps.weight"),
]
