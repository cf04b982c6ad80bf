"""Samples for the records of families/mistral.py."""

from tests.loader.sample import LATENT_EXPERTS, SOME_INDEX, WIDE_HEADS, Sample

_LARGE4 = {"attention.rope_pattern": [1, 0, 1, 0], "attention.kv_source_map": [0, 1, 2, 1]}
_MINISTRAL = WIDE_HEADS | {"attention.temperature_scale": 0.1}
_MINISTRAL |= {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
_MINISTRAL |= {"rope.scaling.original_context_length": 160}

SAMPLES = [
    Sample("mistral4", LATENT_EXPERTS),
    Sample("mistral-large4", LATENT_EXPERTS | SOME_INDEX | _LARGE4),
    Sample("mistral3", _MINISTRAL),
]
