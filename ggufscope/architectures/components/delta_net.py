"""The gated delta net of Qwen3-Next and Qwen 3.5, and the gated attention between its blocks.

It is described in Mamba's keys: ssm.group_count key heads and ssm.time_step_rank value heads, all
of ssm.state_size channels.
"""

from ggufscope.architectures import caches
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import CURRENT, LAYER, Formula, Has, choose
from ggufscope.architectures.spec import Constraint, Topic

_RECURRENT_LAYERS = k.RECURRENT_LAYERS.defaulting_to(k.UNSET)
_PERIODIC = _RECURRENT_LAYERS.equals(k.UNSET)
FULL_ATTENTION_INTERVAL = k.FULL_ATTENTION_INTERVAL.only_when(_PERIODIC)

KEYS = (
    k.SSM_CONV_KERNEL,
    k.SSM_INNER_SIZE,
    k.SSM_STATE_SIZE,
    k.SSM_TIME_STEP_RANK,
    k.SSM_GROUP_COUNT.needed(),
    _RECURRENT_LAYERS,
    FULL_ATTENTION_INTERVAL,
)
RECURRENT = ~k.IS_NEXTN_LAYER & choose(
    _PERIODIC, ~FULL_ATTENTION_INTERVAL.divides(LAYER + 1), _RECURRENT_LAYERS > 0
)
"""The blocks that the file lists, or else all but the last of each interval."""

VALUE_WIDTH = k.SSM_STATE_SIZE * k.SSM_TIME_STEP_RANK
QKV_WIDTH = 2 * k.SSM_STATE_SIZE * k.SSM_GROUP_COUNT + VALUE_WIDTH
INPUTS = p.mergeable("attn_qkv_gate", k.EMBEDDING_LENGTH, attn_qkv=QKV_WIDTH, attn_gate=VALUE_WIDTH)
BETA_ALPHA = p.mergeable(
    "ssm_beta_alpha",
    k.EMBEDDING_LENGTH,
    ssm_beta=k.SSM_TIME_STEP_RANK,
    ssm_alpha=k.SSM_TIME_STEP_RANK,
)
CORE = p.group(
    p.values("ssm_conv1d.weight", k.SSM_CONV_KERNEL, QKV_WIDTH),
    p.bias("ssm_dt", k.SSM_TIME_STEP_RANK),
    p.values("ssm_a", k.SSM_TIME_STEP_RANK),
    p.norm("ssm_norm", k.SSM_STATE_SIZE),
    p.linear("ssm_out", VALUE_WIDTH, k.EMBEDDING_LENGTH),
)
DELTA_NET = p.group(INPUTS, BETA_ALPHA, CORE)
UNMERGED = p.group(
    p.linear("attn_qkv", k.EMBEDDING_LENGTH, QKV_WIDTH),
    p.linear("attn_gate", k.EMBEDDING_LENGTH, VALUE_WIDTH),
    *(
        p.linear(role, k.EMBEDDING_LENGTH, k.SSM_TIME_STEP_RANK)
        for role in ("ssm_beta", "ssm_alpha")
    ),
    CORE,
)
"""For a graph that cannot run merged inputs or rates."""
GATED_ATTENTION = p.group(
    # The older build loads a fused matrix here, and crashes on it.
    p.when(CURRENT | ~Has("attn_qkv.weight"), p.projections(2 * p.QUERY_WIDTH)),
    p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
    p.HEAD_NORMS,
)
MIXER = p.group(p.when(RECURRENT, DELTA_NET), p.when(~RECURRENT, GATED_ATTENTION))

_LISTED = (_RECURRENT_LAYERS > 0).summed(k.MAIN_BLOCK_COUNT)


def _pattern(demand: str, periodic: Formula, listed: Formula) -> tuple[Constraint, ...]:
    """One constraint per form of the layer pattern, so a finding names only the keys in use."""
    return (
        Constraint(Topic.VALUES, periodic, demand, applies=_PERIODIC),
        Constraint(Topic.VALUES, listed, demand, applies=~_PERIODIC),
    )


_BOTH_KINDS = _pattern(
    "llama.cpp aborts unless there are both recurrent and full-attention blocks",
    (FULL_ATTENTION_INTERVAL > 1) & (FULL_ATTENTION_INTERVAL <= k.MAIN_BLOCK_COUNT),
    (_LISTED > 0) & (_LISTED < k.MAIN_BLOCK_COUNT),
)
_SOME_ATTEND = _pattern(
    "llama.cpp aborts unless some block has full attention",
    FULL_ATTENTION_INTERVAL <= k.MAIN_BLOCK_COUNT,
    _LISTED < k.MAIN_BLOCK_COUNT,
)
_SIZES = (
    c.positive(k.SSM_GROUP_COUNT),
    Constraint(
        Topic.HEADS,
        k.SSM_INNER_SIZE.equals(VALUE_WIDTH),
        "ssm.inner_size must be ssm.state_size times ssm.time_step_rank",
    ),
    Constraint(
        Topic.HEADS,
        k.SSM_GROUP_COUNT.divides(k.SSM_TIME_STEP_RANK),
        "ssm.time_step_rank must be a multiple of ssm.group_count",
    ),
)
CONSTRAINTS = (c.positive(FULL_ATTENTION_INTERVAL), *_BOTH_KINDS, *_SIZES)
UNCACHED_CONSTRAINTS = (c.positive(FULL_ATTENTION_INTERVAL), *_SOME_ATTEND, *_SIZES)
"""For a model that reads its whole input at once, and so needs no recurrent block."""
CACHE = caches.hybrid(RECURRENT, caches.MAMBA2_STATE)
