"""Mamba and Mamba-2."""

from tests.loader.sample import Sample

NO_ATTENTION = {"attention.head_count": 0, "attention.head_count_kv": None, "rope.freq_base": None}
SOME_ATTEND = {"attention.head_count_kv": [0, 2, 0, 2]}

_PURE = NO_ATTENTION | {"feed_forward_length": 0}

SAMPLES = [
    Sample("mamba", _PURE | {"ssm.dt_b_c_rms": False}),
    Sample("mamba2", _PURE, tensors="output.weight"),
]
