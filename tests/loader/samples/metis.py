"""Samples for the records of families/metis.py."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, Sample

_METIS = {
    "block_count": 6,
    "attention.head_count_kv": [0, 2, 0] * 2,
    "ssm.inner_size": 288,
    "moe_latent_size": 40,
    "hyper_connection.count": 4,
    "metis.pass_count": 2,
    "metis.memory_length": 20,
    "metis.route_length": 14,
    "metis.continuation_logit_limit": 8.0,
    "attention.pass_lora_rank": 11,
}

SAMPLES = [
    Sample("metis16", EXPERTS | WIDE_HEADS | _METIS),
]
