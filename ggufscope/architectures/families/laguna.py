"""Laguna and Spark 2.5, which gate each attention head, and count their heads block by block."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.families.partly_rotary import rotation, turning
from ggufscope.architectures.formula import ALWAYS, Dim, choose
from ggufscope.architectures.spec import Spec

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON)
_FLAGGED = k.SLIDING_WINDOW_PATTERN_ARRAY > 0
_ROTATION = replace(positions.NEOX, sliding_dims=k.ROPE_DIMENSION_COUNT_SWA)

SPARK2_5 = Spec(
    name="spark2_5",
    new=True,
    keys=(
        *_KEYS,
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
        k.ROPE_FREQ_BASE_SWA,
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.NORMS, p.ATTENTION, p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT), p.GATED_FFN
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV),
    constraints=(*c.DECODER, *rotation(_FLAGGED), *c.slides(ALWAYS)),
    position=replace(
        _ROTATION, rotates=turning(_FLAGGED), sliding_scaling=positions.Scaling.STORED
    ),
    cache=caches.Caching(sliding=_FLAGGED),
)

_WINDOWED = k.SLIDING_WINDOW > 0
_SLIDES = _WINDOWED & caches.periodic(full_first=True)
# A gate is for a head, or for one channel of a head. Only the matrix tells which.
_GATES = choose(Dim("attn_gate.weight", 1).equals(p.QUERY_WIDTH), p.QUERY_WIDTH, k.HEAD_COUNT)

LAGUNA = SPARK2_5.variant(
    "laguna",
    new=True,
    keys=(
        *_KEYS,
        k.LEADING_DENSE_BLOCK_COUNT.needed(),
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.EXPERT_SHARED_COUNT.defaulting_to(1),
        *experts.ROUTING_KEYS,
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4).only_when(_WINDOWED),
        k.ROPE_FREQ_BASE_SWA.only_when(_WINDOWED),
        positions.BETA_FAST,
        positions.BETA_SLOW,
    ),
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.HEAD_NORMS,
        p.linear("attn_gate", k.EMBEDDING_LENGTH, _GATES),
        experts.after_dense(
            experts.ROUTED,
            experts.SELECTION_BIAS,
            p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(experts.SHARED_WIDTH), "_shexp"),
        ),
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *experts.ROUTING,
        *c.DECODER,
        *rotation(_SLIDES),
        *c.slides(_WINDOWED, full_first=True),
    ),
    position=replace(
        _ROTATION,
        rotates=turning(_SLIDES),
        extra_keys=(positions.BETA_FAST, positions.BETA_SLOW),
        sliding_scaling=positions.Scaling.BARE,
        sliding_context=k.CONTEXT_LENGTH,
    ),
    cache=caches.Caching(sliding=_SLIDES),
)

SPECS = LAGUNA, SPARK2_5
