"""Samples for the records of families/h_to_j.py."""

from tests.loader.sample import EXPERTS, SOME_ATTEND, UNGROUPED, Sample

_CYCLES = {"block_count": 16, "hrm.layers_per_stack": 2, "hrm.h_cycles": 2, "hrm.l_cycles": 3}
_BIAS = {"attention.max_alibi_bias": 8.0}

SAMPLES = [
    Sample("hrm_text", UNGROUPED | _CYCLES | {"embedding_scale": 12.0}, "output.weight"),
    Sample("internlm2"),
    Sample("jais", UNGROUPED | _BIAS),
    Sample("jais2", UNGROUPED, tensors="attn_[qkv].bias output.weight"),
    Sample("jamba", SOME_ATTEND | EXPERTS, tensors="blk.[12].ffn_gate_inp.weight"),
]
