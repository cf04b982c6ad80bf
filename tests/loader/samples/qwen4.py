"""Samples for the records of families/qwen4.py."""

import numpy as np

from tests.loader.sample import DELTA_NET, EXPERTS, NEXTN, WIDE_HEADS, Sample

_HYBRID = DELTA_NET | WIDE_HEADS | {"rope.dimension_count": 8}
_QWEN35 = _HYBRID | {"rope.dimension_sections": [2, 1, 1, 0]}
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
_MTP = "blk.4.attn_?.weight"

SAMPLES = [
    Sample(
        "qwen4exp",
        _QWEN35 | EXPERTS | NEXTN | _QWEN4,
        f"{_MTP} ffn_gate_exps.weight ffn_up_exps.weight hc_*_down.weight hc_*_inject.weight",
        without="*down_inject*",
    ),
]
