"""Qwen 2, 3 and 3.5, with their mixture-of-experts and vision-language forms."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import LAYER, VOCABULARY
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (*k.COMMON_KEYS, k.RMS_EPSILON)
_NORMS = p.norm("attn_norm"), p.norm("ffn_norm")
_EXPERT_WIDTH = k.EXPERT_WIDTH.otherwise(k.FEED_FORWARD // k.EXPERTS_USED)
_DEEPSTACK = Key("n_deepstack_layers", default=0)

QWEN2 = Spec(
    name="qwen2",
    keys=_KEYS,
    tensors=p.group(p.TIED_ENDS, p.optional(p.bias("output", VOCABULARY))),
    stacks=p.blocks(_NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
)

QWEN2VL = QWEN2.variant(
    "qwen2vl",
    # The build that we follow forgets to read the epsilon here, and earlier builds need it.
    keys=(*k.COMMON_KEYS, replace(k.RMS_EPSILON, enforced=False), k.ROPE_SECTIONS.needed()),
    tensors=p.group(p.TIED_ENDS, p.idle(p.bias("output", VOCABULARY))),
    position=positions.MROPE,
)

QWEN2MOE = QWEN2.variant(
    "qwen2moe",
    keys=(*_KEYS, k.EXPERT_WIDTH, k.SHARED_EXPERT_WIDTH),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        _NORMS,
        p.SQUARE_ATTENTION,
        p.experts(_EXPERT_WIDTH),
        p.matrix("ffn_gate_inp_shexp", k.WIDTH),
        p.gated(k.SHARED_EXPERT_WIDTH.otherwise(k.FEED_FORWARD), "_shexp"),
    ),
    constraints=(c.HAS_EXPERTS, *QWEN2.constraints),
)

QWEN3 = Spec(
    name="qwen3",
    keys=_KEYS,
    tensors=p.group(p.TIED_ENDS, p.RANKING_HEAD),
    stacks=p.blocks(_NORMS, p.ATTENTION, p.HEAD_NORMS, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
)

QWEN3VL = QWEN3.variant(
    "qwen3vl",
    keys=(*_KEYS, k.ROPE_SECTIONS.needed(), _DEEPSTACK),
    constraints=(
        *QWEN3.constraints,
        Constraint(
            Topic.VALUES, _DEEPSTACK < k.BLOCKS, "image features cannot enter the last block"
        ),
    ),
    position=positions.IMROPE,
)

QWEN3MOE = QWEN3.variant(
    "qwen3moe",
    keys=(*_KEYS, k.EXPERT_WIDTH),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(_NORMS, p.ATTENTION, p.HEAD_NORMS, p.experts(_EXPERT_WIDTH)),
    constraints=(c.HAS_EXPERTS, *QWEN3.constraints),
)

# Qwen 3.5 describes its gated delta net in Mamba's keys: ssm.group_count key heads and
# ssm.time_step_rank value heads, all of ssm.state_size channels.
_DELTA_VALUES = k.SSM_STATE * k.SSM_RANK
_DELTA_QKV = 2 * k.SSM_STATE * k.SSM_GROUPS + _DELTA_VALUES
_DELTA_NET = p.group(
    p.linear("attn_qkv", k.WIDTH, _DELTA_QKV),
    p.linear("attn_gate", k.WIDTH, _DELTA_VALUES),
    p.values("ssm_conv1d.weight", k.SSM_KERNEL, _DELTA_QKV),
    p.bias("ssm_dt", k.SSM_RANK),
    p.values("ssm_a", k.SSM_RANK),
    p.linear("ssm_alpha", k.WIDTH, k.SSM_RANK),
    p.linear("ssm_beta", k.WIDTH, k.SSM_RANK),
    p.norm("ssm_norm", k.SSM_STATE),
    p.linear("ssm_out", _DELTA_VALUES, k.WIDTH),
)
_GATED_ATTENTION = p.group(
    p.projections(2 * p.QUERY_WIDTH),
    p.linear("attn_output", p.QUERY_WIDTH, k.WIDTH),
    p.HEAD_NORMS,
)
_RECURRENT = ~p.PREDICTS & ~k.ATTENTION_INTERVAL.divides(LAYER + 1)

QWEN35 = Spec(
    name="qwen35",
    keys=(
        *_KEYS,
        k.ROPE_SECTIONS.needed(),
        k.SSM_KERNEL,
        k.SSM_INNER,
        k.SSM_STATE,
        k.SSM_RANK,
        k.SSM_GROUPS.needed(),
        k.PREDICTION_BLOCKS,
        k.ATTENTION_INTERVAL,
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.computed_when(
            ~p.PREDICTS,
            p.norm("attn_norm"),
            p.when(_RECURRENT, _DELTA_NET),
            p.when(~_RECURRENT, _GATED_ATTENTION),
            p.norm("post_attention_norm"),
            p.GATED_FFN,
            p.PREDICTION_HEAD,
        )
    ),
    constraints=(
        *c.DECODER,
        *c.PARTIAL_ROTATION,
        c.PREDICTION_FITS,
        c.positive(k.ATTENTION_INTERVAL),
        Constraint(
            Topic.VALUES,
            k.ATTENTION_INTERVAL <= k.BLOCKS - k.PREDICTION_BLOCKS,
            "llama.cpp aborts unless there is a full-attention block",
        ),
        c.positive(k.SSM_GROUPS),
        Constraint(
            Topic.HEADS,
            k.SSM_INNER.equals(_DELTA_VALUES),
            "ssm.inner_size must be ssm.state_size times ssm.time_step_rank",
        ),
        Constraint(
            Topic.HEADS,
            k.SSM_GROUPS.divides(k.SSM_RANK),
            "ssm.time_step_rank must be a multiple of ssm.group_count",
        ),
    ),
    position=positions.IMROPE,
    cache=replace(caches.hybrid(_RECURRENT, caches.MAMBA2_STATE), predicts=p.PREDICTS),
)

SPECS = QWEN2, QWEN2VL, QWEN2MOE, QWEN3, QWEN3VL, QWEN3MOE, QWEN35
