"""One plain sample for each architecture that no other module covers."""

from tests.loader.sample import (
    DELTA_NET,
    EXPERTS,
    MLA,
    SECTIONS,
    SHARED_EXPERTS,
    TOKEN_TYPES,
    UNABSORBED,
    UNGROUPED,
    WINDOW,
    Sample,
)


def _each(names, keys=None, **rest):
    return [Sample(name, keys or {}, **rest) for name in names.split()]


_SOME_ATTEND = {"attention.head_count_kv": [0, 2, 0, 2]}
_NEMOTRON = {"attention.head_count_kv": [0, 2, 0, 0], "feed_forward_length": [0, 0, 80, 0]}
_LINEAR_MLA = MLA | SHARED_EXPERTS | {"attention.head_count_kv": [0, 1, 0, 1]}

_NO_TOKENS = dict.fromkeys(
    f"tokenizer.ggml.{name}"
    for name in ("tokens", "scores", "token_type", "bos_token_id", "eos_token_id")
)

SAMPLES = [
    *_each(
        "llama4 grok qwen2moe qwen3moe qwen3vlmoe phimoe dbrx arctic ernie4_5-moe hunyuan-moe "
        "gpt-oss smallthinker llada-moe grovemoe minimax-m2 rnd1 mellum laguna "
        "granitemoe mimo2 step35 maple flint kolibri1 beam maion-coder "
        "inkling2 inkling2_loop muse-spark",
        EXPERTS,
    ),
    *_each("deepseek glm4moe exaone-moe bailingmoe bailingmoe2", SHARED_EXPERTS),
    *_each("cohere2moe", SHARED_EXPERTS | {"attention.layer_norm_epsilon": 1e-5}),
    *_each("olmoe", EXPERTS | UNGROUPED),
    *_each("dots1 deepseek2-ocr", SHARED_EXPERTS | UNGROUPED | {"rope.freq_base": 10000.0}),
    *_each("bert nomic-bert jina-bert-v2 jina-bert-v3", TOKEN_TYPES | UNGROUPED),
    *_each("nomic-bert-moe", TOKEN_TYPES | UNGROUPED | EXPERTS | {"moe_every_n_layers": 2}),
    *_each("t5 t5encoder", UNGROUPED),
    *_each("qwen35 clef vllm-decision2", DELTA_NET),
    *_each("qwen3next qwen35moe clover_moe qwen4exp", DELTA_NET | EXPERTS),
    *_each("minicpm3 plm", UNABSORBED),
    *_each(
        "deepseek2 deepseek32 glm-dsa mistral4 mistral-large4 dots3note hy_v4",
        MLA | SHARED_EXPERTS,
    ),
    *_each("kimi-linear kimi-k3 kimi-k31 glm5-next bailingmoe3", _LINEAR_MLA),
    *_each("deepseek4 deepseek41", EXPERTS),
    *_each("jamba granitehybrid lfm2 lfm3", _SOME_ATTEND),
    *_each("plamo2", _SOME_ATTEND | {"ssm.group_count": 0}),
    *_each("lfm2moe", _SOME_ATTEND | EXPERTS),
    *_each("nemotron_h metis16", _NEMOTRON),
    *_each("nemotron_h_moe", _NEMOTRON | EXPERTS),
    *_each("gemma-embedding gemma-embedding2", WINDOW | {"block_count": 6}),
    *_each("rwkv6", {"token_shift_count": 2}, tensors="time_mix_lerp_fused.weight"),
    *_each("rwkv7", {"token_shift_count": 2, "attention.gate_lora_rank": 19}),
    *_each("rwkv6qwen2", {"token_shift_count": 1}),
    *_each(
        "arwkv7",
        {"token_shift_count": 1, "attention.gate_lora_rank": 19},
        tensors="time_mix_g?.weight",
    ),
    *_each("chameleon", {"tokenizer.ggml.model": "no_vocab", "vocab_size": 8200} | _NO_TOKENS),
    *_each("afmoe", SHARED_EXPERTS | WINDOW),
    *_each("zaya1", EXPERTS | {"ssm.conv_kernel": 2}),
    *_each("zonos3", EXPERTS | DELTA_NET | {"ssm.group_count": 9}),
    *_each("minimax-m3", EXPERTS | {"attention.indexer.head_count": 2}),
    *_each("minimax-01", EXPERTS | {"full_attention_interval": 2}),
    *_each("hrm_text", {"hrm.layers_per_stack": 2, "hrm.h_cycles": 1, "hrm.l_cycles": 1}),
    *_each("xing4_0", MLA | SHARED_EXPERTS | {"hyper_connection.count": 4}),
    *_each("paddleocr", SECTIONS),
]
