"""Samples for the records of families/deepseek4.py."""

import numpy as np

from tests.loader.sample import EXPERTS, NEXTN, STREAMS, Sample

_COMPRESSING = EXPERTS | STREAMS | {"attention.head_count_kv": 1, "expert_gating_func": 4}
_COMPRESSING |= {"attention.key_length": 64, "attention.value_length": 64}
_COMPRESSING |= {"attention.indexer.key_length": 128, "rope.dimension_count": 8}
_COMPRESSING |= {"attention.output_group_count": 3, "attention.output_lora_rank": 20}
_COMPRESSING |= {"attention.compress_rope_freq_base": 160000.0, "swiglu_clamp_exp": 10.0}
_V4 = {"attention.compress_ratios": [0, 4, 128, 4, 0], "hash_layer_count": 1}
_V41 = {"attention.compress_ratios": [0, 2, 2, 1, 1], "hash_layer_count": 0, "block_count": 5}
_V41 |= {"attention.kv_source_layers": [1, 3], "attention.indexer.source_layers": [1, 3, 4]}
_V41 |= {"ple.layers": [1], "ple.ngram_size": 3, "ple.heads_per_ngram": 2}
_V41 |= {
    "ple.layer_multipliers": np.array([3, 5, 7], np.uint64),
    "ple.head_offsets": np.array([0, 11, 24, 41], np.uint64),
    "ple.head_vocab_sizes": np.array([11, 13, 17, 19], np.uint64),
    "engram.pad_token_id": 2,
    "engram.token_map": list(range(259)),
}

SAMPLES = [
    Sample(
        "deepseek4",
        _COMPRESSING | _V4 | NEXTN,
        shapes={"blk.4.nextn.eh_proj.weight": (192, 96)},
        types={"ffn_gate_tid2eid.weight": "I32"},
    ),
    Sample("deepseek41", _COMPRESSING | _V41),
]
