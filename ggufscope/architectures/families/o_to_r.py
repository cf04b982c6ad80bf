"""Architectures from O to R that have no family module, in alphabetical order."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import mla
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.families import gpt, minicpm
from ggufscope.architectures.formula import Has
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

OPENELM = Spec(
    name="openelm",
    keys=k.RMS_KEYS,
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),
    stacks=p.blocks(
        p.norm("attn_norm"),
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, p.QUERY_WIDTH + 2 * p.KEY_WIDTH),
        p.HEAD_NORMS,
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.norm("ffn_norm"),
        p.GATED_FFN,
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.FEED_FORWARD_LENGTH),
    constraints=(*c.DECODER, *c.PARTIAL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
)
"""OpenELM, whose head counts and feed-forward length grow from block to block."""

ORION = Spec(
    name="orion",
    keys=gpt.KEYS,
    tensors=gpt.UNTIED_EMBEDDINGS,
    stacks=p.blocks(gpt.LAYER_NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*gpt.CONSTRAINTS, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
)

PADDLEOCR = Spec(
    name="paddleocr",
    keys=(*k.RMS_KEYS, k.ROPE_DIMENSION_SECTIONS),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.OUTPUT_BIAS, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROPE),
    position=positions.MROPE,
    cache=caches.FULL,
)
"""PaddleOCR, which is built on ERNIE 4.5."""

PANGU_EMBEDDED = Spec(
    name="pangu-embedded",
    keys=k.RMS_KEYS,
    tensors=p.group(p.TIED_EMBEDDINGS, p.unused(p.ROPE_FACTORS)),
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.bias("attn_output", k.EMBEDDING_LENGTH), p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(),
)

PLM = Spec(
    name="plm",
    keys=minicpm.MLA_KEYS,
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),
    stacks=p.blocks(
        minicpm.MLA_BLOCK,
        mla.PLAIN_QUERY,
        p.linear("ffn_up", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
        p.linear("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
    ),
    constraints=(
        *c.COMMON_CONSTRAINTS,
        *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
        *c.HEADS,
        c.NO_GQA,
        *c.OPTIONAL_ROPE,
    ),
    position=replace(positions.NORMAL, rotates_last=True),
    cache=caches.Caching(
        quantizable=False, note="llama.cpp aborts on this architecture unless it runs with -fa off."
    ),
)
"""PLM has MLA, but caches whole keys and values."""

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_EPSILON)
_EMBEDDINGS_WITHOUT_OUTPUT = p.group(p.EMBEDDING, p.layer_norm("output_norm"))

POCKETTTS = Spec(
    name="pockettts",
    keys=_KEYS,
    tensors=_EMBEDDINGS_WITHOUT_OUTPUT,
    stacks=p.blocks(gpt.LAYER_NORMS, p.SQUARE_ATTENTION, p.UNGATED_FFN),
    constraints=(
        *c.ATTENTION,
        c.HEADS_FILL_WIDTH,
        *c.epsilon(k.LAYER_NORM_EPSILON),
        *c.FULL_ROPE,
    ),
    position=positions.NORMAL,
    cache=caches.FULL,
    new=True,
)
"""The part of a speech model that llama.cpp loads as a model. The rest is in a projector."""

REFACT = Spec(
    name="refact",
    keys=k.RMS_KEYS,
    tensors=p.group(p.TIED_EMBEDDINGS, p.unused(p.ROPE_FACTORS)),
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.GATED_FFN, p.unused(p.OUTPUT_BIAS, p.FFN_BIASES)),
    constraints=c.DECODER,
    position=positions.ALIBI,
    cache=caches.FULL,
)


def _as_in_first_block(part: p.Tensors) -> p.Tensors:
    """The first block decides whether all have this part."""
    return p.when(Has(part[0].name).at(0), part)


_PERIODIC = caches.periodic()
_SWIGLU_CLAMP = k.real("swiglu_clamp").per_layer()
_ROPE_PATTERN = Key("attention.rope_pattern", default=2**32).per_layer(k.MAIN_BLOCK_COUNT)

RICURSIVE = Spec(
    name="ricursive",
    keys=(*k.SWA_KEYS, k.SLIDING_WINDOW_PATTERN.defaulting_to(5), k.ROPE_FREQ_BASE_SWA),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.SANDWICH_NORMS,
        p.linear("attn_q", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
        p.linear("attn_k", k.EMBEDDING_LENGTH, p.KEY_WIDTH),
        p.linear("attn_v", k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.HEAD_NORMS,
        _as_in_first_block(p.ATTENTION_GATE),
        _as_in_first_block((p.values("attn_vres_lambda.weight", 1),)),
        p.GATED_FFN,
    ),
    constraints=(
        *c.SWA_DECODER,
        *c.only_if(k.SLIDING_WINDOW_PATTERN.length > 0, c.swa_pattern_length(k.MAIN_BLOCK_COUNT)),
        Constraint(
            Topic.ROTARY,
            (_ROPE_PATTERN > 0).equals(_PERIODIC),
            "the blocks with RoPE must be those that slide",
            applies=(_ROPE_PATTERN < 2**32) & ~k.IS_NEXTN_LAYER,  # no file can store the default
        ),
        c.scale(k.EMBEDDING_SCALE),
        Constraint(
            Topic.VALUES,
            c.finite(_SWIGLU_CLAMP) & (_SWIGLU_CLAMP >= 0),
            f"{_SWIGLU_CLAMP.name} must be finite, and not negative",
        ),
    ),
    position=positions.swa_rope(_PERIODIC),
    cache=caches.Caching(sliding=_PERIODIC),
    new=True,
)

RND1 = Spec(
    name="rnd1",
    keys=(*k.RMS_KEYS, k.EXPERT_FEED_FORWARD_LENGTH),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.HEAD_NORMS, p.experts(p.EXPERT_WIDTH_OR_SHARE)),
    constraints=(c.HAS_EXPERTS, *c.DECODER, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.NONE,
)
"""A diffusion language model. It reads the whole text at each step, so it has no cache."""

SPECS = OPENELM, ORION, PADDLEOCR, PANGU_EMBEDDED, PLM, POCKETTTS, REFACT, RICURSIVE, RND1
