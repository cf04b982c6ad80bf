"""The Qwen line, and the models that are built on it."""

from tests.loader.sample import DELTA_NET, EXPERTS, NEXTN, UNGROUPED, WIDE_HEADS, Sample

_QWEN3 = WIDE_HEADS
_VISION = _QWEN3 | {"rope.dimension_sections": [6, 3, 3, 0], "n_deepstack_layers": 2}
_HYBRID = DELTA_NET | WIDE_HEADS | {"rope.dimension_count": 8}
_QWEN35 = _HYBRID | {"rope.dimension_sections": [2, 1, 1, 0]}
_BIASES = "attn_?.bias"
_INPUTS = "blk.[02].attn_qkv.weight attn_gate.weight"
_MTP = f"{_INPUTS} blk.4.*norm.weight blk.4.attn_?.weight blk.4.attn_output.weight *eh_proj.weight"

SAMPLES = [
    Sample("qwen", UNGROUPED),
    Sample("qwen2", tensors=_BIASES),
    Sample("qwen2vl", tensors=_BIASES),
    Sample("qwen2moe", EXPERTS, _BIASES),
    Sample("qwen3", _QWEN3),
    Sample("qwen3moe", _QWEN3 | EXPERTS, "output.weight"),
    Sample("qwen3vl", _VISION),
    Sample("qwen3vlmoe", _VISION | EXPERTS, "output.weight"),
    Sample("qwen3tts", _VISION),
    Sample("sensenova_u1", _QWEN3),
    Sample("qwen35", _QWEN35, _INPUTS),
    Sample("qwen35/mtp", _QWEN35 | NEXTN, _MTP),
    Sample("qwen35moe", _QWEN35 | EXPERTS, f"{_INPUTS} output.weight"),
    Sample("qwen3next", _HYBRID | EXPERTS, f"{_INPUTS} output.weight"),
    Sample("qwen3next/legacy", _HYBRID | EXPERTS, "ssm_in.weight"),
    Sample("qwen4exp", _QWEN35 | EXPERTS),
]
