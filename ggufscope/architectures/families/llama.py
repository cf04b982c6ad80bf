"""Llama. Mistral 7B and Mixtral also have the architecture `llama`."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.conversion import Expect, Fixed, Unused, Windows
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.formula import LAYER, choose, formula
from ggufscope.architectures.spec import Constraint, Spec, Topic

_LLAMA_CONVERSION = (
    cv.PERMUTED_QK,
    cv.NUMBERED_EXPERTS,
    rope.default_base(choose(o.MODEL_TYPE.equals("mixtral"), 1e6, 1e4)),
)

LLAMA = Spec(
    name="llama",
    keys=(*k.RMS_KEYS, k.VOCAB_SIZE),
    tensors=p.group(p.TIED_EMBEDDINGS, p.ROPE_FACTORS),
    stacks=p.blocks(p.LLAMA_BLOCK),
    constraints=(*c.DECODER, *c.FULL_ROPE),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=cv.conversion(_LLAMA_CONVERSION),
    is_70b=k.BLOCK_COUNT.equals(80) & ~k.HEAD_COUNT.equals(k.HEAD_COUNT_KV),
)

LLAMA_EMBED = LLAMA.variant(
    "llama-embed",
    tensors=p.group(p.EMBEDDING, p.norm("output_norm"), p.unused(p.OUTPUT), p.ROPE_FACTORS),
    constraints=(*LLAMA.constraints, c.KNOWN_POOLING),
    cache=replace(caches.FULL, used=False),
    conversion=cv.conversion(_LLAMA_CONVERSION, cv.unused(r"output\.weight")),
)

_NOT_FOURTH = (LAYER + 1) % 4 > 0
# The stored window is only a switch: Llama 4 attends in chunks of 8,192 unless it is 0.
_SLIDING_WINDOW = k.SLIDING_WINDOW.defaulting_to(8192)
_CHUNKED = _SLIDING_WINDOW > 0
_HAS_EXPERTS = (k.INTERLEAVE_MOE_LAYER_STEP > 0) & k.INTERLEAVE_MOE_LAYER_STEP.divides(LAYER + 1)

LLAMA4 = LLAMA.variant(
    "llama4",
    keys=(
        *k.RMS_KEYS,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.INTERLEAVE_MOE_LAYER_STEP.needed(),
        _SLIDING_WINDOW,
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4).only_when(_CHUNKED),
        k.ROPE_FREQ_BASE_SWA.only_when(_CHUNKED),
    ),
    tensors=p.group(p.TIED_EMBEDDINGS, p.SINGLE_ROPE_FACTORS),
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.when(
            _HAS_EXPERTS,
            p.experts(k.EXPERT_FEED_FORWARD_LENGTH),
            p.gated(k.EXPERT_FEED_FORWARD_LENGTH, "_shexp"),
        ),
        p.when(~_HAS_EXPERTS, p.GATED_FFN),
    ),
    constraints=(
        c.HAS_EXPERTS,
        *LLAMA.constraints,
        *c.sliding_window(_CHUNKED),
        *c.only_if(
            _CHUNKED,
            c.FULL_SWA_ROPE,
            Constraint(
                Topic.VALUES, k.BLOCK_COUNT >= 4, "there must be a fourth block, without RoPE"
            ),
        ),
    ),
    position=replace(
        positions.NORMAL,
        rotates=choose(_CHUNKED, _NOT_FOURTH, LAYER + 1 < k.BLOCK_COUNT),
        sliding_scaling=positions.Scaling.STORED,
    ),
    cache=replace(caches.SLIDING, window=formula(8192)),
    conversion=cv.conversion(
        cv.TRANSPOSED_EXPERTS,
        Expect(k.FEED_FORWARD_LENGTH, o.number("intermediate_size_mlp")),
        cv.FULL_WIDTH_EXPERTS,
        cv.stored_count("interleave_moe_layer_step", o.number("interleave_moe_layer_step")),
        cv.ROPE_BUT_IN_FOURTH,
        Windows(
            o.first(o.LAYER_TYPE.equals("chunked_attention"), _NOT_FOURTH),
            o.number("attention_chunk_size"),
        ),
        Fixed(o.number("attention_chunk_size"), 8192),
        Fixed(o.switch("use_qk_norm"), ~k.EXPERT_COUNT.equals(128)),
        cv.unused("moe_layers for_llm_compressor"),
        Unused("attn_(scale|temperature_tuning)", o.number("floor_scale") > k.CONTEXT_LENGTH),
    ),
)

SPECS = LLAMA, LLAMA_EMBED, LLAMA4
