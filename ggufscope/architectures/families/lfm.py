"""Liquid's LFM 2 and 3, in which most blocks have a short convolution in place of attention."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.caches import HEADLESS
from ggufscope.architectures.families import mamba
from ggufscope.architectures.formula import LAYER
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

TAPS = Key("shortconv.l_cache", required=True)
SHORT_CONVOLUTION = p.group(
    p.values("shortconv.conv.weight", TAPS, k.WIDTH),
    p.matrix("shortconv.in_proj", k.WIDTH, 3 * k.WIDTH),
    p.matrix("shortconv.out_proj", k.WIDTH, k.WIDTH),
)
SHORT_CONVOLUTION_STATE = k.WIDTH * (TAPS - 1)
ENOUGH_TAPS = Constraint(Topic.VALUES, TAPS > 1, "shortconv.l_cache must be at least 2")

_KEYS = (*k.COMMON_KEYS, k.RMS_EPSILON, TAPS)
_MIXER = p.group(
    p.norm("attn_norm"),
    p.when(HEADLESS, SHORT_CONVOLUTION),
    p.when(~HEADLESS, p.SQUARE_ATTENTION, p.HEAD_NORMS),
    p.norm("ffn_norm"),
)
_CACHE = caches.hybrid(HEADLESS, SHORT_CONVOLUTION_STATE)

LFM2 = Spec(
    name="lfm2",
    keys=_KEYS,
    tensors=p.group(
        p.EMBEDDING,
        p.norm("token_embd_norm"),  # the final norm, despite its name
        p.optional(p.OUTPUT),
        p.optional(
            p.matrix("dense_2", k.WIDTH, k.OUTPUT_WIDTH.otherwise(k.WIDTH)),
            p.bias("dense_2", k.OUTPUT_WIDTH.otherwise(k.WIDTH)),
        ),
    ),
    stacks=p.blocks(_MIXER, p.GATED_FFN),
    by_block=(k.KV_HEADS,),
    constraints=(
        *mamba.STATEFUL,
        *mamba.ATTENDING,
        c.HEADS_FILL_WIDTH,
        *c.PARTIAL_ROTATION,
        ENOUGH_TAPS,
    ),
    position=positions.NEOX,
    cache=replace(_CACHE, sliding=(k.WINDOW > 0) & ~HEADLESS),
)

_SPARSE = LAYER >= k.DENSE_BLOCKS

LFM2MOE = LFM2.variant(
    "lfm2moe",
    keys=(*_KEYS, k.EXPERT_WIDTH.needed(), Key("expert_gating_func", required=True)),
    stacks=p.blocks(
        _MIXER,
        p.when(~_SPARSE, p.GATED_FFN),
        p.when(_SPARSE, p.experts(k.EXPERT_WIDTH), p.bias("exp_probs_b", k.EXPERTS)),
    ),
    constraints=(*c.only_if(_SPARSE, c.HAS_EXPERTS), *LFM2.constraints),
    cache=_CACHE,
)

SPECS = LFM2, LFM2MOE
