"""OpenELM."""

from tests.loader.sample import WIDE_HEADS, Sample

_GROWING = {
    "attention.head_count": [3, 6, 6, 10],
    "attention.head_count_kv": [1, 2, 3, 5],
    "feed_forward_length": [40, 56, 80, 104],
}

SAMPLES = [Sample("openelm", _GROWING | WIDE_HEADS | {"rope.dimension_count": 24})]
