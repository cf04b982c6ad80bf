"""Samples for the records of families/mamba.py."""

from tests.loader.sample import NO_ATTENTION, Sample

_PURE = NO_ATTENTION | {"feed_forward_length": 0}

SAMPLES = [
    Sample("mamba", _PURE | {"ssm.dt_b_c_rms": False}),
    Sample("mamba2", _PURE, tensors="output.weight"),
]
