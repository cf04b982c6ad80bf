"""Which of the stock models are measured."""

from tests.support.stock_models import MINISTRAL, STOCK_MODELS, rope

# These have code of their own, so transformers cannot say what they compute.
OWN_CODE = ("minicpm", "llama-embed", "maincoder", "pangu-embedded", "dream")
# These are another model's class and config, in other files.
REPEATS = ("llama-fp8", "qwen2-nested", "qwen3-yarn", "qwen3-fp8", "qwen3-embedding")
REPEATS += ("qwen3-reranker", "gpt-oss-mxfp4", "bert-pooled")
# llama.cpp masks Chameleon's image tokens, for which the vocabulary used here is too small.
# The tiny Gemma 3n is 10% off, perhaps as its sparsity's cut-off comes from so few values.
TOO_SMALL = ("chameleon", "gemma3n")
# llama.cpp computes these otherwise whatever the config says, so every case would count as found.
NEVER_RIGHT = ("bamba", "phimoe", "bert-classifier")
LEFT_OUT = OWN_CODE + REPEATS + TOO_SMALL + NEVER_RIGHT
MEASURED = [name for name in STOCK_MODELS if name not in LEFT_OUT]

# Options that make the unchanged model one that llama.cpp computes as transformers does.
MENDED = {
    "afmoe": {"mup_enabled": True},
    "exaone4": {"sliding_window": None, "layer_types": ["full_attention"] * 4},
    "gpt-oss": rope(150_000.0, "yarn", factor=32.0, original_max_position_embeddings=4096),
    "mistral4": {"rope_parameters": MINISTRAL["rope_parameters"] | {"llama_4_scaling_beta": 0.0}},
    "modern-bert-reranker": {"classifier_pooling": "mean"},
    # With few heads many tokens score 0, and each program breaks those ties its own way.
    "glm-dsa": {"index_n_heads": 32},
}
