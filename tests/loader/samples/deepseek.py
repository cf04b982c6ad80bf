"""DeepSeek, and the other models whose attention is all MLA."""

import numpy as np

from tests.loader.sample import EXPERTS, MLA, NEXTN, SHARED_EXPERTS, UNABSORBED, UNGROUPED, Sample

LATENT_EXPERTS = MLA | SHARED_EXPERTS
STREAMS = {"hyper_connection.count": 4, "hyper_connection.sinkhorn_iterations": 3}
SOME_INDEX = {"attention.indexer.types": [True, False, True, False]}
UNTIED = "output.weight exp_probs_b.bias"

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
_SLIDING_MLA = {
    "attention.sliding_window_pattern": [False, True, False, True],
    "attention.head_count": [6, 3, 6, 3],
    "attention.kv_lora_rank_swa": 52,
    "attention.key_length_swa": 60,
    "attention.value_length_swa": 52,
    "attention.key_length_mla_swa": 36,
    "attention.value_length_mla_swa": 20,
    "rope.freq_base_swa": 20000.0,
}
_LARGE4 = {"attention.rope_pattern": [1, 0, 1, 0], "attention.kv_source_map": [0, 1, 2, 1]}

SAMPLES = [
    Sample("deepseek", SHARED_EXPERTS, "output.weight"),
    Sample("deepseek2", LATENT_EXPERTS, f"{UNTIED} ffn_gate_up_exps.weight"),
    Sample("deepseek2/unabsorbed", UNABSORBED | SHARED_EXPERTS),
    Sample("deepseek2/mtp", LATENT_EXPERTS | NEXTN, "ffn_gate_exps.weight ffn_up_exps.weight"),
    Sample("deepseek2-ocr", SHARED_EXPERTS | UNGROUPED | {"rope.freq_base": 10000.0}),
    Sample("deepseek32", LATENT_EXPERTS | NEXTN, UNTIED),
    Sample(
        "deepseek4",
        _COMPRESSING | _V4 | NEXTN,
        shapes={"blk.4.nextn.eh_proj.weight": (192, 96)},
        types={"ffn_gate_tid2eid.weight": "I32"},
    ),
    Sample("deepseek41", _COMPRESSING | _V41),
    Sample("mistral4", LATENT_EXPERTS),
    Sample("mistral-large4", LATENT_EXPERTS | SOME_INDEX | _LARGE4),
    Sample("dots1", SHARED_EXPERTS | UNGROUPED, "exp_probs_b.bias"),
    Sample("dots3note", LATENT_EXPERTS | SOME_INDEX | _SLIDING_MLA),
    Sample(
        "hy_v4",
        LATENT_EXPERTS
        | SOME_INDEX
        | {"hyper_connection.count": 4, "attention.indexer.top_k": 9}
        | {"attention.indexer.head_count": 7, "attention.indexer.key_length": 64},
    ),
    Sample(
        "xing4_0",
        LATENT_EXPERTS | STREAMS | NEXTN,
        f"{UNTIED} ffn_gate_exps.weight ffn_up_exps.weight",
    ),
    Sample("minicpm", {"logit_scale": 0.5, "residual_scale": 0.25, "embedding_scale": 12.0}),
    Sample("minicpm3", UNABSORBED, "rope_factors_*"),
    Sample(
        "plm",
        {key: value for key, value in UNABSORBED.items() if "q_lora" not in key},
        flash_attention=False,
    ),
]
