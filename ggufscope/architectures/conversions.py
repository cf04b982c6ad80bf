"""What llama.cpp's convert_hf_to_gguf.py does for each architecture."""

from ggufscope.architectures import keys as k
from ggufscope.architectures import spec_for
from ggufscope.architectures.converting import common as c
from ggufscope.architectures.converting import lineages as of
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import recurrent as r
from ggufscope.architectures.converting import rope
from ggufscope.architectures.converting.common import SIGMOID, SOFTMAX, conversion
from ggufscope.architectures.converting.record import Conversion, Expect

CONVERSIONS = {
    "llama": conversion(of.LLAMA, c.SILU),
    "llama-embed": conversion(of.LLAMA, tried=False),
    "llama4": conversion(of.LLAMA4),
    "mistral3": conversion(c.PERMUTED, tried=False),
    "arcee": conversion(c.PERMUTED),
    "smollm3": conversion(c.PERMUTED),
    "apertus": conversion(of.XIELU),
    "afmoe": conversion(c.routing(SIGMOID), c.WINDOWED),
    "granite": conversion(of.GRANITE),
    "granitemoe": conversion(of.GRANITE),
    "granitehybrid": conversion(of.GRANITE_HYBRID),
    "minicpm": conversion(c.PERMUTED, of.MINICPM_SCALES),
    "minicpm3": conversion(of.LOW_RANK),
    "olmo": conversion(c.PERMUTED, c.CLAMPED),
    "olmo2": conversion(c.WINDOWED),
    "olmoe": conversion(c.normalizes_experts(False)),
    "seed_oss": conversion(),
    "phi2": conversion(c.FOURFOLD, rope.dims(share=0.5)),
    "phi3": conversion(rope.base(1e4), rope.LONG),
    "phimoe": conversion(rope.LONG),
    "qwen2": conversion(of.QWEN),
    "qwen2moe": conversion(c.normalizes_experts(False)),
    "qwen2vl": conversion(),
    "qwen3": conversion(of.QWEN3),
    "qwen3moe": conversion(c.normalizes_experts(True)),
    "qwen3vl": conversion(of.QWEN3, of.DEEPSTACK),
    "qwen3vlmoe": conversion(of.EXPERTS_BY_INPUT, of.DEEPSTACK),
    "qwen3next": conversion(of.QWEN_NEXT),
    "qwen35": conversion(of.QWEN_NEXT, r.TILED_VALUE_HEADS),
    "qwen35moe": conversion(of.QWEN_NEXT, r.TILED_VALUE_HEADS),
    "gemma": conversion(of.GEMMA, c.NORMS_PLUS_ONE, c.ALWAYS_TIED),
    "gemma2": conversion(of.GEMMA, c.NORMS_PLUS_ONE, c.ALWAYS_TIED, c.WINDOWED),
    "gemma3": conversion(of.GEMMA3, c.NORMS_PLUS_ONE),
    "gemma-embedding": conversion(of.GEMMA3, c.NORMS_PLUS_ONE),
    "gemma3n": conversion(of.GEMMA3N),
    "gemma4": conversion(of.GEMMA4),
    "gpt2": conversion(of.CONV1D, c.FOURFOLD),
    "starcoder": conversion(of.MULTI_QUERY, c.FOURFOLD),
    "starcoder2": conversion(),
    "gptneox": conversion(c.QKV_BY_HEAD, c.PARALLEL, rope.dims(share=0.25)),
    "gpt-oss": conversion(of.GPT_OSS),
    "bloom": conversion(c.QKV_BY_HEAD, c.FOURFOLD),
    "falcon": conversion(of.FALCON),
    "mpt": conversion(c.FOURFOLD, c.CLAMPED, of.ALIBI),
    "stablelm": conversion(of.NORMS_BY_HEAD, c.PARALLEL, rope.dims(share=0.25)),
    "dbrx": conversion(of.DBRX, c.CLAMPED),
    "command-r": conversion(
        c.LOGIT_SCALE, Expect(k.CONTEXT, o.first(o.number("model_max_length"), o.CONTEXT))
    ),
    "cohere2": conversion(c.LOGIT_SCALE, c.WINDOWED),
    "cohere2moe": conversion(
        c.LOGIT_SCALE,
        c.WINDOWED,
        c.SPARE_BLOCKS,
        Expect(k.FEED_FORWARD, o.first(o.number("prefix_dense_intermediate_size"), o.FEED_FORWARD)),
        Expect(k.EXPERT_WIDTH, o.FEED_FORWARD),
        names_as="glm4moe",
    ),
    "nemotron": conversion(c.NORMS_PLUS_ONE, rope.dims(share=0.5)),
    "nemotron_h": conversion(
        of.NEMOTRON_H, c.not_from_config(k.CONTEXT, k.EXPERTS, k.EXPERTS_USED)
    ),
    "nemotron_h_moe": conversion(of.NEMOTRON_H, c.not_from_config(k.CONTEXT), c.routing(SIGMOID)),
    "exaone4": conversion(c.WINDOWED),
    "exaone-moe": conversion(c.WINDOWED, c.PREDICTION, c.routing(SIGMOID)),
    "ernie4_5": conversion(of.ERNIE),
    "ernie4_5-moe": conversion(of.ERNIE, of.ERNIE_EXPERTS),
    "dots1": conversion(c.routing(0)),
    "mellum": conversion(c.WINDOWED, names_as="qwen3moe"),
    "jais2": conversion(),
    "glm4": conversion(rope.dims(share=0.5), c.SPARE_BLOCKS, tried=False),
    "glm4moe": conversion(
        rope.dims(share=0.5), c.SPARE_BLOCKS, c.routing(SIGMOID, usually=SIGMOID), tried=False
    ),
    "minimax-m2": conversion(Expect(k.ROPE_DIMS, o.number("rotary_dim")), tried=False),
    "deepseek2": conversion(of.LATENT, c.SPARE_BLOCKS, c.routing(SOFTMAX), tried=False),
    "mamba": conversion(r.MAMBA, r.NO_ATTENTION, r.FALCON_NORMS),
    "mamba2": conversion(r.MAMBA2, r.NO_ATTENTION),
    "jamba": conversion(r.MAMBA, r.LAYERS_BY_TYPE, r.JAMBA_EXPERTS),
    "falcon-h1": conversion(r.MAMBA2, r.FOLDED_MULTIPLIERS),
    "lfm2": conversion(r.SHORT_CONVOLUTIONS, r.ADJUSTED_WIDTH),
    "lfm2moe": conversion(r.SHORT_CONVOLUTIONS, c.NUMBERED_EXPERTS, c.gating(SIGMOID)),
    "bert": conversion(of.ENCODER),
    "nomic-bert": conversion(of.NOMIC),
    "modern-bert": conversion(of.MODERN_BERT),
    "eurobert": conversion(of.ENCODER),
    "t5": conversion(of.T5),
    "t5encoder": conversion(of.T5),
}


def conversion_for(architecture: str | None) -> Conversion:
    spec = spec_for(architecture)
    return (spec and spec.conversion) or CONVERSIONS.get(architecture or "", c.NOT_KNOWN)
