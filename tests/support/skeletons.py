"""Files with keys and no tensors, from which llama.cpp can build nearly any architecture."""

import numpy as np

from tests.support.tiny import Tiny

BLOCKS = 12
_KEYS = {
    "vocab_size": 64,
    "context_length": 8192,
    "embedding_length": 128,
    "block_count": BLOCKS,
    "feed_forward_length": 32,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_epsilon": 1e-5,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "rope.freq_base": 50000.0,
    "logit_scale": 1.0,
    "use_parallel_residual": False,
    "expert_feed_forward_length": 32,
    "expert_shared_feed_forward_length": 32,
    "expert_shared_count": 1,
    "expert_weights_scale": 1.0,
    "expert_gating_func": 2,
    "expert_group_scale": 1.0,
    "experts_per_group": 1,
    "leading_dense_block_count": 1,
    "interleave_moe_layer_step": 2,
    "attention.relative_buckets_count": 8,
    "attention.clamp_kqv": 8.0,
}
_UNPREFIXED = {"tokenizer.ggml.model": "no_vocab", "tokenizer.ggml.token_type_count": 2}
_UNPREFIXED |= {f"xielu.{name}": 1.0 for name in ("alpha_n", "alpha_p", "beta", "eps")}
_EXPERTS = {"expert_count": 2, "expert_used_count": 1}
_SQUARE = {"attention.head_count_kv": 4}
_WINDOW = {"attention.sliding_window": 300}
_FLAGS = _WINDOW | {"attention.sliding_window_pattern": np.arange(BLOCKS) % 3 != 2}
_SECTIONS = {"rope.dimension_sections": [6, 5, 5, 0]}
_SSM = {"ssm.conv_kernel": 4, "ssm.inner_size": 256, "ssm.state_size": 64}
_SSM |= {"ssm.time_step_rank": 4, "ssm.group_count": 2}
_SOME_ATTEND = {"attention.head_count_kv": [0, 0, 2] * (BLOCKS // 3)}
_NEMOTRON = _SSM | _SOME_ATTEND | {"feed_forward_length": [0, 32, 0] * (BLOCKS // 3)}
_RWKV = {"wkv.head_size": 64, "time_mix_extra_dim": 8, "time_decay_extra_dim": 8}
_RWKV |= {f"attention.{n}_lora_rank": 8 for n in ("decay", "iclr", "value_residual_mix", "gate")}
_LATENT = {"attention.q_lora_rank": 32, "attention.kv_lora_rank": 64, "rope.dimension_count": 32}
_UNABSORBED = _LATENT | _SQUARE | {"attention.key_length": 64, "attention.value_length": 32}
_MLA = _LATENT | _EXPERTS | {"attention.head_count_kv": 1}
_MLA |= {"attention.key_length": 96, "attention.value_length": 64}
_MLA |= {"attention.key_length_mla": 64, "attention.value_length_mla": 32}
_INDEXER = {f"attention.indexer.{name}": 32 for name in ("head_count", "key_length", "top_k")}
_GEMMA4 = _FLAGS | {"attention.key_length": 64, "attention.value_length": 64}
_GEMMA4 |= {"attention.key_length_swa": 32, "attention.value_length_swa": 32}
_GEMMA4 |= {"rope.dimension_count": 64, "rope.dimension_count_swa": 32}
_GEMMA4 |= {"embedding_length_per_layer_input": 8, "attention.shared_kv_layers": 3}

_NEEDS = [
    (
        _EXPERTS,
        "llama4 grok qwen2moe qwen3moe qwen3next qwen3vlmoe qwen35moe phimoe dbrx olmoe arctic "
        "deepseek deepseek2-ocr glm4moe exaone-moe granitemoe bailingmoe bailingmoe2 dots1 afmoe "
        "ernie4_5-moe hunyuan-moe gpt-oss lfm2moe smallthinker llada-moe grovemoe minimax-m2 rnd1 "
        "mimo2 step35 nemotron_h_moe nomic-bert-moe",
    ),
    (_SQUARE, "qwen olmoe t5 t5encoder deepseek2-ocr jais2 cogvlm dots1 jina-bert-v2"),
    (_WINDOW, "afmoe gemma3n gemma-embedding cohere2 exaone-moe gpt-oss"),
    (_FLAGS, "mimo2 step35"),
    (_GEMMA4, "gemma4"),
    ({"block_count": 30}, "gemma3n"),
    (_SECTIONS, "qwen2vl qwen3vl qwen3vlmoe qwen35 qwen35moe paddleocr"),
    (_SSM, "mamba mamba2 jamba plamo2 granitehybrid falcon-h1 qwen3next qwen35 qwen35moe"),
    (_SOME_ATTEND, "jamba plamo2 granitehybrid lfm2 lfm2moe"),
    (_NEMOTRON, "nemotron_h nemotron_h_moe"),
    ({"shortconv.l_cache": 3}, "lfm2 lfm2moe"),
    (_RWKV | {"token_shift_count": 2}, "rwkv6 rwkv7"),
    (_RWKV | {"token_shift_count": 1}, "rwkv6qwen2 arwkv7"),
    ({"ssm.group_count": 0, "attention.key_length": 32, "attention.value_length": 32}, "plamo2"),
    ({"vocab_size": 8200}, "chameleon"),
    ({"rope.freq_base": 10000.0}, "deepseek2-ocr"),
    (_UNABSORBED, "minicpm3 plm"),
    (_MLA, "deepseek2 mistral4 glm-dsa kimi-linear"),
    (_INDEXER, "glm-dsa"),
    (
        {"attention.head_count_kv": [0, 0, 1] * 4, "ssm.conv_kernel": 4, "kda.head_dim": 32},
        "kimi-linear",
    ),
]


def write_skeleton(architecture, path, changes=None):
    """`changes` are by key name without the prefix; None removes a key."""
    keys = dict(_KEYS)
    for more, names in _NEEDS:
        keys |= more if architecture in names.split() else {}
    named = {f"{architecture}.{n}": v for n, v in (keys | (changes or {})).items() if v is not None}
    return Tiny({"general.architecture": architecture} | _UNPREFIXED | named).write(path)
