"""The Qwen line, and the models that are built on it."""

import numpy as np

from tests.loader.sample import DELTA_NET, EXPERTS, NEXTN, UNGROUPED, WIDE_HEADS, Sample

_QWEN3 = WIDE_HEADS
_VISION = _QWEN3 | {"rope.dimension_sections": [6, 3, 3, 0], "n_deepstack_layers": 2}
_HYBRID = DELTA_NET | WIDE_HEADS | {"rope.dimension_count": 8}
_QWEN35 = _HYBRID | {"rope.dimension_sections": [2, 1, 1, 0]}
_BIASES = "attn_?.bias"
_INPUTS = "blk.[02].attn_qkv.weight attn_gate.weight"
_MTP = "blk.4.attn_?.weight"
_QWEN4 = {
    "hyper_connection.count": 4,
    "hyper_connection.low_rank": 22,
    "attention.compress_ratios": [0, 3, 0, 3, 3],
    "embedding_length_per_layer_input": 24,
    "ple.layers": [2],
    "ple.ngram_size": 3,
    "ple.heads_per_ngram": 2,
    "ple.conv_kernel": 5,
    "ple.eos_token_id": 2,
    "ple.layer_multipliers": np.array([3, 5, 7], np.uint64),
    "ple.head_offsets": np.array([0, 11, 24, 41], np.uint64),
    "ple.head_vocab_sizes": np.array([11, 13, 17, 19], np.uint64),
}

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
    Sample("sensenova_u1", _QWEN3 | {"rope.freq_base_spatial": 9000.0}),
    Sample("qwen35", _QWEN35),
    Sample("qwen35/mtp", _QWEN35 | NEXTN, _MTP),
    Sample("qwen35moe", _QWEN35 | EXPERTS, "output.weight", without="blk.[13].attn_qkv.weight"),
    Sample("qwen3next", _HYBRID | EXPERTS, f"{_INPUTS} output.weight"),
    Sample("qwen3next/legacy", _HYBRID | EXPERTS, "ssm_in.weight"),
    Sample(
        "qwen4exp",
        _QWEN35 | EXPERTS | NEXTN | _QWEN4,
        f"{_MTP} ffn_gate_exps.weight ffn_up_exps.weight hc_*_down.weight hc_*_inject.weight",
        without="*down_inject*",
    ),
]
