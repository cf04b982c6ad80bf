"""Hunyuan, up to Hy 3."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import Has, larger
from ggufscope.architectures.spec import Spec, Topic

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON)
_CONSTRAINTS = (*c.DECODER, *c.FULL_ROTATION)
_ATTENTION = p.group(p.NORMS, p.ATTENTION, p.HEAD_NORMS)

DENSE = Spec(
    name="hunyuan-dense",
    keys=(*_KEYS, k.ROPE_DIMENSION_SECTIONS),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(_ATTENTION, p.GATED_FFN),
    # The dense models' configs count one expert, which llama.cpp takes for none.
    constraints=(
        *(rule for rule in _CONSTRAINTS if rule.topic is not Topic.EXPERTS),
        *c.only_if(
            k.EXPERT_COUNT > 1, *(rule for rule in _CONSTRAINTS if rule.topic is Topic.EXPERTS)
        ),
    ),
    position=replace(positions.NEOX, extra_keys=(positions.ALPHA,)),
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.HUNYUAN),
)

VL = DENSE.variant(
    "hunyuan_vl", position=replace(DENSE.position, with_sections=positions.Position.MROPE)
)

# llama.cpp requires expert_feed_forward_length, and sizes the experts by feed_forward_length.
MOE = DENSE.variant(
    "hunyuan-moe",
    keys=(*_KEYS, k.EXPERT_FEED_FORWARD_LENGTH.needed()),
    stacks=p.blocks(
        _ATTENTION,
        p.experts(k.FEED_FORWARD_LENGTH),
        p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(k.FEED_FORWARD_LENGTH), "_shexp"),
    ),
    constraints=(c.HAS_EXPERTS, *_CONSTRAINTS),
    position=positions.NEOX,
    conversion=lambda: cv.conversion(cv.HUNYUAN, tried=False),
)

# No key says which blocks have experts: those with a router do. The loader takes both kinds of
# network in any block.
_ROUTED = Has("ffn_gate_inp.weight")
_WIDTH = k.EXPERT_FEED_FORWARD_LENGTH.otherwise(
    k.FEED_FORWARD_LENGTH // larger(k.EXPERT_USED_COUNT, 1)
)


def _gate_expected(tensors: p.Tensors, gate: str) -> p.Tensors:
    """Without its gate, llama.cpp runs a network as an ungated one."""
    return p.group(*(p.expected(t) if t.name == f"{gate}.weight" else t for t in tensors))


_EXPERTS = p.group(
    _gate_expected(experts.fusable(_WIDTH), "ffn_gate_exps"),
    p.optional(p.values("exp_probs_b", k.EXPERT_COUNT)),
    _gate_expected(
        p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(_WIDTH), "_shexp"), "ffn_gate_shexp"
    ),
)
# A block with neither kind runs too.
_HAS_DENSE = Has("ffn_gate.weight") | Has("ffn_up.weight") | Has("ffn_down.weight")
_DENSE = p.group(
    p.when(_HAS_DENSE, _gate_expected(p.GATED_FFN, "ffn_gate")),
    p.when(~_HAS_DENSE, p.expected(p.GATED_FFN)),
)

HY3 = MOE.variant(
    "hy_v3",
    keys=(*MOE.keys, *experts.ROUTING_KEYS),
    stacks=p.blocks(
        p.with_prediction(_ATTENTION, p.PREDICTION_HEAD),
        p.needed_when(~p.PREDICTS & ~_ROUTED, _DENSE),
        p.needed_when(~p.PREDICTS & _ROUTED, _EXPERTS),
    ),
    constraints=(*_CONSTRAINTS, c.PREDICTION_FITS, *experts.ROUTING),
    new=True,
)

SPECS = DENSE, VL, MOE, HY3
