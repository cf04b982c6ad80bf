"""OLMo."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.conversion import Expect, Fixed
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.families import gpt
from ggufscope.architectures.formula import CURRENT, Has
from ggufscope.architectures.spec import Spec

OLMO = Spec(
    name="olmo",
    keys=(*gpt.KEYS, gpt.CLAMP_KQV),
    tensors=p.group(p.EMBEDDING, p.optional(p.OUTPUT)),  # its norms have no weights
    stacks=p.blocks(p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*gpt.CONSTRAINTS, *c.FULL_ROPE),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=cv.conversion(
        cv.PERMUTED_QK, cv.CLAMP_KQV, Expect(k.LAYER_NORM_EPSILON, o.first(1e-5))
    ),
    is_70b=k.BLOCK_COUNT.equals(80),
)

# The older build loads a fused matrix here too, and then crashes.
_ATTENTION = p.when(CURRENT | ~Has("attn_qkv.weight"), p.SQUARE_ATTENTION)

OLMO2 = Spec(
    name="olmo2",
    keys=(
        *k.RMS_KEYS,
        k.SLIDING_WINDOW,
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4).only_when(k.SLIDING_WINDOW > 0),
        k.ROPE_FREQ_BASE_SWA.only_when(k.SLIDING_WINDOW > 0),
    ),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        _ATTENTION,
        p.norm("attn_q_norm"),
        p.norm("attn_k_norm", p.KEY_WIDTH),
        p.norm("post_attention_norm"),
        p.GATED_FFN,
        p.norm("post_ffw_norm"),
    ),
    constraints=(
        *c.DECODER,
        c.HEADS_FILL_WIDTH,
        *c.FULL_ROPE,
        *c.sliding_window(k.SLIDING_WINDOW > 0),
        *c.only_if(caches.SLIDING.sliding.at(0), c.FULL_SWA_ROPE),
    ),
    position=replace(
        positions.NEOX, sliding_scaling=positions.Scaling.PLAIN, sliding_base=k.ROPE_FREQ_BASE
    ),
    cache=caches.SLIDING,
    conversion=cv.conversion(
        cv.SLIDING_WINDOW,
        Fixed(o.number("local_rope.rope_theta", "rope_local_base_freq"), k.ROPE_FREQ_BASE),
    ),
)

OLMOE = Spec(
    name="olmoe",
    keys=k.RMS_KEYS,
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        _ATTENTION,
        p.norm("attn_q_norm"),
        p.norm("attn_k_norm"),
        p.experts(k.FEED_FORWARD_LENGTH),
    ),
    constraints=(c.HAS_EXPERTS, *c.DECODER, c.HEADS_FILL_WIDTH, c.NO_GQA, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(cv.normalizes_experts(False)),
)

SPECS = OLMO, OLMO2, OLMOE
