"""PLaMo 1, the Mamba hybrid PLaMo 2, and PLaMo 3."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.families import mamba
from ggufscope.architectures.formula import ALWAYS, larger
from ggufscope.architectures.spec import Constraint, Spec, Topic

PLAMO = Spec(
    name="plamo",
    keys=k.RMS_KEYS,
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(p.norm("attn_norm"), p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
)

# The norms after each layer, like those in the Mamba layer, have no suffix.
_NORMS = p.group(
    p.NORMS,
    p.values("post_attention_norm", k.EMBEDDING_LENGTH),
    p.values("post_ffw_norm", k.EMBEDDING_LENGTH),
)
_ATTENTION = p.group(
    p.linear("attn_qkv", k.EMBEDDING_LENGTH, p.QUERY_WIDTH + p.KEY_WIDTH + p.VALUE_WIDTH),
    p.linear("attn_output", k.HEAD_COUNT * k.VALUE_LENGTH, k.EMBEDDING_LENGTH),
)
_STEP_RANK = larger(64, k.EMBEDDING_LENGTH // 16)
_MAMBA = p.group(
    p.linear("ssm_in", k.EMBEDDING_LENGTH, 2 * k.SSM_INNER_SIZE),
    p.values("ssm_conv1d.weight", k.SSM_CONV_KERNEL, k.SSM_INNER_SIZE),
    p.matrix("ssm_x", k.SSM_INNER_SIZE, _STEP_RANK + 2 * k.SSM_STATE_SIZE),
    p.matrix("ssm_dt", _STEP_RANK, k.SSM_TIME_STEP_RANK),
    p.bias("ssm_dt", k.SSM_TIME_STEP_RANK),
    p.values("ssm_a", k.SSM_TIME_STEP_RANK),
    p.values("ssm_d", k.SSM_TIME_STEP_RANK),
    p.values("ssm_dt_norm", _STEP_RANK),
    p.values("ssm_b_norm", k.SSM_STATE_SIZE),
    p.values("ssm_c_norm", k.SSM_STATE_SIZE),
    p.linear("ssm_out", k.SSM_INNER_SIZE, k.EMBEDDING_LENGTH),
)

PLAMO2 = Spec(
    name="plamo2",
    keys=(*mamba.MAMBA2_KEYS, k.KEY_LENGTH.only_when(ALWAYS), k.VALUE_LENGTH.only_when(ALWAYS)),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        _NORMS,
        p.when(caches.NO_KV_HEADS, _MAMBA),
        p.when(
            ~caches.NO_KV_HEADS,
            _ATTENTION,
            p.values("attn_q_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT),
            p.values("attn_k_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT_KV),
        ),
        p.FUSED_FFN,
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV),
    constraints=(
        *mamba.RECURRENT_CONSTRAINTS,
        *c.only_if(~caches.NO_KV_HEADS, *c.HEADS),
        mamba.both_kinds(),
        Constraint(
            Topic.HEADS,
            k.HEAD_COUNT.at(0) > 0,
            "llama.cpp sizes RoPE by block 0, so attention.head_count cannot start with 0",
        ),
        *mamba.SCAN_HEADS,
        Constraint(Topic.VALUES, k.SSM_GROUP_COUNT.equals(0), "ssm.group_count must be 0"),
        *c.PARTIAL_ROPE,
    ),
    position=positions.NEOX,
    cache=caches.hybrid(caches.NO_KV_HEADS, caches.MAMBA2_STATE),
)

PLAMO3 = PLAMO.variant(
    "plamo3",
    keys=(
        *PLAMO.keys,
        k.SLIDING_WINDOW_PATTERN.defaulting_to(8).only_when(k.HAS_SWA),
        positions.OWN_SLIDING_BASE.sliding_base.only_when(k.HAS_SWA),
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(_NORMS, _ATTENTION, p.HEAD_NORMS, p.FUSED_FFN),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.FEED_FORWARD_LENGTH),
    constraints=(
        *mamba.RECURRENT_CONSTRAINTS,
        *c.HEADS,
        *c.PARTIAL_ROPE,
        *c.sliding_window(k.HAS_SWA),
    ),
    position=positions.OWN_SLIDING_BASE,
    cache=caches.SLIDING,
)

SPECS = PLAMO, PLAMO2, PLAMO3
