"""Samples for the records of families/granite.py."""

from tests.loader.sample import EXPERTS, SOME_ATTEND, WINDOW, Sample

_SCALES = {"residual_scale": 0.25, "embedding_scale": 12.0, "attention.scale": 0.0625}
_SLIDING = _SCALES | WINDOW | {"attention.sliding_window_pattern": [False, True, True, False]}
_ADAPTERS = {"adapters.count": 2, "adapters.lora_rank": 7}
_ADAPTERS |= {"adapters.token_ids_activate": [4, 105], "adapters.token_ids_substitute": [3, 7]}
_GRANITE = SOME_ATTEND | {"logit_scale": 8.0, "residual_scale": 0.25, "embedding_scale": 12.0}
_NO_ROPE = {"rope.scaling.finetuned": False, "attention.scale": 0.125}

SAMPLES = [
    Sample("granite", _SCALES | {"expert_shared_feed_forward_length": None}),
    Sample("granitemoe", _SCALES | EXPERTS, "ffn_gate_exps.weight"),
    Sample("granite_swa", _SLIDING),
    Sample("granite_swa/experts", _SLIDING | EXPERTS),
    Sample("graniteswitch", _SCALES | _ADAPTERS),
    Sample("granitehybrid", _GRANITE | {"expert_count": 0, "expert_used_count": 0}),
    Sample("granitehybrid/experts", _GRANITE | EXPERTS | _NO_ROPE, "ffn_gate_exps.weight"),
]
