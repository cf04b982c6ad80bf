"""Mamba, which has a state-space layer in place of attention."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import ALWAYS
from ggufscope.architectures.spec import Constraint, Spec, Topic

MAMBA = Spec(
    name="mamba",
    keys=(
        *k.COMMON_KEYS,
        k.RMS_EPSILON,
        k.SSM_KERNEL,
        k.SSM_INNER,
        k.SSM_STATE,
        k.SSM_RANK,
        k.flag("ssm.dt_b_c_rms"),
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.norm("attn_norm"),
        p.linear("ssm_in", k.WIDTH, 2 * k.SSM_INNER),
        p.values("ssm_conv1d.weight", k.SSM_KERNEL, k.SSM_INNER),
        p.bias("ssm_conv1d", k.SSM_INNER),
        p.matrix("ssm_x", k.SSM_INNER, k.SSM_RANK + 2 * k.SSM_STATE),
        p.matrix("ssm_dt", k.SSM_RANK, k.SSM_INNER),
        p.bias("ssm_dt", k.SSM_INNER),
        p.values("ssm_a", k.SSM_STATE, k.SSM_INNER),
        p.values("ssm_d", k.SSM_INNER),
        p.linear("ssm_out", k.SSM_INNER, k.WIDTH),
    ),
    constraints=(
        *c.COMMON_CONSTRAINTS,
        *c.epsilon(k.RMS_EPSILON),
        Constraint(
            Topic.VALUES,
            k.SSM_INNER.equals(2 * k.WIDTH),
            "ssm.inner_size must be twice the embedding length",
        ),
    ),
    position=positions.NONE,
    cache=caches.hybrid(ALWAYS, caches.MAMBA_STATE),
)

SPECS = (MAMBA,)
