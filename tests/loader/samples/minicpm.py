"""Samples for the records of families/minicpm.py."""

from tests.loader.sample import UNABSORBED, Sample

SAMPLES = [
    Sample("minicpm", {"logit_scale": 0.5, "residual_scale": 0.25, "embedding_scale": 12.0}),
    Sample("minicpm3", UNABSORBED, "rope_factors_*"),
    Sample("minicpm3/full-rope", UNABSORBED | {"rope.dimension_count": 28}),
]
