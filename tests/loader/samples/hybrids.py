"""Jamba, Granite 4 and Falcon-H1."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, Sample
from tests.loader.samples.mamba import SOME_ATTEND

_GRANITE = SOME_ATTEND | {"logit_scale": 8.0, "residual_scale": 0.25, "embedding_scale": 12.0}
_NO_ROPE = {"rope.scaling.finetuned": False, "attention.scale": 0.125}

SAMPLES = [
    Sample("jamba", SOME_ATTEND | EXPERTS, tensors="blk.[12].ffn_gate_inp.weight"),
    Sample("granitehybrid", _GRANITE | {"expert_count": 0, "expert_used_count": 0}),
    Sample("granitehybrid/experts", _GRANITE | EXPERTS | _NO_ROPE, "ffn_gate_exps.weight"),
    Sample("falcon-h1", WIDE_HEADS | {"ssm.inner_size": 288}, tensors="ssm_norm.weight"),
]
