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

SAMPLES = [
    *_each(
        "llama4 grok qwen2moe qwen3moe qwen3vlmoe phimoe dbrx arctic ernie4_5-moe hunyuan-moe "
        "gpt-oss smallthinker llada-moe grovemoe minimax-m2 rnd1 mellum laguna minimax-01 "
        "granitemoe mimo2 step35 maple flint kolibri1 beam zaya1 maion-coder minimax-m3 "
        "inkling2 inkling2_loop",
        EXPERTS,
    ),
    *_each("deepseek glm4moe exaone-moe bailingmoe bailingmoe2 afmoe", SHARED_EXPERTS),
    *_each("cohere2moe", SHARED_EXPERTS | {"attention.layer_norm_epsilon": 1e-5}),
    *_each("olmoe", EXPERTS | UNGROUPED),
    *_each("dots1 deepseek2-ocr", SHARED_EXPERTS | UNGROUPED | {"rope.freq_base": 10000.0}),
    *_each("bert nomic-bert jina-bert-v2 jina-bert-v3", TOKEN_TYPES | UNGROUPED),
    *_each("nomic-bert-moe", TOKEN_TYPES | UNGROUPED | EXPERTS | {"moe_every_n_layers": 2}),
    *_each("t5 t5encoder", UNGROUPED),
    *_each("qwen35 clef vllm-decision2", DELTA_NET),
    *_each("qwen3next qwen35moe clover_moe qwen4exp", DELTA_NET | EXPERTS),
    *_each("phi3", tensors="attn_qkv.weight"),
    *_each("minicpm3 plm", UNABSORBED),
    *_each(
        "deepseek2 deepseek32 glm-dsa mistral4 mistral-large4 dots3note hy_v4 xing4_0",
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
    *_each("rwkv6 rwkv7", {"token_shift_count": 2}, tensors="time_mix_lerp_fused.weight"),
    *_each("rwkv6qwen2 arwkv7", {"token_shift_count": 1}),
    *_each("paddleocr", SECTIONS),
]
