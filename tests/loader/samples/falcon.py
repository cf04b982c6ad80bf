"""Samples for the records of families/falcon.py."""

from tests.loader.sample import WIDE_HEADS, Sample

SAMPLES = [
    Sample("falcon", tensors="attn_norm_2.* output.weight"),
    Sample("falcon-h1", WIDE_HEADS | {"ssm.inner_size": 288}, tensors="ssm_norm.weight"),
]
