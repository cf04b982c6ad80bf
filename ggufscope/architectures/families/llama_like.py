"""Dense models that differ from Llama in a few tensors."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families import gpt
from ggufscope.architectures.formula import VOCABULARY, Has
from ggufscope.architectures.spec import Constraint, Spec, Topic

NORMS_BY_HEAD = p.group(
    p.values("attn_q_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT),
    p.values("attn_k_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT_KV),
)
"""Each head has norm weights of its own."""
_IMAGE_TOKENS_END = 8196

INTERNLM2 = Spec(
    name="internlm2",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROTATION),
    position=positions.NORMAL,
    cache=caches.FULL,
)

XVERSE = INTERNLM2.variant("xverse")

ORION = gpt.STARCODER2.variant(
    "orion",
    tensors=gpt.UNTIED_ENDS,
    stacks=p.blocks(gpt.LAYER_NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
)

STABLELM = ORION.variant(
    "stablelm",
    stacks=p.blocks(
        p.layer_norm("attn_norm"),
        p.SQUARE_ATTENTION,
        p.optional(NORMS_BY_HEAD),
        # Without this norm, the feed-forward network runs beside attention.
        p.computed_when(Has("ffn_norm.weight"), p.optional(p.layer_norm("ffn_norm"))),
        p.GATED_FFN,
    ),
    constraints=(*gpt.LAYER_NORMED, *c.PARTIAL_ROTATION),
    conversion=lambda: cv.conversion(cv.NORMS_BY_HEAD, cv.PARALLEL, cv.rotating(share=0.25)),
)

BITNET = INTERNLM2.variant(
    "bitnet",
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),
    stacks=p.blocks(
        p.NORMS,
        p.linear("attn_q", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        p.linear("attn_k", k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        p.linear("attn_v", k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        p.norm("attn_sub_norm"),
        p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        p.GATED_FFN,
        p.norm("ffn_sub_norm", k.FEED_FORWARD_LENGTH),
    ),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.PARTIAL_ROTATION),
    position=positions.NEOX,
)

CHAMELEON = INTERNLM2.variant(
    "chameleon",
    keys=(*INTERNLM2.keys, k.flag("swin_norm")),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.SQUARE_ATTENTION,
        NORMS_BY_HEAD,
        p.optional(
            p.bias("attn_q_norm", k.KEY_LENGTH, k.HEAD_COUNT),
            p.bias("attn_k_norm", k.KEY_LENGTH, k.HEAD_COUNT_KV),
        ),
        p.GATED_FFN,
    ),
    constraints=(
        *INTERNLM2.constraints,
        Constraint(
            Topic.VALUES,
            VOCABULARY >= _IMAGE_TOKENS_END,
            f"llama.cpp masks the image tokens, so there must be {_IMAGE_TOKENS_END:,} or more",
        ),
    ),
    conversion=lambda: cv.conversion(cv.CHAMELEON),
)

MAINCODER = INTERNLM2.variant(
    "maincoder",
    tensors=p.TIED_ENDS,
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.HEAD_NORMS, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROTATION),
    conversion=lambda: cv.conversion(),
)

PANGU_EMBEDDED = MAINCODER.variant(
    "pangu-embedded",
    tensors=p.group(p.TIED_ENDS, p.idle(p.ROPE_FACTORS)),
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.bias("attn_output", k.EMBEDDING_LENGTH), p.GATED_FFN),
    position=positions.NEOX,
    conversion=lambda: cv.conversion(),
)

COGVLM = PANGU_EMBEDDED.variant(
    "cogvlm",
    stacks=p.blocks(
        p.NORMS,
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, 3 * p.QUERY_WIDTH),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.GATED_FFN,
        # Image tokens go through matrices of their own.
        p.matrix("vis_attn_qkv", k.EMBEDDING_LENGTH, 3 * p.QUERY_WIDTH),
        p.matrix("vis_attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.matrix("vis_gate", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
        p.matrix("vis_up", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
        p.matrix("vis_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
    ),
    position=replace(positions.NEOX, fixed=True),
)

SPECS = INTERNLM2, XVERSE, ORION, STABLELM, BITNET, CHAMELEON, MAINCODER, PANGU_EMBEDDED, COGVLM
