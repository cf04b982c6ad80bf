"""The backbone of ZONOS3, a speech model of gated delta nets, attention and latent experts."""

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures import positions
from ggufscope.architectures.components import delta_net, experts
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_LATENT = Key("moe_latent_size", required=True)
_INTERVAL = next(key for key in delta_net.KEYS if key.name == k.FULL_ATTENTION_INTERVAL.name)

ZONOS3 = Spec(
    name="zonos3",
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_RMS_EPSILON,
        *delta_net.KEYS,
        _INTERVAL.needed(),
        k.LEADING_DENSE_BLOCK_COUNT.needed(),
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
    ),
    tensors=p.group(p.EMBEDDING, p.norm("output_norm"), p.norm("output_res_score")),
    stacks=p.blocks(
        p.NORMS,
        p.norm("attn_res_score"),
        p.norm("ffn_res_score"),
        p.when(delta_net.RECURRENT, delta_net.DELTA_NET),
        p.when(
            ~delta_net.RECURRENT,
            p.ATTENTION,
            p.values("attn_q_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT),
            p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT),
        ),
        experts.after_dense(
            p.ROUTER,
            experts.SELECTION_BIAS,
            p.matrix("ffn_latent_down", k.EMBEDDING_LENGTH, _LATENT),
            p.linear("ffn_gate_exps", _LATENT, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
            p.linear("ffn_up_exps", _LATENT, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
            p.linear("ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, _LATENT, k.EXPERT_COUNT),
            p.matrix("ffn_latent_up", _LATENT, k.EMBEDDING_LENGTH),
        ),
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *c.DECODER,
        *c.PARTIAL_ROTATION,
        *delta_net.CONSTRAINTS,
        Constraint(
            Topic.HEADS,
            k.SSM_GROUP_COUNT.equals(k.SSM_TIME_STEP_RANK),
            "ssm.group_count must be ssm.time_step_rank",
        ),
    ),
    position=positions.NORMAL,
    cache=delta_net.CACHE,
    new=True,
)

SPECS = (ZONOS3,)
