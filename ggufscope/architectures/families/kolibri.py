"""Kolibri, Beam, Ricursive and Domyn Edge: norms around each half of a block, and local RoPE."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.formula import ALWAYS, LAYER, Formula, Has, choose
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON, k.SLIDING_WINDOW.needed())
_FLAG_KEYS = (*_KEYS, k.SLIDING_WINDOW_PATTERN_ARRAY.needed())
_SLIDES = k.SLIDING_WINDOW_PATTERN_ARRAY > 0
_NORMS = p.group(p.NORMS, p.norm("post_attention_norm"), p.norm("post_ffw_norm"))
_GATE = p.linear("attn_gate", k.EMBEDDING_LENGTH, p.QUERY_WIDTH)
_CONSTRAINTS = (
    *c.DECODER,
    c.positive(k.SLIDING_WINDOW),
    *c.slides(ALWAYS),
    c.positive(k.ROPE_DIMENSION_COUNT_SWA, Topic.ROTARY),
)
_TRUNK = k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS


def _local_rope(rotates: Formula) -> positions.Positioning:
    return replace(
        positions.NEOX,
        rotates=rotates,
        sliding_scaling=positions.Scaling.STORED,
        sliding_dims=k.ROPE_DIMENSION_COUNT_SWA,
    )


KOLIBRI1 = Spec(
    name="kolibri1",
    keys=(
        *_FLAG_KEYS,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.EXPERT_SHARED_COUNT.needed(),
        k.EXPERT_SHARED_FEED_FORWARD_LENGTH.needed(),
        experts.WEIGHTS_NORM.needed(),
        experts.GATING.needed(),
    ),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        _NORMS,
        p.ATTENTION,
        p.HEAD_NORMS,
        experts.ROUTED,
        experts.SELECTION_BIAS,
        p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
    ),
    constraints=(
        c.HAS_EXPERTS,
        experts.STATED_GATING,
        experts.KNOWN_GATING,
        Constraint(
            Topic.EXPERTS, k.EXPERT_SHARED_COUNT.equals(1), "there must be one shared expert"
        ),
        *_CONSTRAINTS,
    ),
    position=replace(_local_rope(_SLIDES), sliding_base=k.ROPE_FREQ_BASE),
    cache=caches.Caching(sliding=_SLIDES),
    new=True,
)

_TEMPERATURE = k.real("attention.temperature_scale", 0.1)

BEAM = KOLIBRI1.variant(
    "beam",
    keys=(
        *_FLAG_KEYS,
        k.ROPE_FREQ_BASE_SWA,
        k.LEADING_DENSE_BLOCK_COUNT.needed(),
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        experts.WEIGHTS_SCALE.needed(),
        experts.WEIGHTS_NORM.needed(),
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        _NORMS,
        p.ATTENTION,
        p.HEAD_NORMS,
        _GATE,
        p.bias("attn_gate", k.HEAD_COUNT),
        experts.after_dense(experts.ROUTED, experts.SELECTION_BIAS),
    ),
    by_block=(k.EXPERT_FEED_FORWARD_LENGTH,),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *experts.ROUTING,
        *_CONSTRAINTS,
        c.flag_for_each(k.BLOCK_COUNT),
        Constraint(
            Topic.EXPERTS,
            k.LEADING_DENSE_BLOCK_COUNT <= _TRUNK,
            "there cannot be more dense blocks than blocks",
        ),
        c.scale(k.FINAL_LOGIT_SOFTCAPPING),
        c.scale(_TEMPERATURE),
        Constraint(Topic.VALUES, ~_TEMPERATURE.equals(0), f"{_TEMPERATURE.name} cannot be 0"),
        c.positive(Key("attention.temperature_length", default=2048)),
    ),
    position=_local_rope(_SLIDES),
    new=True,
)


def _everywhere_or_nowhere(part: p.Tensors) -> p.Tensors:
    """The first block decides whether all have this part."""
    return p.when(Has(part[0].name).at(0), part)


_PERIODIC = caches.periodic()
_CLAMP = k.real("swiglu_clamp").per_layer()
_ROPE_PATTERN = Key("attention.rope_pattern", default=2**32).per_layer(_TRUNK)

RICURSIVE = Spec(
    name="ricursive",
    keys=(*_KEYS, k.SLIDING_WINDOW_PATTERN.defaulting_to(5), k.ROPE_FREQ_BASE_SWA),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        _NORMS,
        p.linear("attn_q", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
        p.linear("attn_k", k.EMBEDDING_LENGTH, p.KEY_WIDTH),
        p.linear("attn_v", k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.HEAD_NORMS,
        _everywhere_or_nowhere(_GATE),
        _everywhere_or_nowhere((p.values("attn_vres_lambda.weight", 1),)),
        p.GATED_FFN,
    ),
    constraints=(
        *_CONSTRAINTS,
        *c.only_if(k.SLIDING_WINDOW_PATTERN.length > 0, c.flag_for_each(_TRUNK)),
        Constraint(
            Topic.ROTARY,
            (_ROPE_PATTERN > 0).equals(_PERIODIC),
            "the blocks with RoPE must be those that slide",
            applies=(_ROPE_PATTERN < 2**32) & ~p.PREDICTS,  # no file can store the default
        ),
        c.scale(k.EMBEDDING_SCALE),
        Constraint(
            Topic.VALUES,
            c.finite(_CLAMP) & (_CLAMP >= 0),
            f"{_CLAMP.name} must be finite, and not negative",
        ),
    ),
    position=_local_rope(_PERIODIC),
    cache=caches.Caching(sliding=_PERIODIC),
    new=True,
)

# Sliding blocks have heads of their own size.
_KEY_LENGTH = choose(_SLIDES, k.KEY_LENGTH_SWA, k.KEY_LENGTH)
_VALUE_LENGTH = choose(_SLIDES, k.VALUE_LENGTH_SWA, k.VALUE_LENGTH)
_ROPE_FLAGS = Key(_ROPE_PATTERN.name, default=1, required=True, form=Form.LIST)
_FLAGGED = _ROPE_FLAGS > 0
_ROTATES = _FLAGGED & (choose(_SLIDES, k.ROPE_DIMENSION_COUNT_SWA, k.ROPE_DIMENSION_COUNT) > 0)

DOMYNEDGE = Spec(
    name="domynedge",
    keys=(*_FLAG_KEYS, k.ROPE_DIMENSION_COUNT_SWA.needed()),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        _NORMS,
        p.projections(
            k.HEAD_COUNT * _KEY_LENGTH,
            k.HEAD_COUNT_KV * _KEY_LENGTH,
            k.HEAD_COUNT_KV * _VALUE_LENGTH,
        ),
        p.linear("attn_output", k.HEAD_COUNT * _KEY_LENGTH, k.EMBEDDING_LENGTH),
        p.norm("attn_k_norm", _KEY_LENGTH),
        p.GATED_FFN,
    ),
    by_block=(k.HEAD_COUNT_KV,),
    constraints=(
        *c.DECODER,
        c.slides(ALWAYS)[0],
        c.EQUAL_SLIDING_HEAD_SIZES,
        *c.only_if(_FLAGGED & _SLIDES, c.SLIDING_ROTATION),
        *c.only_if(_FLAGGED & ~_SLIDES, *c.OPTIONAL_ROTATION),
        Constraint(
            Topic.ROTARY,
            _ROTATES.summed(_TRUNK) > 0,
            "llama.cpp aborts unless some block has RoPE",
            applies=LAYER.equals(0),
        ),
    ),
    position=replace(_local_rope(_ROTATES), sliding_base=k.ROPE_FREQ_BASE),
    cache=caches.Caching(sliding=_SLIDES),
    new=True,
)

SPECS = KOLIBRI1, BEAM, RICURSIVE, DOMYNEDGE
