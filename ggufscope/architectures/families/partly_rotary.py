"""Mixtures of experts in which some blocks slide, and only some have RoPE.

Other families with two widths of RoPE build on the functions here.
"""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.formula import ALWAYS, LAYER, NEVER, Formula, choose
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Topic


def turning(sliding: Formula, rotates: Formula = ALWAYS) -> Formula:
    """Of the blocks that would rotate, llama.cpp passes over those whose RoPE has no width."""
    return rotates & (choose(sliding, k.ROPE_DIMENSION_COUNT_SWA, k.ROPE_DIMENSION_COUNT) > 0)


def rotation(sliding: Formula, rotates: Formula = ALWAYS) -> tuple[Constraint, ...]:
    """rope.dimension_count is for the full-attention blocks, and only if they rotate."""
    some_turn = Constraint(
        Topic.ROTARY,
        turning(sliding, rotates).summed(k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS) > 0,
        "llama.cpp aborts unless some block has RoPE",
        applies=LAYER.equals(0),
    )
    return (some_turn, *c.only_if(rotates & ~sliding, *c.OPTIONAL_ROTATION))


_KEYS = (
    *k.COMMON_KEYS,
    k.LAYER_NORM_RMS_EPSILON,
    *(
        key.needed()
        for key in (k.EXPERT_FEED_FORWARD_LENGTH, k.SLIDING_WINDOW, k.SLIDING_WINDOW_PATTERN_ARRAY)
    ),
)
_SLIDES = k.SLIDING_WINDOW_PATTERN_ARRAY > 0
_BLOCK = p.group(p.NORMS, p.ATTENTION, p.HEAD_NORMS)
_CONSTRAINTS = (*c.DECODER, *c.slides(ALWAYS))
# The graph takes the width of RoPE from the first block, whether that rotates or not.
_FIRST_SPANS_HEAD = (
    *c.only_if(_SLIDES.at(0), c.FULL_SLIDING_ROTATION),
    *c.only_if(~_SLIDES.at(0), c.FULL_ROTATION[0]),
)

MAPLE = Spec(
    name="maple",
    new=True,
    keys=(*_KEYS, k.ROPE_FREQ_BASE_SWA, experts.CLAMP.needed()),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(_BLOCK, experts.ROUTED),
    constraints=(c.HAS_EXPERTS, *_CONSTRAINTS, *rotation(_SLIDES, _SLIDES)),
    position=replace(
        positions.NEOX,
        rotates=_SLIDES,
        sliding_scaling=positions.Scaling.STORED,
        sliding_dims=k.ROPE_DIMENSION_COUNT_SWA,
    ),
    cache=caches.Caching(sliding=_SLIDES),
)

_ROUTES = k.INTERLEAVE_MOE_LAYER_STEP.divides(LAYER + 1)


def _unless_unused(constraint: Constraint) -> Constraint:
    """A dense block may say that it uses no experts."""
    if constraint.topic is not Topic.EXPERTS:
        return constraint
    return c.only_if(_ROUTES | (k.EXPERT_USED_COUNT > 0), constraint)[0]


MAION_CODER = MAPLE.variant(
    "maion-coder",
    new=True,
    keys=(*_KEYS, k.INTERLEAVE_MOE_LAYER_STEP.needed(), k.ROPE_FREQ_BASE_SWA.only_when(NEVER)),
    stacks=p.blocks(
        _BLOCK,
        p.norm("post_attention_norm"),
        p.norm("post_ffw_norm"),
        p.when(_ROUTES, experts.NARROWED),
        p.when(~_ROUTES, p.GATED_FFN),
    ),
    by_block=(k.EXPERT_FEED_FORWARD_LENGTH,),
    constraints=(
        c.HAS_EXPERTS,
        *(
            c.positive(key)
            for key in (k.INTERLEAVE_MOE_LAYER_STEP, experts.LATENT_SIZE, k.SLIDING_WINDOW)
        ),
        c.flag_for_each(k.BLOCK_COUNT),
        *(_unless_unused(constraint) for constraint in _CONSTRAINTS),
        *rotation(_SLIDES, _SLIDES),
        *_FIRST_SPANS_HEAD,
    ),
)

_ROPE_FLAGS = Key("attention.rope_pattern", default=1, required=True, form=Form.LIST)
_COMMON_ROPE = replace(positions.NEOX, rotates=turning(_SLIDES, _ROPE_FLAGS > 0))
_TWO_WIDTHS = replace(
    _COMMON_ROPE,
    sliding_scaling=positions.Scaling.STORED,
    sliding_base=k.ROPE_FREQ_BASE,
    sliding_dims=k.ROPE_DIMENSION_COUNT_SWA,
)

FLINT = MAPLE.variant(
    "flint",
    new=True,
    keys=(
        *_KEYS,
        *(
            key.needed()
            for key in (
                k.LEADING_DENSE_BLOCK_COUNT,
                k.EXPERT_SHARED_COUNT,
                k.EXPERT_SHARED_FEED_FORWARD_LENGTH,
            )
        ),
        experts.WEIGHTS_NORM.needed(),
        experts.GATING.needed(),
    ),
    stacks=p.blocks(
        _BLOCK,
        p.values("attn_sinks.weight", k.HEAD_COUNT),
        experts.after_dense(
            experts.ROUTED,
            p.optional(experts.SELECTION_BIAS),
            p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
        ),
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *c.only_if(~experts.DENSE, experts.STATED_GATING, *experts.ROUTING),
        *_CONSTRAINTS,
        *rotation(_SLIDES, _ROPE_FLAGS > 0),
        *_FIRST_SPANS_HEAD,
    ),
    position=replace(
        _COMMON_ROPE,
        instead=(~k.ROPE_DIMENSION_COUNT_SWA.equals(k.ROPE_DIMENSION_COUNT), _TWO_WIDTHS),
    ),
)

SPECS = FLINT, MAION_CODER, MAPLE
