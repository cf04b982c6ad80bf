"""Mixtures of experts with sliding-window blocks."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import ALWAYS, CURRENT, LAYER, Formula, Has, formula, larger
from ggufscope.architectures.spec import Spec

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON, k.EXPERT_FEED_FORWARD_LENGTH.needed())
_WINDOWED = k.SLIDING_WINDOW > 0
_WINDOW_KEYS = (
    k.SLIDING_WINDOW,
    k.SLIDING_WINDOW_PATTERN.defaulting_to(4).only_when(_WINDOWED),
    k.ROPE_FREQ_BASE_SWA.only_when(_WINDOWED),
)
_STORED_SCALING = replace(positions.NEOX, sliding_scaling=positions.Scaling.STORED)

AFMOE = Spec(
    name="afmoe",
    keys=(
        *_KEYS,
        *_WINDOW_KEYS,
        k.SLIDING_WINDOW.needed(),
        *experts.ROUTING_KEYS,
        k.EXPERT_SHARED_COUNT.needed(),
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.HEAD_NORMS,
        p.linear("attn_gate", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
        p.norm("post_attention_norm"),
        experts.after_dense(
            experts.ROUTED,
            experts.SELECTION_BIAS,
            p.when(k.EXPERT_SHARED_COUNT > 0, experts.SHARED),
        ),
        p.norm("post_ffw_norm"),
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *experts.ROUTING,
        *c.DECODER,
        *c.PARTIAL_ROTATION,
        c.positive(k.SLIDING_WINDOW),
        *c.slides(_WINDOWED),
    ),
    # Whichever blocks slide, every fourth has no RoPE.
    position=replace(_STORED_SCALING, rotates=(LAYER + 1) % 4 > 0),
    cache=caches.SLIDING,
    conversion=lambda: cv.conversion(cv.routing(cv.SIGMOID), cv.WINDOWED),
)

SMALLTHINKER = Spec(
    name="smallthinker",
    keys=(*_KEYS, *_WINDOW_KEYS, k.EXPERT_FEED_FORWARD_LENGTH, experts.GATING),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.experts(k.EXPERT_FEED_FORWARD_LENGTH)),
    constraints=(
        c.HAS_EXPERTS,
        experts.STATED_GATING,
        experts.KNOWN_GATING,
        *c.DECODER,
        *c.FULL_ROTATION,
        *c.slides(_WINDOWED, full_first=True),
    ),
    position=replace(
        _STORED_SCALING, rotates=~_WINDOWED | k.BLOCK_COUNT.equals(4) | (LAYER % 4 > 0)
    ),
    # The stored window is only a switch.
    cache=caches.Caching(
        sliding=_WINDOWED & caches.periodic(full_first=True), window=formula(4096)
    ),
)


def _loosely_gated(used: Formula, width: Formula, suffix: str = "") -> p.Tensors:
    """A gated network that llama.cpp runs without its gate, and passes over if it is absent."""
    gate, up, down = (Has(f"ffn_{role}{suffix}.weight") for role in ("gate", "up", "down"))
    return p.group(
        p.computed_when(used, p.expected(p.linear(f"ffn_gate{suffix}", k.EMBEDDING_LENGTH, width))),
        p.needed_when(
            used & (gate | up | down), p.linear(f"ffn_up{suffix}", k.EMBEDDING_LENGTH, width)
        ),
        p.needed_when(
            used & (gate | up | down), p.linear(f"ffn_down{suffix}", width, k.EMBEDDING_LENGTH)
        ),
    )


# In the next two, a block has experts if it has a router.
_RUNS = ~p.PREDICTS & ~p.prediction_only()
_ROUTED = _RUNS & Has("ffn_gate_inp.weight")
_HAS_EXPERTS = Has("ffn_gate_inp.weight") | Has("ffn_up_exps.weight")
_DENSE_OR_ROUTED = p.group(
    _loosely_gated(_RUNS & ~_HAS_EXPERTS, k.FEED_FORWARD_LENGTH),
    p.computed_when(_RUNS & _HAS_EXPERTS, p.expected(p.ROUTER)),
    p.needed_when(
        _ROUTED,
        p.optional(experts.SELECTION_BIAS),
        p.expected(
            p.linear(
                "ffn_gate_exps", k.EMBEDDING_LENGTH, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT
            )
        ),
        p.linear("ffn_up_exps", k.EMBEDDING_LENGTH, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
        p.linear("ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH, k.EXPERT_COUNT),
    ),
)
_SLIDES = k.SLIDING_WINDOW_PATTERN_ARRAY > 0
_SINKS = p.optional(p.values("attn_sinks.weight", k.HEAD_COUNT))
_FLAG_KEYS = (
    k.SLIDING_WINDOW.needed(),
    k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
    k.ROPE_FREQ_BASE_SWA.defaulting_to(10000.0),
)
_PROJECTIONS = p.projections(p.QUERY_WIDTH)
_OUTPUT = p.linear("attn_output", k.HEAD_COUNT * k.VALUE_LENGTH, k.EMBEDDING_LENGTH)
_VALUE_SCALE = k.real("attention.value_scale")
_MIMO_HEAD = p.group(*(t if t.required else p.when(CURRENT, t) for t in p.PREDICTION_HEAD))
_CONSTRAINTS = (
    *c.COMMON_CONSTRAINTS,
    *c.only_if(~p.PREDICTS, *c.HEADS),
    *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
    *c.PARTIAL_ROTATION,
    c.PREDICTION_FITS,
    *c.slides(ALWAYS),
)

MIMO2 = Spec(
    name="mimo2",
    keys=(*_KEYS, *_FLAG_KEYS, k.NEXTN_PREDICT_LAYERS),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.skipped_when(
            p.PREDICTS,
            # Sliding blocks may have sinks where the others have none.
            p.when(_SLIDES, _SINKS),
            p.when(~_SLIDES, _SINKS),
            _DENSE_OR_ROUTED,
            p.when(p.PREDICTS, p.optional_when(CURRENT, p.norm("layer_output_norm"))),
        ),
        p.skipped_when(
            p.PREDICTS & ~CURRENT,
            p.with_prediction(p.NORMS, _PROJECTIONS, _OUTPUT, _MIMO_HEAD),
        ),
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV),
    constraints=(*_CONSTRAINTS, c.scale(_VALUE_SCALE)),
    position=positions.OWN_SLIDING_BASE,
    cache=caches.Caching(sliding=_SLIDES),
)

# Full-attention blocks turn half of what rope.dimension_count says.
_PAIRS = larger(k.ROPE_DIMENSION_COUNT // 2, k.ROPE_DIMENSION_COUNT_SWA) // 2

STEP35 = MIMO2.variant(
    "step35",
    keys=(*_KEYS, *_FLAG_KEYS, *experts.ROUTING_KEYS, *experts.CLAMPS),
    tensors=p.group(
        p.EMBEDDING,
        p.norm("output_norm"),
        p.optional_when(p.prediction_only(), p.OUTPUT),
        *(replace(factors, dims=(_PAIRS,)) for factors in p.ROPE_FACTORS),
    ),
    stacks=p.blocks(
        p.with_prediction(
            p.NORMS,
            p.when(CURRENT | ~Has("attn_qkv.weight"), _PROJECTIONS),
            _OUTPUT,
            p.PREDICTION_HEAD,
        ),
        p.computed_when(
            _RUNS, p.optional(p.HEAD_NORMS, p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT))
        ),
        _DENSE_OR_ROUTED,
        _loosely_gated(_ROUTED, k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
    ),
    constraints=(*_CONSTRAINTS, *experts.ROUTING),
    position=replace(
        positions.OWN_SLIDING_BASE,
        dims_divisor=2,
        sliding_dims=k.ROPE_DIMENSION_COUNT_SWA,
        sliding_factors=False,
    ),
)

SPECS = AFMOE, SMALLTHINKER, MIMO2, STEP35
