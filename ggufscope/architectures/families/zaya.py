"""ZAYA1, whose queries and keys pass through convolutions, and whose router is a small network."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import ALWAYS, LAYER
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic, Use

_CHANNELS = p.QUERY_WIDTH + p.KEY_WIDTH
_CONVOLUTIONS = p.group(
    p.values("ssm_conv1d.weight", k.SSM_CONV_KERNEL, _CHANNELS),
    p.bias("ssm_conv1d", _CHANNELS),
    p.matrix(
        "cca_conv_grp",
        k.KEY_LENGTH,
        k.KEY_LENGTH,
        k.HEAD_COUNT + k.HEAD_COUNT_KV,
        k.SSM_CONV_KERNEL,
    ),
    p.bias("cca_conv_grp", _CHANNELS),
    p.values("cca_temp.weight", k.HEAD_COUNT_KV),
)
_HIDDEN = Key("router_hidden_size", required=True)
_CHOICES = k.EXPERT_COUNT + 1  # the last is to use no expert
_ROUTER = p.group(
    p.matrix("ffn_gate_inp", k.EMBEDDING_LENGTH, _HIDDEN),
    p.bias("ffn_gate_inp", _HIDDEN),
    p.computed_when(LAYER > 0, p.optional_when(LAYER.equals(0), p.norm("ffn_router_eda", _HIDDEN))),
    p.norm("ffn_router_norm", _HIDDEN),
    *(p.matrix(f"ffn_router_fc{n}", _HIDDEN, _HIDDEN) for n in (1, 2)),
    *(p.bias(f"ffn_router_fc{n}", _HIDDEN) for n in (1, 2)),
    p.matrix("ffn_router_out", _HIDDEN, _CHOICES),
    p.bias("exp_probs_b", _CHOICES),
)

ZAYA1 = Spec(
    name="zaya1",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON, k.EXPERT_FEED_FORWARD_LENGTH.needed()),
    tensors=p.group(p.TIED_ENDS, p.layer_norm("res_scale_in")),
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        _CONVOLUTIONS,
        _ROUTER,
        p.matrix(
            "ffn_gate_up_exps", k.EMBEDDING_LENGTH, 2 * k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT
        ),
        p.optional(p.tensor("ffn_gate_up_exps.scale", Use.TABLE, k.EXPERT_COUNT)),
        p.linear("ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH, k.EXPERT_COUNT),
        *(
            p.group(p.norm(f"{layer}_res_scale_hs"), p.layer_norm(f"{layer}_resid_scale"))
            for layer in ("attn", "ffn")
        ),
    ),
    constraints=(
        c.HAS_EXPERTS,
        *c.DECODER,
        *c.PARTIAL_ROTATION,
        Constraint(Topic.VALUES, k.SSM_CONV_KERNEL.equals(2), "ssm.conv_kernel must be 2"),
        Constraint(Topic.HEADS, k.HEAD_COUNT_KV.equals(2), "there must be 2 key/value heads"),
        Constraint(Topic.EXPERTS, k.EXPERT_USED_COUNT.equals(1), "a token must use 1 expert"),
    ),
    position=positions.NEOX,
    # Beside keys and values: the inputs of both convolutions, and the last token's second value.
    cache=caches.Caching(
        recurrent=ALWAYS, state=caches.convolution(2 * _CHANNELS) + p.VALUE_WIDTH // 2
    ),
    new=True,
)

SPECS = (ZAYA1,)
