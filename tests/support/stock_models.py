"""The tiny checkpoints that convert_tiny.py makes, as data.

Scales, windows and RoPE bases are set away from their defaults, so that a lost one shows.
"""

from dataclasses import dataclass, field

ABSENT = object()
# With no model_type, the converter reads config.json itself, and transformers respells nothing.
AS_WRITTEN = {"model_type": ABSENT}


@dataclass(frozen=True)
class StockModel:
    model_class: str  # in transformers
    tokenizer: str
    options: dict
    published: dict = field(default_factory=dict)
    """Written over config.json, where the converter reads it as its authors first spelled it.

    ABSENT removes a setting.
    """
    flags: tuple = ()
    edit: str = ""
    """Functions in checkpoint_edits.py that make the folder what its authors publish."""
    projector: bool = False


def rope(theta=50_000.0, kind="default", **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta, **more}}


def mrope(*sections, **more):
    return rope(1e6, mrope_section=list(sections), **more)


def layers(*kinds, name="layer_types"):
    return {name: list(kinds), "num_hidden_layers": len(kinds)}


def pattern(letters):
    return {"hybrid_override_pattern": letters, "num_hidden_layers": len(letters)}


def sighted(text, sight, **more):
    return {"text_config": text, "vision_config": sight, **more}


ENCODER = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
ENCODER |= {"num_attention_heads": 4, "max_position_embeddings": 256}
DENSE = ENCODER | {"num_key_value_heads": 2}
NARROW, WIDE = DENSE | {"head_dim": 16}, DENSE | {"head_dim": 32}
FULL = DENSE | {"num_key_value_heads": 4}
GPT = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256}
T5 = {"d_model": 64, "d_kv": 32, "d_ff": 96, "num_layers": 2, "num_heads": 4, "n_positions": 256}
T5 |= {"decoder_start_token_id": 0}
GATED_T5 = T5 | {"feed_forward_proj": "gated-gelu"}

MOE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED_MOE = MOE | {"shared_expert_intermediate_size": 128}
LOCAL_MOE = {"num_local_experts": 4, "num_experts_per_tok": 2}
ROUTED = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2, "n_group": 1}
ROUTED |= {"moe_intermediate_size": 32, "topk_group": 1, "routed_scaling_factor": 2.5}
AFTER_ONE = {"first_k_dense_replace": 1}
LATENT = FULL | {"kv_lora_rank": 32, "q_lora_rank": 96}
LATENT |= {"qk_rope_head_dim": 16, "qk_nope_head_dim": 32, "v_head_dim": 32}
SIGMOID = {"scoring_func": "sigmoid"}

LOCAL, GLOBAL = "sliding_attention", "full_attention"
WINDOW = {"sliding_window": 32}
WINDOWED = WINDOW | layers(LOCAL, LOCAL, LOCAL, GLOBAL)
DELTA_NET = {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "num_hidden_layers": 4}
DELTA_NET |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
QWEN35 = WIDE | DELTA_NET | mrope(3, 3, 2, mrope_interleaved=True, partial_rotary_factor=0.5)
QWEN3VL = WIDE | mrope(6, 5, 5, mrope_interleaved=True)
MAMBA = {"hidden_size": 64, "num_hidden_layers": 2}
HYBRID = {"mamba_n_heads": 4, "mamba_d_head": 32, "mamba_d_state": 16, "mamba_n_groups": 2}
GRANITE = {"logits_scaling": 8.0, "embedding_multiplier": 12.0, "residual_multiplier": 0.22}
GRANITE |= {"attention_multiplier": 0.125}
MINICPM = {"scale_emb": 12, "scale_depth": 1.4, "dim_model_base": 32}
FALCON_H1 = {"mamba_d_ssm": 128, "lm_head_multiplier": 0.5, "embedding_multiplier": 3.0}
FALCON_H1 |= {"mlp_multipliers": [0.7, 0.3], "key_multiplier": 0.6, "ssm_in_multiplier": 1.2}
FALCON_H1 |= {"attention_in_multiplier": 1.5, "attention_out_multiplier": 0.9}
FALCON_H1 |= {"ssm_out_multiplier": 0.4, "ssm_multipliers": [0.3, 0.25, 0.2, 0.5, 0.35]}
NEMOTRON_H = NARROW | {"mamba_num_heads": 4, "mamba_head_dim": 32, "ssm_state_size": 16}
NEMOTRON_H |= {"n_groups": 2}
BY_PATTERN = AS_WRITTEN | {"layers_block_type": ABSENT, "rms_norm_eps": 1e-5}
LFM2 = DENSE | layers("conv", "conv", GLOBAL, "conv")
GEMMA3 = WIDE | WINDOW | {"num_hidden_layers": 6, "query_pre_attn_scalar": 32}
GEMMA_N = WIDE | WINDOW | layers(*[LOCAL, LOCAL, LOCAL, LOCAL, GLOBAL] * 2)
GEMMA_N |= {"hidden_size_per_layer_input": 256, "num_kv_shared_layers": 0}
GPT_OSS = WIDE | LOCAL_MOE | WINDOW | {"max_position_embeddings": 131072}

