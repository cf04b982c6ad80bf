"""ZAYA1."""

from tests.loader.sample import WIDE_HEADS, Sample

_ZAYA = {"expert_count": 5, "expert_used_count": 1, "ssm.conv_kernel": 2, "router_hidden_size": 20}

SAMPLES = [Sample("zaya1", _ZAYA | WIDE_HEADS | {"rope.dimension_count": 12})]
