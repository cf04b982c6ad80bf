"""Hunyuan, up to Hy 3."""

from tests.loader.sample import EXPERTS, NEXTN, WIDE_HEADS, Sample

_XDROPE = {"rope.dimension_sections": [3, 3, 3, 3], "rope.scaling.alpha": 1000.0}
_HY3 = "output.weight blk.0.ffn_gate.weight blk.0.ffn_up.weight blk.0.ffn_down.weight "
_HY3 += "blk.[1-4].ffn_gate_inp.weight blk.[1-4].exp_probs_b blk.[1-4].ffn_*_shexp.weight "
_HY3 += (
    "blk.[1-4].ffn_gate_exps.weight blk.[1-4].ffn_up_exps.weight blk.[1-4].ffn_down_exps.weight "
)
_HY3 += "blk.4.*norm.weight blk.4.attn_?.weight blk.4.attn_output.weight *eh_proj.weight"

SAMPLES = [
    Sample("hunyuan-dense", WIDE_HEADS),
    Sample("hunyuan_vl", WIDE_HEADS | _XDROPE),
    Sample("hunyuan-moe", EXPERTS),
    Sample("hy_v3", EXPERTS | WIDE_HEADS | NEXTN, _HY3),
]
