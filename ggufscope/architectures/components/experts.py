"""Keys, tensors and constraints of expert blocks in the style of DeepSeek."""

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import CURRENT, LAYER, Formula, Has, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Topic, Use

WEIGHTS_SCALE = k.real("expert_weights_scale")
WEIGHTS_NORM = k.flag("expert_weights_norm")
GATING = Key("expert_gating_func", default=0)
ROUTING_KEYS = (WEIGHTS_SCALE, WEIGHTS_NORM, GATING)
SIZE_KEYS = (k.DENSE_BLOCKS, k.EXPERT_WIDTH.needed(), k.SHARED_EXPERTS.needed())
KEYS = (*SIZE_KEYS, *ROUTING_KEYS)
CLAMP = k.real("swiglu_clamp_exp").per_layer()
CLAMPS = (CLAMP, k.real("swiglu_clamp_shexp").per_layer())

DENSE = LAYER < k.DENSE_BLOCKS
SHARED_WIDTH = k.EXPERT_WIDTH * k.SHARED_EXPERTS

SELECTION_BIAS = p.bias("exp_probs_b", k.EXPERTS)
ROUTED = p.experts(k.EXPERT_WIDTH)
SHARED = p.gated(SHARED_WIDTH, "_shexp")

LATENT_SIZE = Key("moe_latent_size", required=True)
NARROWING = (
    p.matrix("ffn_latent_down", k.WIDTH, LATENT_SIZE),
    p.matrix("ffn_latent_up", LATENT_SIZE, k.WIDTH),
)
NARROWED = p.group(
    p.ROUTER,
    NARROWING,
    p.linear("ffn_gate_exps", LATENT_SIZE, k.EXPERT_WIDTH, k.EXPERTS),
    p.linear("ffn_up_exps", LATENT_SIZE, k.EXPERT_WIDTH, k.EXPERTS),
    p.linear("ffn_down_exps", k.EXPERT_WIDTH, LATENT_SIZE, k.EXPERTS),
)
"""Experts that work on a projection of the stream. The router reads all of it."""


def gate_and_up(inputs: Formula, width: Formula) -> p.Tensors:
    """The experts' gate and up matrices as one tensor. The current build takes a scale for it."""
    scale = p.optional(p.tensor("ffn_gate_up_exps.scale", Use.TABLE, k.EXPERTS))
    return p.group(
        p.matrix("ffn_gate_up_exps", inputs, 2 * width, k.EXPERTS),
        p.when(CURRENT & Has("ffn_gate_up_exps.weight"), scale),
    )


def fusable(width: Formula = k.EXPERT_WIDTH) -> p.Tensors:
    """A router and its experts, whose gate and up matrices may be one tensor."""
    fused = Has("ffn_gate_up_exps.weight")
    return p.group(
        p.ROUTER,
        p.when(fused, gate_and_up(k.WIDTH, width)),
        p.when(
            ~fused,
            p.linear("ffn_gate_exps", k.WIDTH, width, k.EXPERTS),
            p.linear("ffn_up_exps", k.WIDTH, width, k.EXPERTS),
        ),
        p.linear("ffn_down_exps", width, k.WIDTH, k.EXPERTS),
    )


def after_dense(*parts: p.Part) -> p.Tensors:
    """A gated network in the leading dense blocks, and these tensors in the rest."""
    return p.group(p.when(DENSE, p.GATED_FFN), p.when(~DENSE, *parts))


NEEDED_AFTER_DENSE = Constraint(
    Topic.EXPERTS,
    (k.EXPERTS > 0) | (k.DENSE_BLOCKS >= k.BLOCKS),
    "blocks after the leading dense ones need experts",
)
KNOWN_GATING = Constraint(
    Topic.EXPERTS,
    choose(CURRENT, 4, 3) >= GATING,
    "the gating function must be one that llama.cpp knows",
)
STATED_GATING = c.positive(GATING, Topic.EXPERTS)
"""For an architecture that has no gating function to fall back on."""
ROUTING = (c.scale(WEIGHTS_SCALE), KNOWN_GATING)
CONSTRAINTS = (
    NEEDED_AFTER_DENSE,
    *c.COMMON_CONSTRAINTS,
    *c.epsilon(k.RMS_EPSILON),
    *ROUTING,
)
"""All but the attention of a model with RMS norms."""
