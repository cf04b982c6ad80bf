"""Clover."""

from tests.loader.sample import DELTA_NET, EXPERTS, WIDE_HEADS, Sample

_CLOVER = DELTA_NET | EXPERTS | WIDE_HEADS | {"rope.dimension_count": 8}
_LISTED = {"attention.recurrent_layers": [True, True, False, True], "full_attention_interval": None}

SAMPLES = [
    Sample("clover_moe", _CLOVER),
    Sample(
        "clover_moe/unshared",
        _CLOVER | _LISTED | {"expert_shared_count": 0},
        "ffn_gate_up_exps.weight ffn_gate_up_exps.scale output.weight",
    ),
]
