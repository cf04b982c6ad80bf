"""Llama and its near relatives."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, Sample

_FACTORS = "rope_freqs.weight output.weight"
_LLAMA4 = EXPERTS | WIDE_HEADS | {"interleave_moe_layer_step": 2}
_MINISTRAL = WIDE_HEADS | {"attention.temperature_scale": 0.1}
_MINISTRAL |= {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
_MINISTRAL |= {"rope.scaling.original_context_length": 160}
_DECI = {
    "block_count": 5,
    "attention.head_count": [6, 6, 0, 6, 6],
    "attention.head_count_kv": [2, 0, 0, 3, 2],
    "feed_forward_length": [80, 48, 112, 0, 80],
}

SAMPLES = [
    Sample("llama", tensors=_FACTORS),
    Sample("llama/mixtral", EXPERTS, "output.weight ffn_gate_exps.weight"),
    Sample("llama-embed", {"pooling_type": 1}),
    Sample("mistral3", _MINISTRAL),
    Sample("llama4", _LLAMA4, _FACTORS),
    Sample("deci", _DECI, _FACTORS),
    Sample("smollm3"),
    Sample("arcee", tensors="output.weight"),
    Sample("apertus", tensors=_FACTORS),
    Sample("seed_oss", WIDE_HEADS, "output.weight attn_?.bias"),
]
