"""K2 Horizon: dense, or with experts that may also give attention its values."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_EXPERTS
from ggufscope.architectures.components import experts
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_NORM_GROUPS = Key("attention.group_norm_groups", default=1)
_VALUE_EXPERTS = Key("attention.value_expert_count", default=0)
_VALUE_EXPERTS_USED = Key("attention.value_expert_used_count", default=0)
_EXPERT_KEYS = (
    k.EXPERT_FEED_FORWARD_LENGTH.needed(),
    k.LEADING_DENSE_BLOCK_COUNT,
    k.EXPERT_SHARED_COUNT,
    k.EXPERT_SHARED_FEED_FORWARD_LENGTH,
    Key("moe_every_n_layers"),
    *experts.ROUTING_KEYS,
)
_ROUTED = (k.EXPERT_COUNT > 0) & ~experts.DENSE
_ROUTED_VALUES = _ROUTED & (_VALUE_EXPERTS > 0)
_BETAS = positions.BETA_FAST, positions.BETA_SLOW

_ATTENTION = p.group(
    p.linear("attn_q", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
    p.linear("attn_k", k.EMBEDDING_LENGTH, p.KEY_WIDTH),
    p.when(~_ROUTED_VALUES, p.linear("attn_v", k.EMBEDDING_LENGTH, p.VALUE_WIDTH)),
    p.when(
        _ROUTED_VALUES,
        p.matrix("attn_v_gate", k.EMBEDDING_LENGTH, _VALUE_EXPERTS),
        p.optional(p.bias("attn_v_gate", _VALUE_EXPERTS)),
        p.matrix("attn_v_exps", k.EMBEDDING_LENGTH, p.VALUE_WIDTH, _VALUE_EXPERTS),
    ),
    p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
    p.optional(
        p.linear("attn_gate", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
        p.reshaped(
            p.values("attn_q_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT),
            p.values("attn_k_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT_KV),
        ),
    ),
)

K2_HORIZON = Spec(
    name="k2-horizon",
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_RMS_EPSILON,
        *_BETAS,
        *(key.only_when(k.EXPERT_COUNT > 0) for key in _EXPERT_KEYS),
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        _ATTENTION,
        p.when(~_ROUTED, p.GATED_FFN),
        p.when(
            _ROUTED,
            experts.ROUTED,
            p.optional(experts.SELECTION_BIAS),
            p.when(
                k.EXPERT_SHARED_COUNT > 0,
                p.gated(
                    k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(experts.SHARED_WIDTH), "_shexp"
                ),
            ),
        ),
    ),
    by_block=(k.EXPERT_FEED_FORWARD_LENGTH,),
    constraints=(
        *c.DECODER,
        *c.PARTIAL_ROTATION,
        *c.only_if(_ROUTED, *experts.ROUTING),
        Constraint(
            Topic.VALUES,
            _NORM_GROUPS.otherwise(1).divides(k.EMBEDDING_LENGTH),
            "the embedding must divide evenly into norm groups",
        ),
        Constraint(
            Topic.EXPERTS,
            _VALUE_EXPERTS <= MAX_EXPERTS,
            f"there can be at most {MAX_EXPERTS:,} value experts",
        ),
        Constraint(
            Topic.EXPERTS,
            _VALUE_EXPERTS_USED <= _VALUE_EXPERTS,
            "a token cannot use more value experts than there are",
        ),
        *c.only_if(_VALUE_EXPERTS > 0, c.positive(_VALUE_EXPERTS_USED, Topic.EXPERTS)),
        Constraint(
            Topic.EXPERTS,
            experts.GATING <= 2,
            "value experts are gated by softmax or sigmoid",
            applies=_ROUTED_VALUES,
        ),
    ),
    position=replace(positions.NEOX, extra_keys=_BETAS),
    cache=caches.FULL,
    new=True,
)

SPECS = (K2_HORIZON,)
