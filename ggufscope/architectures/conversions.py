"""What llama.cpp's convert_hf_to_gguf.py does for each architecture."""

from collections.abc import Callable

from ggufscope.architectures import spec_for
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.converting.record import Conversion

CONVERSIONS: dict[str, Callable[[], Conversion]] = {
    "llama": lambda: cv.conversion(cv.LLAMA, cv.SILU),
    "llama-embed": lambda: cv.conversion(cv.LLAMA, cv.SILU),
    "llama4": lambda: cv.conversion(cv.LLAMA4),
    "mistral3": lambda: cv.conversion(cv.PERMUTED, cv.MINISTRAL),
    "arcee": lambda: cv.conversion(cv.PERMUTED),
    "smollm3": lambda: cv.conversion(cv.PERMUTED),
    "apertus": lambda: cv.conversion(cv.XIELU),
    "chameleon": lambda: cv.conversion(cv.CHAMELEON),
    "afmoe": lambda: cv.conversion(cv.routing(cv.SIGMOID), cv.WINDOWED),
    "granite": lambda: cv.conversion(cv.GRANITE),
    "granitemoe": lambda: cv.conversion(cv.GRANITE),
    "granitehybrid": lambda: cv.conversion(cv.GRANITE_HYBRID),
    "minicpm": lambda: cv.conversion(cv.PERMUTED, cv.MINICPM_SCALES),
    "minicpm3": lambda: cv.conversion(cv.LOW_RANK),
    "olmo": lambda: cv.conversion(cv.PERMUTED, cv.CLAMPED),
    "olmo2": lambda: cv.conversion(cv.WINDOWED),
    "olmoe": lambda: cv.conversion(cv.normalizes_experts(False)),
    "seed_oss": lambda: cv.conversion(),
    "maincoder": lambda: cv.conversion(),
    "pangu-embedded": lambda: cv.conversion(),
    "llada": lambda: cv.conversion(cv.PERMUTED, cv.BIDIRECTIONAL, cv.ADDS_BOS, tried=False),
    "dream": lambda: cv.conversion(cv.BIDIRECTIONAL),
    "phi2": lambda: cv.conversion(cv.FOURFOLD, cv.HALF_ROTATED),
    "phi3": lambda: cv.conversion(cv.usual_base(1e4), cv.LONG_ROPE),
    "phimoe": lambda: cv.conversion(cv.LONG_ROPE),
    "qwen2": lambda: cv.conversion(cv.QWEN),
    "qwen2moe": lambda: cv.conversion(cv.normalizes_experts(False)),
    "qwen2vl": lambda: cv.conversion(),
    "qwen3": lambda: cv.conversion(cv.QWEN3),
    "qwen3moe": lambda: cv.conversion(cv.normalizes_experts(True)),
    "qwen3vl": lambda: cv.conversion(cv.QWEN3, cv.DEEPSTACK),
    "qwen3vlmoe": lambda: cv.conversion(cv.EXPERTS_BY_INPUT, cv.DEEPSTACK),
    "qwen3next": lambda: cv.conversion(cv.QWEN_NEXT),
    "qwen35": lambda: cv.conversion(cv.QWEN_NEXT, cv.TILED_VALUE_HEADS),
    "qwen35moe": lambda: cv.conversion(cv.QWEN_NEXT, cv.TILED_VALUE_HEADS),
    "gemma": lambda: cv.conversion(
        cv.GEMMA, cv.NORMS_PLUS_ONE, cv.ALWAYS_TIED, cv.NO_LEADING_SPACE
    ),
    "gemma2": lambda: cv.conversion(
        cv.GEMMA, cv.NORMS_PLUS_ONE, cv.ALWAYS_TIED, cv.WINDOWED, cv.NO_LEADING_SPACE
    ),
    "gemma3": lambda: cv.conversion(cv.GEMMA3, cv.NORMS_PLUS_ONE, cv.NO_LEADING_SPACE),
    "gemma-embedding": lambda: cv.conversion(cv.GEMMA3, cv.NORMS_PLUS_ONE, cv.NO_LEADING_SPACE),
    "gemma3n": lambda: cv.conversion(cv.GEMMA3N, cv.NO_LEADING_SPACE),
    "gemma4": lambda: cv.conversion(cv.GEMMA4, cv.NO_LEADING_SPACE, cv.ADDS_BOS),
    "gpt2": lambda: cv.conversion(cv.CONV1D, cv.FOURFOLD),
    "starcoder": lambda: cv.conversion(cv.MULTI_QUERY, cv.FOURFOLD),
    "starcoder2": lambda: cv.conversion(),
    "gptneox": lambda: cv.conversion(cv.QKV_BY_HEAD, cv.PARALLEL, cv.rotating(share=0.25)),
    "gpt-oss": lambda: cv.conversion(cv.GPT_OSS),
    "bloom": lambda: cv.conversion(cv.UNPREFIXED, cv.QKV_BY_HEAD, cv.FOURFOLD),
    "falcon": lambda: cv.conversion(cv.FALCON),
    "mpt": lambda: cv.conversion(cv.FOURFOLD, cv.CLAMPED, cv.ALIBI),
    "stablelm": lambda: cv.conversion(cv.NORMS_BY_HEAD, cv.PARALLEL, cv.rotating(share=0.25)),
    "dbrx": lambda: cv.conversion(cv.DBRX, cv.CLAMPED),
    "command-r": lambda: cv.conversion(cv.COMMAND_R),
    "cohere2": lambda: cv.conversion(cv.LOGIT_SCALE, cv.WINDOWED),
    "cohere2moe": lambda: cv.conversion(cv.COHERE_EXPERTS, names_as="glm4moe"),
    "nemotron": lambda: cv.conversion(cv.NORMS_PLUS_ONE, cv.HALF_ROTATED),
    "nemotron_h": lambda: cv.conversion(cv.NEMOTRON_H, cv.NO_EXPERTS, cv.ADDS_BOS),
    "nemotron_h_moe": lambda: cv.conversion(cv.NEMOTRON_H, cv.routing(cv.SIGMOID)),
    "exaone4": lambda: cv.conversion(cv.WINDOWED),
    "exaone-moe": lambda: cv.conversion(cv.WINDOWED, cv.PREDICTION, cv.routing(cv.SIGMOID)),
    "ernie4_5": lambda: cv.conversion(cv.ERNIE),
    "ernie4_5-moe": lambda: cv.conversion(cv.ERNIE, cv.ERNIE_EXPERTS),
    "dots1": lambda: cv.conversion(cv.routing(0)),
    "mellum": lambda: cv.conversion(cv.WINDOWED, names_as="qwen3moe"),
    "jais2": lambda: cv.conversion(),
    "chatglm": lambda: cv.conversion(cv.CHATGLM, cv.ADDS_NO_BOS),
    "glm4": lambda: cv.conversion(cv.GLM),
    "glm4moe": lambda: cv.conversion(cv.GLM, cv.routing(cv.SIGMOID, usually=cv.SIGMOID)),
    "glm-dsa": lambda: cv.conversion(cv.LATENT, cv.INDEXER, cv.routing(cv.SIGMOID)),
    "minimax-m2": lambda: cv.conversion(cv.MINIMAX),
    "hunyuan-dense": lambda: cv.conversion(cv.HUNYUAN),
    "hunyuan-moe": lambda: cv.conversion(cv.HUNYUAN, tried=False),
    "deepseek": lambda: cv.conversion(cv.PERMUTED, cv.routing(cv.SOFTMAX), tried=False),
    "deepseek2": lambda: cv.conversion(cv.LATENT, cv.DEEPSEEK_ROUTING),
    "deepseek32": lambda: cv.conversion(cv.LATENT, cv.INDEXER, cv.DEEPSEEK_ROUTING, tried=False),
    "mistral4": lambda: cv.conversion(cv.LATENT, cv.routing(cv.SOFTMAX)),
    "kimi-linear": lambda: cv.conversion(cv.KIMI_LINEAR),
    "mamba": lambda: cv.conversion(cv.MAMBA, cv.NO_ATTENTION, cv.FALCON_NORMS),
    "mamba2": lambda: cv.conversion(cv.MAMBA2, cv.NO_ATTENTION),
    "jamba": lambda: cv.conversion(
        cv.MAMBA, cv.LAYERS_BY_TYPE, cv.JAMBA_EXPERTS, cv.NO_LEADING_SPACE
    ),
    "falcon-h1": lambda: cv.conversion(cv.MAMBA2, cv.FOLDED_MULTIPLIERS),
    "lfm2": lambda: cv.conversion(cv.SHORT_CONVOLUTIONS, cv.ADJUSTED_WIDTH),
    "lfm2moe": lambda: cv.conversion(
        cv.SHORT_CONVOLUTIONS, cv.NUMBERED_EXPERTS, cv.gating(cv.SIGMOID)
    ),
    "bert": lambda: cv.conversion(cv.ENCODER),
    "nomic-bert": lambda: cv.conversion(cv.NOMIC),
    "modern-bert": lambda: cv.conversion(cv.MODERN_BERT, cv.ADDS_BOS, cv.ADDS_EOS),
    "eurobert": lambda: cv.conversion(cv.ENCODER),
    "t5": lambda: cv.conversion(cv.T5),
    "t5encoder": lambda: cv.conversion(cv.T5),
}


def conversion_for(architecture: str | None) -> Conversion:
    spec = spec_for(architecture)
    known = (spec and spec.conversion) or CONVERSIONS.get(architecture or "")
    return known() if known else cv.NOT_KNOWN
