"""Nemotron, and the Nemotron-H hybrids, whose blocks each hold a single layer."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.caches import HEADLESS
from ggufscope.architectures.families import mamba
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Spec

_FFN = p.group(
    p.linear("ffn_up", k.WIDTH, k.FEED_FORWARD),
    p.linear("ffn_down", k.FEED_FORWARD, k.WIDTH),
    p.optional(p.bias("ffn_up", k.FEED_FORWARD), p.bias("ffn_down", k.WIDTH)),
)

NEMOTRON = Spec(
    name="nemotron",
    keys=(*k.COMMON_KEYS, k.EPSILON),
    tensors=p.group(p.EMBEDDING, p.layer_norm("output_norm"), p.OUTPUT),
    stacks=p.blocks(
        p.layer_norm("attn_norm"), p.SQUARE_ATTENTION, p.OUTPUT_BIAS, p.layer_norm("ffn_norm"), _FFN
    ),
    constraints=(*c.ATTENDS, c.HEADS_FILL_WIDTH, *c.epsilon(k.EPSILON), *c.PARTIAL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
)

_FEEDS = k.FEED_FORWARD > 0
_RECURS, _ATTENDS = ~_FEEDS & HEADLESS, ~_FEEDS & ~HEADLESS
_LATENT = Key("moe_latent_size", default=0).otherwise(k.WIDTH)
_EXPERTS = p.group(
    p.ROUTER,
    p.bias("exp_probs_b", k.EXPERTS),
    p.optional_when(
        _LATENT.equals(k.WIDTH),
        p.matrix("ffn_latent_down", k.WIDTH, _LATENT),
        p.matrix("ffn_latent_up", _LATENT, k.WIDTH),
    ),
    p.linear("ffn_up_exps", _LATENT, p.EXPERT_WIDTH_OR_SHARE, k.EXPERTS),
    p.linear("ffn_down_exps", p.EXPERT_WIDTH_OR_SHARE, _LATENT, k.EXPERTS),
    p.linear("ffn_up_shexp", k.WIDTH, k.SHARED_EXPERT_WIDTH),
    p.linear("ffn_down_shexp", k.SHARED_EXPERT_WIDTH, k.WIDTH),
)

NEMOTRON_H = Spec(
    name="nemotron_h",
    keys=(*mamba.MAMBA2_KEYS, k.SHARED_EXPERTS, k.EXPERT_NORM, k.EXPERT_SCALE),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.norm("attn_norm"),
        p.when(_RECURS, mamba.MAMBA2_MIXER),
        p.when(_ATTENDS, p.ATTENTION, p.OUTPUT_BIAS),
        p.when(_FEEDS & k.EXPERTS.equals(0), _FFN),
        p.when(_FEEDS & (k.EXPERTS > 0), _EXPERTS),
    ),
    by_block=(k.HEADS, k.KV_HEADS, k.FEED_FORWARD),
    constraints=(
        *mamba.STATEFUL,
        *c.only_if(_ATTENDS, *c.HEADS),
        c.EQUAL_HEAD_SIZES,
        *mamba.MAMBA2_CONSTRAINTS,
    ),
    position=positions.NONE,
    cache=caches.Caching(attends=_ATTENDS, recurrent=_RECURS, state=caches.MAMBA2_STATE),
)

NEMOTRON_H_MOE = NEMOTRON_H.variant("nemotron_h_moe")

SPECS = NEMOTRON, NEMOTRON_H, NEMOTRON_H_MOE
