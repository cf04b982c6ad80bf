"""Models with ALiBi."""

from tests.loader.sample import UNGROUPED, Sample

_BIAS = {"attention.max_alibi_bias": 8.0}

SAMPLES = [
    Sample("bloom", UNGROUPED),
    Sample("mpt", _BIAS),
    Sample(
        "mpt/positions",
        UNGROUPED,
        tensors="position_embd.weight *.bias",
        without="attn_?_norm.bias",
    ),
    Sample("jais", UNGROUPED | _BIAS),
    Sample("refact", {"attention.head_count_kv": 1}, tensors="output.weight"),
    Sample("baichuan/7b", UNGROUPED | {"block_count": 32, "rope.dimension_count": 16}),
    Sample("baichuan/13b", UNGROUPED | {"block_count": 40, "rope.dimension_count": 16}),
]
