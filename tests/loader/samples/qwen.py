"""Samples for the records of families/qwen.py."""

from tests.loader.sample import EXPERTS, UNGROUPED, WIDE_HEADS, Sample

_BIASES = "attn_?.bias"
_QWEN3 = WIDE_HEADS
_VISION = _QWEN3 | {"rope.dimension_sections": [6, 3, 3, 0], "n_deepstack_layers": 2}

SAMPLES = [
    Sample("qwen", UNGROUPED),
    Sample("qwen2", tensors=_BIASES),
    Sample("qwen2vl", {"attention.layer_norm_rms_epsilon": 1e-6}, _BIASES),
    Sample("qwen2moe", EXPERTS, _BIASES),
    Sample("qwen3", _QWEN3),
    Sample("qwen3moe", _QWEN3 | EXPERTS, "output.weight"),
    Sample("qwen3vl", _VISION),
    Sample("qwen3vlmoe", _VISION | EXPERTS, "output.weight"),
    Sample("qwen3tts", _VISION, shapes={"output.weight": (96, 72)}),
]
