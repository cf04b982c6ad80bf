"""Samples for the records of families/llama.py."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, Sample

_FACTORS = "rope_freqs.weight output.weight"
_LLAMA4 = EXPERTS | WIDE_HEADS | {"interleave_moe_layer_step": 2}

SAMPLES = [
    Sample("llama", tensors=_FACTORS),
    Sample("llama/mixtral", EXPERTS, "output.weight ffn_gate_exps.weight"),
    Sample("llama-embed", {"pooling_type": 1}),
    Sample("llama4", _LLAMA4, _FACTORS),
]
