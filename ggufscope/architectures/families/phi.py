"""Phi."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families import gpt
from ggufscope.architectures.formula import VOCABULARY
from ggufscope.architectures.spec import Spec

_BIASED_ENDS = p.group(gpt.UNTIED_ENDS, p.bias("output", VOCABULARY))
_HALF_HEAD = k.EMBEDDING_LENGTH // k.HEAD_COUNT // 2

PHI2 = gpt.GPTNEOX.variant(
    "phi2",
    keys=gpt.KEYS,
    tensors=_BIASED_ENDS,
    stacks=p.blocks(p.layer_norm("attn_norm"), p.SQUARE_ATTENTION, gpt.FFN, gpt.BIASES),
    conversion=lambda: cv.conversion(cv.FOURFOLD, cv.HALF_ROTATED),
)

PHI3 = Spec(
    name="phi3",
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_RMS_EPSILON,
        k.SLIDING_WINDOW,
    ),  # llama.cpp reads the window, then ignores it
    tensors=p.group(p.TIED_ENDS, p.LONG_ROPE_FACTORS),
    stacks=p.blocks(p.norm("attn_norm"), p.SQUARE_ATTENTION, p.norm("ffn_norm"), p.FUSED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.PARTIAL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.usual_base(10000.0), cv.LONG_ROPE),
)

PHIMOE = PHI3.variant(
    "phimoe",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON),
    tensors=p.group(
        _BIASED_ENDS, *(replace(factors, dims=(_HALF_HEAD,)) for factors in p.LONG_ROPE_FACTORS)
    ),
    stacks=p.blocks(
        gpt.LAYER_NORMS,
        p.SQUARE_ATTENTION,
        p.bias("attn_output", k.EMBEDDING_LENGTH),
        p.experts(k.FEED_FORWARD_LENGTH),
    ),
    constraints=(c.HAS_EXPERTS, *PHI3.constraints),
    conversion=lambda: cv.conversion(cv.LONG_ROPE),
)

SPECS = PHI2, PHI3, PHIMOE
