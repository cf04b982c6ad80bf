"""Keys, tensors and constraints of expert blocks in the style of DeepSeek."""

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import CURRENT, LAYER, Formula, Has, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Topic, Use

EXPERT_WEIGHTS_SCALE = k.real("expert_weights_scale")
EXPERT_WEIGHTS_NORM = k.flag("expert_weights_norm")
EXPERT_GATING_FUNC = Key("expert_gating_func", default=0)
ROUTING_KEYS = (EXPERT_WEIGHTS_SCALE, EXPERT_WEIGHTS_NORM, EXPERT_GATING_FUNC)
SIZE_KEYS = (
    k.LEADING_DENSE_BLOCK_COUNT,
    k.EXPERT_FEED_FORWARD_LENGTH.needed(),
    k.EXPERT_SHARED_COUNT.needed(),
)
KEYS = (*SIZE_KEYS, *ROUTING_KEYS)
SWIGLU_CLAMP_EXP = k.real("swiglu_clamp_exp").per_layer()
CLAMP_KEYS = (SWIGLU_CLAMP_EXP, k.real("swiglu_clamp_shexp").per_layer())

DENSE = LAYER < k.LEADING_DENSE_BLOCK_COUNT
SHARED_WIDTH = k.EXPERT_FEED_FORWARD_LENGTH * k.EXPERT_SHARED_COUNT

SELECTION_BIAS = p.bias("exp_probs_b", k.EXPERT_COUNT)
ROUTED = p.experts(k.EXPERT_FEED_FORWARD_LENGTH)
SHARED = p.gated(SHARED_WIDTH, "_shexp")

MOE_LATENT_SIZE = Key("moe_latent_size", required=True)
LATENT_PROJECTIONS = (
    p.matrix("ffn_latent_down", k.EMBEDDING_LENGTH, MOE_LATENT_SIZE),
    p.matrix("ffn_latent_up", MOE_LATENT_SIZE, k.EMBEDDING_LENGTH),
)
LATENT_EXPERTS = p.group(
    p.ROUTER,
    LATENT_PROJECTIONS,
    p.linear("ffn_gate_exps", MOE_LATENT_SIZE, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
    p.linear("ffn_up_exps", MOE_LATENT_SIZE, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
    p.linear("ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, MOE_LATENT_SIZE, k.EXPERT_COUNT),
)
"""Experts that work on a projection of the stream. The router reads all of it."""


def gate_and_up(inputs: Formula, width: Formula) -> p.Tensors:
    """The experts' gate and up matrices as one tensor. The current build takes a scale for it."""
    scale = p.optional(p.tensor("ffn_gate_up_exps.scale", Use.TABLE, k.EXPERT_COUNT))
    return p.group(
        p.matrix("ffn_gate_up_exps", inputs, 2 * width, k.EXPERT_COUNT),
        p.when(CURRENT & Has("ffn_gate_up_exps.weight"), scale),
    )


def fusable(width: Formula = k.EXPERT_FEED_FORWARD_LENGTH) -> p.Tensors:
    """A router and its experts, whose gate and up matrices may be one tensor."""
    fused = Has("ffn_gate_up_exps.weight")
    return p.group(
        p.ROUTER,
        p.when(fused, gate_and_up(k.EMBEDDING_LENGTH, width)),
        p.when(
            ~fused,
            p.linear("ffn_gate_exps", k.EMBEDDING_LENGTH, width, k.EXPERT_COUNT),
            p.linear("ffn_up_exps", k.EMBEDDING_LENGTH, width, k.EXPERT_COUNT),
        ),
        p.linear("ffn_down_exps", width, k.EMBEDDING_LENGTH, k.EXPERT_COUNT),
    )


def after_dense(*parts: p.Part) -> p.Tensors:
    """A gated network in the leading dense blocks, and these tensors in the rest."""
    return p.group(p.when(DENSE, p.GATED_FFN), p.when(~DENSE, *parts))


NEEDED_AFTER_DENSE = Constraint(
    Topic.EXPERTS,
    (k.EXPERT_COUNT > 0) | (k.LEADING_DENSE_BLOCK_COUNT >= k.BLOCK_COUNT),
    "blocks after the leading dense ones need experts",
)
KNOWN_GATING = Constraint(
    Topic.EXPERTS,
    choose(CURRENT, 4, 3) >= EXPERT_GATING_FUNC,
    "the gating function must be one that llama.cpp knows",
)
GATING_REQUIRED = c.positive(EXPERT_GATING_FUNC, Topic.EXPERTS)
"""For an architecture that has no gating function to fall back on."""
ROUTING = (c.scale(EXPERT_WEIGHTS_SCALE), KNOWN_GATING)
CONSTRAINTS = (
    NEEDED_AFTER_DENSE,
    *c.COMMON_CONSTRAINTS,
    *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
    *ROUTING,
)
"""All but the attention of a model with RMS norms."""

SWA_KEYS = (
    *k.RMS_KEYS,
    *(
        key.needed()
        for key in (k.EXPERT_FEED_FORWARD_LENGTH, k.SLIDING_WINDOW, k.SLIDING_WINDOW_PATTERN_ARRAY)
    ),
)
