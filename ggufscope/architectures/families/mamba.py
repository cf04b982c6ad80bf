"""Mamba and Mamba-2, which have a state-space layer in place of attention.

The hybrids of other modules build on the public parts here.
"""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.conversion import Expect, Rename, Reshape, change
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.formula import ALWAYS, CURRENT, LAYER, Formula
from ggufscope.architectures.spec import Constraint, Spec, Topic

MAMBA_KEYS = (
    *k.RMS_KEYS,
    k.SSM_CONV_KERNEL,
    k.SSM_INNER_SIZE,
    k.SSM_STATE_SIZE,
    k.SSM_TIME_STEP_RANK,
)
MAMBA_MIXER = p.group(
    p.linear("ssm_in", k.EMBEDDING_LENGTH, 2 * k.SSM_INNER_SIZE),
    p.values("ssm_conv1d.weight", k.SSM_CONV_KERNEL, k.SSM_INNER_SIZE),
    p.bias("ssm_conv1d", k.SSM_INNER_SIZE),
    p.matrix("ssm_x", k.SSM_INNER_SIZE, k.SSM_TIME_STEP_RANK + 2 * k.SSM_STATE_SIZE),
    p.matrix("ssm_dt", k.SSM_TIME_STEP_RANK, k.SSM_INNER_SIZE),
    p.bias("ssm_dt", k.SSM_INNER_SIZE),
    p.values("ssm_a", k.SSM_STATE_SIZE, k.SSM_INNER_SIZE),
    p.values("ssm_d", k.SSM_INNER_SIZE),
    p.linear("ssm_out", k.SSM_INNER_SIZE, k.EMBEDDING_LENGTH),
)
DOUBLE_WIDTH = Constraint(
    Topic.VALUES,
    k.SSM_INNER_SIZE.equals(2 * k.EMBEDDING_LENGTH),
    "ssm.inner_size must be twice the embedding length",
)
MAMBA2_KEYS = (*MAMBA_KEYS, k.SSM_GROUP_COUNT.needed())
# In Mamba-2, ssm.time_step_rank is the number of heads.
_CHANNELS = k.SSM_INNER_SIZE + 2 * k.SSM_GROUP_COUNT * k.SSM_STATE_SIZE
MAMBA2_SCAN = p.group(
    p.linear("ssm_in", k.EMBEDDING_LENGTH, k.SSM_INNER_SIZE + _CHANNELS + k.SSM_TIME_STEP_RANK),
    p.values("ssm_conv1d.weight", k.SSM_CONV_KERNEL, _CHANNELS),
    p.bias("ssm_conv1d", _CHANNELS),
    p.bias("ssm_dt", k.SSM_TIME_STEP_RANK),
    p.values("ssm_a", 1, k.SSM_TIME_STEP_RANK),
    p.values("ssm_d", 1, k.SSM_TIME_STEP_RANK),
    p.linear("ssm_out", k.SSM_INNER_SIZE, k.EMBEDDING_LENGTH),
)
MAMBA2_NORM = p.values("ssm_norm.weight", k.SSM_INNER_SIZE // k.SSM_GROUP_COUNT, k.SSM_GROUP_COUNT)
MAMBA2_MIXER = p.group(MAMBA2_SCAN, MAMBA2_NORM)
SCAN_HEADS = (
    c.positive(k.SSM_TIME_STEP_RANK, Topic.HEADS),
    Constraint(
        Topic.HEADS,
        k.SSM_TIME_STEP_RANK.divides(k.SSM_INNER_SIZE),
        "ssm.inner_size must be a multiple of ssm.time_step_rank, the number of heads",
    ),
)
MAMBA2_CONSTRAINTS = (
    *SCAN_HEADS,
    c.positive(k.SSM_GROUP_COUNT, Topic.HEADS),
    Constraint(
        Topic.HEADS,
        k.SSM_GROUP_COUNT.divides(k.SSM_TIME_STEP_RANK),
        "ssm.time_step_rank must be a multiple of ssm.group_count",
    ),
    Constraint(
        Topic.VALUES,
        CURRENT | k.SSM_STATE_SIZE.divides(k.SSM_INNER_SIZE),
        "ssm.inner_size must be a multiple of ssm.state_size",
    ),
)
RECURRENT_CONSTRAINTS = (*c.COMMON_CONSTRAINTS, *c.epsilon(k.LAYER_NORM_RMS_EPSILON))
"""What holds for a model with RMS norms whose blocks need not attend."""
ATTENTION_CONSTRAINTS = (*c.only_if(~caches.NO_KV_HEADS, *c.HEADS), c.EQUAL_HEAD_SIZES)
"""What holds for the heads of a hybrid that marks its other blocks with no key/value heads."""


def both_kinds(
    recurs: Formula = caches.NO_KV_HEADS, attends: Formula = ~caches.NO_KV_HEADS
) -> Constraint:
    blocks = k.MAIN_BLOCK_COUNT
    return Constraint(
        Topic.HEADS,
        (recurs.summed(blocks) > 0) & (attends.summed(blocks) > 0),
        "llama.cpp aborts unless there are both recurrent and attention blocks",
        applies=LAYER.equals(0),
    )


D_STATE = o.number("state_size", "d_state", "mamba_d_state", "ssm_state_size")
_N_HEADS = o.number("mamba_n_heads", "mamba_num_heads", "num_heads")
D_INNER = o.first(
    o.number("mamba_d_ssm"),
    o.number("mamba_head_dim") * _N_HEADS,
    o.number("expand", "mamba_expand") * o.HIDDEN_SIZE,
)
# The config may also say "auto".
_DT_RANK = o.computed(int, o.first(o.whole("time_step_rank"), o.whole("mamba_dt_rank")))
MAMBA_CONVERSION = (
    Rename(r"^model\.(backbone|lm_head)", r"\1"),
    cv.NEGATED_A_LOG,
    Expect(k.SSM_CONV_KERNEL, o.number("conv_kernel", "d_conv", "mamba_d_conv")),
    Expect(k.SSM_STATE_SIZE, D_STATE),
    Expect(k.SSM_INNER_SIZE, D_INNER),
    Expect(k.SSM_TIME_STEP_RANK, _DT_RANK),
)
_NO_ATTENTION = (
    cv.not_from_config(k.CONTEXT_LENGTH, k.HEAD_COUNT_KV, k.KEY_LENGTH, k.VALUE_LENGTH),
    Expect(k.HEAD_COUNT, o.first(0)),
    Expect(k.FEED_FORWARD_LENGTH, o.first(0)),
)

MAMBA = Spec(
    name="mamba",
    keys=(*MAMBA_KEYS, k.flag("ssm.dt_b_c_rms")),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(p.norm("attn_norm"), MAMBA_MIXER),
    constraints=(*RECURRENT_CONSTRAINTS, DOUBLE_WIDTH),
    position=positions.NONE,
    cache=caches.hybrid(ALWAYS, caches.MAMBA_STATE),
    conversion=cv.conversion(
        MAMBA_CONVERSION,
        _NO_ATTENTION,
        Expect(k.flag("ssm.dt_b_c_rms"), o.MODEL_TYPE.equals("falcon_mamba")),
        cv.epsilon_of(
            "the norms of B, C and the time step", o.number("mixer_rms_eps"), "mixer_rms_eps"
        ),
        cv.fixed(rms_norm=True),
        cv.unused("fused_add_norm d_inner"),
        Expect(k.SSM_INNER_SIZE, o.first(o.number("intermediate_size", "d_inner"), D_INNER)),
    ),
)

N_GROUPS = o.number("n_groups", "mamba_n_groups")
MAMBA2_CONVERSION = (
    MAMBA_CONVERSION,
    change(r"(mixer|mamba)\.norm\.weight$", Reshape(o.first(N_GROUPS, k.SSM_GROUP_COUNT))),
    Expect(k.SSM_TIME_STEP_RANK, _N_HEADS),
    Expect(k.SSM_GROUP_COUNT, N_GROUPS),
)

MAMBA2 = MAMBA.variant(
    "mamba2",
    keys=MAMBA2_KEYS,
    stacks=p.blocks(p.norm("attn_norm"), MAMBA2_MIXER),
    constraints=(
        *RECURRENT_CONSTRAINTS,
        *MAMBA2_CONSTRAINTS,
        # The older build counts the heads by a key that its own converter sets to 0.
        *c.only_if(
            ~CURRENT,
            DOUBLE_WIDTH,
            Constraint(
                Topic.HEADS,
                k.HEAD_COUNT.equals(k.SSM_TIME_STEP_RANK),
                "attention.head_count must be ssm.time_step_rank",
            ),
        ),
    ),
    cache=caches.hybrid(ALWAYS, caches.MAMBA2_STATE),
    conversion=cv.conversion(
        MAMBA2_CONVERSION,
        _NO_ATTENTION,
        cv.fixed(rms_norm=True),
        cv.unused("head_dim time_step_rank norm_before_gate"),
    ),
)

SPECS = MAMBA, MAMBA2