ORIGINAL = {"original_max_position_embeddings": 64}
YARN = rope(kind="yarn", factor=4.0, **ORIGINAL)
LLAMA3_ROPE = rope(5e5, "llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)
LONG_ROPE = ORIGINAL | rope(1e4, "longrope", short_factor=[1.0] * 8, long_factor=[2.0] * 8)

QWEN_SIGHT = {"depth": 3, "hidden_size": 64, "num_heads": 2}
LATER_SIGHT = QWEN_SIGHT | {"intermediate_size": 96, "out_hidden_size": 64}
DEEPSTACK = LATER_SIGHT | {"deepstack_visual_indexes": [1], "num_position_embeddings": 64}
SIGLIP = {"hidden_size": 32, "intermediate_size": 96, "num_hidden_layers": 2}
SIGLIP |= {"num_attention_heads": 2, "image_size": 64, "patch_size": 8}

NOMIC = {"n_embd": 64, "n_inner": 96, "n_positions": 2048, "max_trained_positions": 2048}
NOMIC |= dict.fromkeys(("causal", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"), False)
NOMIC |= {"prenorm": False, "activation_function": "swiglu", "rotary_emb_base": 1000}
NOMIC |= {"rotary_emb_fraction": 1.0, "rotary_emb_interleaved": False}
NOMIC |= {"rotary_emb_scale_base": None}
ONE_LABEL = {"num_labels": 1}
ROBERTA = ENCODER | {"type_vocab_size": 1, "pad_token_id": 1}
MODERN_BERT = ENCODER | {"num_hidden_layers": 4, "local_attention": 32}
MODERN_BERT |= {"cls_token_id": 1, "sep_token_id": 2}
MODERN_PUBLISHED = {"global_attn_every_n_layers": 3, "layer_norm_eps": 1e-5}

NO_MTP = ("--no-mtp",)  # transformers builds no block for multi-token prediction

DEEPSEEK = LATENT | ROUTED | AFTER_ONE | {"num_key_value_heads": 4}
DEEPSEEK_YARN = rope(kind="yarn", factor=4.0, mscale=0.7, mscale_all_dim=0.7, **ORIGINAL)
INDEXER = {"index_n_heads": 2, "index_head_dim": 64, "index_topk": 16}
SPARE = {"num_nextn_predict_layers": 1}
GLM_EXPERTS = WIDE | ROUTED | AFTER_ONE | {"attention_bias": True, "use_qk_norm": True}
MINISTRAL = rope(
    1e6, "yarn", factor=4.0, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1, **ORIGINAL
)
PIXTRAL = SIGLIP | {"model_type": "pixtral", "head_dim": 16, "num_hidden_layers": 3}
KDA = {"full_attn_layers": [2], "kda_layers": [1], "head_dim": 32, "num_heads": 4}
KDA |= {"short_conv_kernel_size": 4}


def called(name):
    """For a model with code of its own, whose tensors are those of one that transformers has."""
    return {"architectures": [name]}


M = StockModel
STOCK_MODELS = {
    "llama": M("LlamaForCausalLM", "spm", DENSE),
    "llama-3": M("LlamaForCausalLM", "bpe", WIDE | LLAMA3_ROPE),
    "llama-biased": M("LlamaForCausalLM", "spm", DENSE | YARN | {"attention_bias": True}),
    "llama-fp8": M("LlamaForCausalLM", "spm", DENSE, edit="fp8_by_channel"),
    "llama-moe": M("MixtralForCausalLM", "spm", DENSE | LOCAL_MOE),
    "mistral": M("MistralForCausalLM", "spm", DENSE | {"sliding_window": None}),
    "llama4": M(
        "Llama4ForCausalLM",
        "bpe",
        WIDE | LOCAL_MOE | LLAMA3_ROPE | {"intermediate_size_mlp": 128, "num_hidden_layers": 4},
    ),
    "arcee": M("ArceeForCausalLM", "spm", DENSE | YARN),
    "afmoe": M(
        "AfmoeForCausalLM",
        "bpe",
        WIDE | MOE | WINDOWED | {"route_scale": 2.5},
        {"score_func": "sigmoid", "route_norm": True},
    ),
    "apertus": M("ApertusForCausalLM", "spm", DENSE | LLAMA3_ROPE),
    "smollm3": M("SmolLM3ForCausalLM", "spm", DENSE | {"num_hidden_layers": 4}),
    "granite": M("GraniteForCausalLM", "bpe", DENSE | GRANITE),
    "granitemoe": M("GraniteMoeForCausalLM", "spm", DENSE | GRANITE | LOCAL_MOE),
    "granitemoeshared": M(
        "GraniteMoeSharedForCausalLM",
        "spm",
        DENSE | GRANITE | LOCAL_MOE | {"shared_intermediate_size": 128},
    ),
    "granitehybrid": M(
        "GraniteMoeHybridForCausalLM",
        "spm",
        DENSE | GRANITE | LOCAL_MOE | HYBRID | layers("mamba", "attention"),
        AS_WRITTEN | layers("mamba", "attention"),
    ),
    "bamba": M(
        "BambaForCausalLM",
        "spm",
        DENSE | HYBRID | {"attn_layer_indices": [1]},
        {"attn_rotary_emb": 8},
    ),
    "olmo": M("OlmoForCausalLM", "bpe", DENSE | {"clip_qkv": 8.0}),
    "olmo2": M("Olmo2ForCausalLM", "bpe", DENSE),
    "olmo3": M("Olmo3ForCausalLM", "bpe", DENSE | WINDOWED),
    "olmoe": M("OlmoeForCausalLM", "bpe", FULL | {"num_experts": 4, "num_experts_per_tok": 2}),
    "seed_oss": M("SeedOssForCausalLM", "bpe", WIDE),
    "phi2": M("PhiForCausalLM", "bpe", FULL | {"intermediate_size": 256}),
    "phi3": M("Phi3ForCausalLM", "spm", DENSE | {"original_max_position_embeddings": 256}),
    "phi3-longrope": M("Phi3ForCausalLM", "spm", DENSE | LONG_ROPE),
    "phimoe": M(
        "PhimoeForCausalLM",
        "spm",
        DENSE | LOCAL_MOE | {"attention_bias": True, "lm_head_bias": True},
        {"architectures": ["PhiMoEForCausalLM"], "original_max_position_embeddings": 256},
    ),
    "qwen2": M("Qwen2ForCausalLM", "spm", DENSE),
    "qwen2-nested": M("Qwen2ForCausalLM", "spm", DENSE | rope(), edit="under_llm_config"),
    "qwen2moe": M("Qwen2MoeForCausalLM", "bpe", DENSE | SHARED_MOE),
    "qwen2vl": M(
        "Qwen2VLForConditionalGeneration",
        "spm",
        sighted(DENSE | mrope(2, 3, 3), QWEN_SIGHT | {"embed_dim": 32}),
        projector=True,
    ),
    "qwen25vl": M(
        "Qwen2_5_VLForConditionalGeneration",
        "spm",
        sighted(DENSE | mrope(2, 3, 3), LATER_SIGHT | {"fullatt_block_indexes": [2]}),
        projector=True,
    ),
    "qwen3": M("Qwen3ForCausalLM", "spm", WIDE),
    "qwen3-yarn": M("Qwen3ForCausalLM", "spm", WIDE, edit="yarn_by_hand"),
    "qwen3-fp8": M("Qwen3ForCausalLM", "spm", WIDE, edit="fp8_by_block"),
    "qwen3-embedding": M("Qwen3Model", "spm", WIDE, edit="last_token_pooling"),
    "qwen3-reranker": M("Qwen3ForCausalLM", "bpe", WIDE | {"tie_word_embeddings": True}),
    "qwen3moe": M("Qwen3MoeForCausalLM", "bpe", WIDE | MOE | {"norm_topk_prob": True}),
    "qwen3next": M("Qwen3NextForCausalLM", "bpe", WIDE | DELTA_NET | SHARED_MOE, flags=NO_MTP),
    "qwen3vl": M(
        "Qwen3VLForConditionalGeneration", "spm", sighted(QWEN3VL, DEEPSTACK), projector=True
    ),
    "qwen3vlmoe": M(
        "Qwen3VLMoeForConditionalGeneration",
        "bpe",
        sighted(QWEN3VL | MOE | {"moe_intermediate_size": 96}, DEEPSTACK),
        edit="experts_by_input",
    ),
    "qwen35": M("Qwen3_5ForCausalLM", "bpe", QWEN35, flags=NO_MTP),
    "qwen35moe": M(
        "Qwen3_5MoeForCausalLM", "bpe", QWEN35 | SHARED_MOE, AS_WRITTEN, edit="with_mtp"
    ),
    "gemma": M("GemmaForCausalLM", "spm", WIDE),
    "gemma2": M("Gemma2ForCausalLM", "spm", WIDE | WINDOW | {"query_pre_attn_scalar": 32}),
    "gemma3": M("Gemma3ForCausalLM", "spm", GEMMA3),
    "gemma3-vision": M(
        "Gemma3ForConditionalGeneration",
        "spm",
        sighted(GEMMA3, SIGLIP, mm_tokens_per_image=4),
        edit="under_vision_model",
        projector=True,
    ),
    "gemma-embedding": M(
        "Gemma3TextModel",
        "spm",
        GEMMA3 | {"use_bidirectional_attention": True},
        WINDOW,
        flags=("--sentence-transformers-dense-modules",),
        edit="dense_modules",
    ),
    "gemma3n": M(
        "Gemma3nForCausalLM",
        "spm",
        GEMMA_N | {"vocab_size_per_layer_input": 352, "laurel_rank": 64},
    ),
    "gemma4": M(
        "Gemma4ForCausalLM",
        "fallback",
        GEMMA_N | {"vocab_size_per_layer_input": 384, "global_head_dim": 64},
        AS_WRITTEN | {"global_head_dim": 64, "per_layer_config": ABSENT},
    ),
    "gpt2": M("GPT2LMHeadModel", "bpe", GPT | {"n_ctx": 256}),
    "gpt_bigcode": M("GPTBigCodeForCausalLM", "bpe", GPT),
    "gptneox": M("GPTNeoXForCausalLM", "bpe", ENCODER, AS_WRITTEN | {"rotary_pct": 0.25}),
    "gpt-oss": M("GptOssForCausalLM", "bpe", GPT_OSS),
    "gpt-oss-mxfp4": M("GptOssForCausalLM", "bpe", GPT_OSS, edit="mxfp4"),
    "starcoder2": M("Starcoder2ForCausalLM", "bpe", DENSE | rope()),
    "bloom": M("BloomForCausalLM", "bpe", {"hidden_size": 64, "n_layer": 2, "n_head": 4}),
    "falcon": M(
        "FalconForCausalLM",
        "bpe",
        MAMBA | {"num_attention_heads": 4, "num_kv_heads": 2, "new_decoder_architecture": True},
    ),
    "mpt": M(
        "MptForCausalLM",
        "bpe",
        {"d_model": 64, "n_heads": 4, "n_layers": 2, "max_seq_len": 256},
        called("MPTForCausalLM"),
    ),
    "stablelm": M("StableLmForCausalLM", "bpe", DENSE),
    "command-r": M("CohereForCausalLM", "bpe", DENSE),
    "cohere2": M("Cohere2ForCausalLM", "bpe", DENSE | WINDOWED, {"rotary_pct": 1.0}),
    "cohere2moe": M("Cohere2MoeForCausalLM", "bpe", WIDE | WINDOWED | MOE),
    "dbrx": M(
        "DbrxForCausalLM",
        "bpe",
        {"d_model": 64, "n_heads": 4, "n_layers": 2, "max_seq_len": 256}
        | {"attn_config": {"kv_n_heads": 2, "clip_qkv": 8.0, "rope_theta": 5e5}}
        | {"ffn_config": {"ffn_hidden_size": 96, "moe_num_experts": 4, "moe_top_k": 2}},
    ),
    "nemotron": M("NemotronForCausalLM", "spm", DENSE),
    "nemotron_h": M(
        "NemotronHForCausalLM",
        "bpe",
        NEMOTRON_H | pattern("M*M-"),
        pattern("M*M-") | BY_PATTERN | dict.fromkeys(ROUTED, ABSENT),
    ),
    "nemotron_h_moe": M(
        "NemotronHForCausalLM",
        "bpe",
        NEMOTRON_H | pattern("M*ME") | ROUTED | {"moe_shared_expert_intermediate_size": 64},
        pattern("M*ME") | BY_PATTERN,
    ),
    "exaone4": M("Exaone4ForCausalLM", "bpe", DENSE | WINDOWED | LLAMA3_ROPE),
    "exaone-moe": M("ExaoneMoeForCausalLM", "bpe", DENSE | WINDOWED | MOE, SIGMOID),
    "ernie4_5": M("Ernie4_5ForCausalLM", "spm", WIDE),
    "ernie4_5-moe": M(
        "Ernie4_5_MoeForCausalLM",
        "spm",
        DENSE | {"moe_num_experts": 4, "moe_k": 2, "moe_intermediate_size": 24},
    ),
    "dots1": M("Dots1ForCausalLM", "bpe", FULL | ROUTED | AFTER_ONE, SIGMOID),
    "minicpm": M(
        "LlamaForCausalLM",
        "spm",
        DENSE | LONG_ROPE | {"max_position_embeddings": 64},
        called("MiniCPMForCausalLM") | MINICPM,
    ),
    "minicpm3": M("MiniCPM3ForCausalLM", "spm", LATENT | {"v_head_dim": 16}),
    "mellum": M("MellumForCausalLM", "bpe", WIDE | MOE | WINDOWED),
    "jais2": M("Jais2ForCausalLM", "bpe", FULL),
    "llama-embed": M("LlamaModel", "spm", DENSE, called("LlamaBidirectionalModel")),
    "maincoder": M(
        "Qwen3ForCausalLM",
        "bpe",
        WIDE | {"tie_word_embeddings": True},
        called("MaincoderForCausalLM"),
    ),
    "pangu-embedded": M(
        "LlamaForCausalLM",
        "spm",
        DENSE | {"attention_bias": True},
        called("PanguEmbeddedForCausalLM"),
    ),
    "dream": M("Qwen2ForCausalLM", "spm", DENSE, called("DreamModel")),
    "chameleon": M(
        "ChameleonForConditionalGeneration",
        "bpe",
        FULL
        | {
            "vocabulary_map": {"<image>": 3},
            "vq_config": {
                "base_channels": 32,
                "channel_multiplier": [1],
                "num_embeddings": 8,
                "latent_channels": 32,
                "embed_dim": 32,
            },
        },
        edit="one_norm_for_all_heads",
    ),
    "ministral3": M("Ministral3ForCausalLM", "spm", WIDE | MINISTRAL),
    "pixtral": M(
        "Mistral3ForConditionalGeneration",
        "pixtral",
        sighted(WIDE | {"model_type": "mistral", "sliding_window": None}, PIXTRAL),
        projector=True,
    ),
    "mistral4": M(
        "Mistral4ForCausalLM",
        "bpe",
        DEEPSEEK | MINISTRAL | {"first_k_dense_replace": 0},
        called("Mistral3ForConditionalGeneration"),
    ),
    "deepseek2": M("DeepseekV2ForCausalLM", "bpe", DEEPSEEK | DEEPSEEK_YARN),
    "deepseek3": M(
        "DeepseekV3ForCausalLM",
        "bpe",
        DEEPSEEK | DEEPSEEK_YARN,
        SIGMOID | SPARE,
        edit="with_spare_block fp8_by_block",
    ),
    "kimi-linear": M(
        "KimiLinearForCausalLM",
        "bpe",
        LATENT
        | MOE
        | AFTER_ONE
        | {"q_lora_rank": None, "num_experts_per_token": 2, "linear_attn_config": KDA},
        {"linear_attn_config": KDA, "moe_router_activation_func": "sigmoid"},
        edit="dense_as_mlp",
    ),
    "chatglm": M("GlmForCausalLM", "glm", NARROW | {"rms_norm_eps": 1e-5}, {"seq_length": 256}),
    "glm4": M("Glm4ForCausalLM", "glm", WIDE),
    "glm4v": M(
        "Glm4vForConditionalGeneration",
        "glm",
        sighted(DENSE | mrope(2, 1, 1, partial_rotary_factor=0.5), LATER_SIGHT),
    ),
    "glm4moe": M("Glm4MoeForCausalLM", "glm", GLM_EXPERTS, SPARE, edit="with_spare_block"),
    "glm4moe-lite": M("Glm4MoeLiteForCausalLM", "glm", DEEPSEEK, SIGMOID),
    "glm-dsa": M(
        "GlmMoeDsaForCausalLM",
        "glm",
        DEEPSEEK | INDEXER,
        SIGMOID | AS_WRITTEN | {"indexer_types": ABSENT},
    ),
    "hunyuan-dense": M(
        "HunYuanDenseV1ForCausalLM",
        "bpe",
        WIDE
        | {"max_position_embeddings": 32768, "eod_token_id": 2}
        | rope(1e4, "dynamic", alpha=1000.0, factor=1.0),
    ),
    "minimax-m2": M(
        "MiniMaxM2ForCausalLM",
        "bpe",
        WIDE | LOCAL_MOE | rope(partial_rotary_factor=0.5),
        SIGMOID | {"rotary_dim": 16},
    ),
    "qwen35-vision": M(
        "Qwen3_5ForConditionalGeneration",
        "bpe",
        sighted(QWEN35, LATER_SIGHT | {"num_position_embeddings": 64}),
        AS_WRITTEN,
        flags=NO_MTP,
        projector=True,
    ),
    "mamba": M("MambaForCausalLM", "bpe", MAMBA),
    "falcon_mamba": M("FalconMambaForCausalLM", "spm", MAMBA),
    "mamba2": M(
        "Mamba2ForCausalLM",
        "spm",
        MAMBA | {"num_heads": 4, "head_dim": 32, "state_size": 16, "n_groups": 2},
    ),
    "jamba": M(
        "JambaForCausalLM",
        "spm",
        DENSE | MOE | {"num_hidden_layers": 4, "attn_layer_offset": 1, "attn_layer_period": 2},
    ),
    "falcon-h1": M("FalconH1ForCausalLM", "bpe", NARROW | HYBRID | FALCON_H1),
    "lfm2": M("Lfm2ForCausalLM", "bpe", LFM2 | {"block_multiple_of": 32}),
    "lfm2moe": M("Lfm2MoeForCausalLM", "bpe", LFM2 | MOE),
    "smolvlm": M(
        "Idefics3ForConditionalGeneration",
        "spm",
        sighted(DENSE | {"model_type": "llama", "architectures": ["VLlama3ForCausalLM"]}, SIGLIP),
        projector=True,
    ),
    "bert": M("BertModel", "wordpiece", ENCODER),
    "bert-pooled": M("BertModel", "wordpiece", ENCODER, edit="mean_pooling"),
    "bert-classifier": M("BertForSequenceClassification", "wordpiece", ENCODER | ONE_LABEL),
    "distilbert": M(
        "DistilBertModel", "wordpiece", {"dim": 64, "hidden_dim": 96, "n_layers": 2, "n_heads": 4}
    ),
    "roberta": M("RobertaModel", "bpe", ROBERTA),
    "roberta-reranker": M("RobertaForSequenceClassification", "bpe", ROBERTA | ONE_LABEL),
    "xlm-roberta": M("XLMRobertaModel", "unigram", ROBERTA),
    "nomic-bert": M("NomicBertModel", "wordpiece", ENCODER, NOMIC),
    "modern-bert": M("ModernBertModel", "bpe", MODERN_BERT, MODERN_PUBLISHED),
    "modern-bert-reranker": M(
        "ModernBertForSequenceClassification", "bpe", MODERN_BERT | ONE_LABEL, MODERN_PUBLISHED
    ),
    "eurobert": M("EuroBertModel", "bpe", FULL | {"mask_token_id": 3}),
    "t5": M("T5ForConditionalGeneration", "unigram", T5),
    "mt5": M("MT5ForConditionalGeneration", "unigram", GATED_T5),
    "umt5": M("UMT5ForConditionalGeneration", "unigram", GATED_T5),
    "t5encoder": M("T5EncoderModel", "unigram", GATED_T5),
}
# llama.cpp b9222 does not know the first two, and asks the third for a shape that no file has.
NOT_RUN = ("cohere2moe", "mellum", "mamba2")
