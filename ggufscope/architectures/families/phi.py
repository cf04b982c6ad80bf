"""Phi."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.conversion import Unsupported
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import rope
from ggufscope.architectures.families import gpt
from ggufscope.architectures.formula import ALWAYS, VOCABULARY
from ggufscope.architectures.spec import Spec

_BIASED_EMBEDDINGS = p.group(gpt.UNTIED_EMBEDDINGS, p.bias("output", VOCABULARY))

PHI2 = gpt.GPTNEOX.variant(
    "phi2",
    keys=gpt.KEYS,
    tensors=_BIASED_EMBEDDINGS,
    stacks=p.blocks(p.layer_norm("attn_norm"), p.SQUARE_ATTENTION, p.UNGATED_FFN, gpt.BIASES),
    conversion=cv.conversion(cv.DEFAULT_FFN_LENGTH, cv.HALF_ROPE),
)

PHI3 = Spec(
    name="phi3",
    keys=(*k.RMS_KEYS, k.SLIDING_WINDOW),  # llama.cpp reads the window, then ignores it
    tensors=p.group(p.TIED_EMBEDDINGS, p.LONG_ROPE_FACTORS),
    stacks=p.blocks(p.norm("attn_norm"), p.SQUARE_ATTENTION, p.norm("ffn_norm"), p.FUSED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.PARTIAL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(
        rope.default_base(10000.0), rope.LONG_ROPE, cv.fixed(interpolate_factor=1, full_attn_mod=1)
    ),
)

_HALF_HEAD = k.EMBEDDING_LENGTH // k.HEAD_COUNT // 2

PHIMOE = PHI3.variant(
    "phimoe",
    keys=k.RMS_KEYS,
    tensors=p.group(
        _BIASED_EMBEDDINGS,
        *(replace(factors, dims=(_HALF_HEAD,)) for factors in p.LONG_ROPE_FACTORS),
    ),
    stacks=p.blocks(
        gpt.LAYER_NORMS,
        p.SQUARE_ATTENTION,
        p.bias("attn_output", k.EMBEDDING_LENGTH),
        p.experts(k.FEED_FORWARD_LENGTH),
    ),
    constraints=(c.HAS_EXPERTS, *PHI3.constraints),
    conversion=cv.conversion(
        rope.LONG_ROPE,
        Unsupported(
            "model_type",
            ALWAYS,
            "the checkpoint weighs its experts by SparseMixer, and llama.cpp by a softmax "
            "of the best",
        ),
    ),
)

SPECS = PHI2, PHI3, PHIMOE
