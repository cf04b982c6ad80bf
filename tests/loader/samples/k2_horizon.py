"""K2 Horizon."""

from tests.loader.sample import SHARED_EXPERTS, WIDE_HEADS, Sample

_DENSE = WIDE_HEADS | {"attention.group_norm_groups": 4}
_VALUES = {"attention.value_expert_count": 7, "attention.value_expert_used_count": 4}

SAMPLES = [
    Sample("k2-horizon", _DENSE, "output.weight"),
    Sample(
        "k2-horizon/experts",
        _DENSE | SHARED_EXPERTS | _VALUES,
        "attn_[qk]_norm.weight attn_gate.weight attn_v_gate.bias exp_probs_b.bias",
    ),
]
