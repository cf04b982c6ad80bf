"""Samples for the records of families/bailingmoe.py."""

from tests.loader.sample import LATENT_EXPERTS, NEXTN, SHARED_EXPERTS, Sample

_HALF = {"rope.dimension_count": 8}
_LINEAR = LATENT_EXPERTS | {"attention.head_count_kv": [0, 1, 0, 1]}
_LINEAR_MTP = _LINEAR | NEXTN | {"attention.head_count_kv": [0, 1, 0, 1, 1]}
_BOUND = {"kda.gate_lower_bound": -5.0}

SAMPLES = [
    Sample("bailingmoe", SHARED_EXPERTS),
    Sample("bailingmoe2", SHARED_EXPERTS | _HALF | NEXTN, "exp_probs_b.bias"),
    Sample("bailingmoe3", _LINEAR_MTP | _BOUND),
]
