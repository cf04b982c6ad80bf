"""Samples for the records of families/gemma.py."""

from tests.loader.sample import WIDE_HEADS, WINDOW, Sample

_GEMMA3 = WIDE_HEADS | WINDOW | {"block_count": 6}

SAMPLES = [
    Sample("gemma", WIDE_HEADS),
    Sample("gemma2", WIDE_HEADS | WINDOW),
    Sample("gemma3", _GEMMA3),
    Sample("gemma3n", WIDE_HEADS | WINDOW | {"block_count": 5}),
    Sample("gemma-embedding", _GEMMA3 | {"pooling_type": 1}),
]
