"""Samples for the records of families/glm.py."""

from tests.loader.sample import (
    LATENT_EXPERTS,
    NEXTN,
    SECTIONS,
    SHARED_EXPERTS,
    SOME_INDEX,
    STREAMS,
    UNTIED,
    WIDE_HEADS,
    Sample,
)

_HALF = {"rope.dimension_count": 8}
_LINEAR = LATENT_EXPERTS | {"attention.head_count_kv": [0, 1, 0, 1]}
_LINEAR_MTP = _LINEAR | NEXTN | {"attention.head_count_kv": [0, 1, 0, 1, 1]}
_BOUND = {"kda.gate_lower_bound": -5.0}
_POOLED = {"attention.indexer.kpool": 4, "attention.indexer.top_k": 12}
_UNROTATED = {"rope.dimension_count": 0, "attention.key_length": 40}

SAMPLES = [
    Sample("chatglm", _HALF, "output.weight attn_qkv.weight attn_qkv.bias"),
    Sample("glm4", _HALF, "output.weight attn_?.bias"),
    Sample("glm4/ocr", SECTIONS | NEXTN, "attn_?.weight"),
    Sample(
        "glm4moe", SHARED_EXPERTS | WIDE_HEADS | _HALF | NEXTN, "attn_?.weight attn_?_norm.weight"
    ),
    Sample("glm-dsa", LATENT_EXPERTS | NEXTN, f"{UNTIED} indexer.*"),
    Sample("glm-dsa/shared", LATENT_EXPERTS | SOME_INDEX, "blk.[02].indexer.*"),
    Sample("glm5-next", _LINEAR_MTP | _BOUND | STREAMS | _POOLED | _UNROTATED),
]
