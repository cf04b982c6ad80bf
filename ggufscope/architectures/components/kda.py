"""Kimi's delta attention (KDA), in the blocks without key/value heads of a model with MLA."""

from dataclasses import replace

from ggufscope.architectures import caches
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import mla
from ggufscope.architectures.formula import LAYER, Formula
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Topic

HEAD_DIM = Key("kda.head_dim", required=True)
GATE_LOWER_BOUND = k.real("kda.gate_lower_bound")
KEYS = (*mla.KEYS, k.SSM_CONV_KERNEL, HEAD_DIM)
INNER = k.HEAD_COUNT * HEAD_DIM
RECURRENT = caches.NO_KV_HEADS

CORE = p.group(
    *(p.values(f"ssm_conv1d_{part}.weight", k.SSM_CONV_KERNEL, 1, INNER) for part in "qkv"),
    p.linear("ssm_beta", k.EMBEDDING_LENGTH, k.HEAD_COUNT),
    p.bias("ssm_dt", INNER),
    p.norm("ssm_norm", HEAD_DIM),
    p.linear("attn_output", INNER, k.EMBEDDING_LENGTH),
)
"""All but the projections, the decay and the output gate, in which the models differ."""
SPLIT_PROJECTIONS = p.group(
    *(p.linear(f"attn_{part}", k.EMBEDDING_LENGTH, INNER) for part in "qkv"),
    *(p.unused(p.bias(f"attn_{part}", INNER)) for part in "qkv"),
)
"""For a model whose graph cannot do with the fused matrix that the loader would take."""


def low_rank(role: str) -> p.Tensors:
    return p.matrix(f"{role}_a", k.EMBEDDING_LENGTH, HEAD_DIM), p.matrix(
        f"{role}_b", HEAD_DIM, INNER
    )


def mixer(delta: p.Tensors, attention: p.Tensors, recurrent: Formula = RECURRENT) -> p.Tensors:
    return p.group(p.when(recurrent, CORE, delta), p.when(~recurrent, attention))


def both_kinds(recurrent: Formula) -> Constraint:
    """Require both recurrent and attention blocks. One block is enough to check this on."""
    count = recurrent.summed(k.MAIN_BLOCK_COUNT)
    return Constraint(
        Topic.HEADS,
        (count > 0) & (count < k.MAIN_BLOCK_COUNT),
        "llama.cpp aborts unless there are both recurrent and attention blocks",
        applies=LAYER.equals(0),
    )


def needs_indexer(indexes: Formula) -> Constraint:
    return Constraint(
        Topic.VALUES,
        indexes | ((~RECURRENT & indexes).summed(LAYER) > 0),
        "an attention block needs an indexer, its own or that of an earlier block",
        applies=~RECURRENT & ~k.IS_NEXTN_LAYER,
    )


CONSTRAINTS = (
    c.positive(k.HEAD_COUNT, Topic.HEADS),
    c.positive(HEAD_DIM, Topic.HEADS),
    Constraint(Topic.VALUES, k.SSM_CONV_KERNEL > 1, "a convolution must span several tokens"),
    mla.ONLY_ABSORBED,
    *c.only_if(~RECURRENT & ~k.IS_NEXTN_LAYER, *mla.CACHE_FITS),
    both_kinds(RECURRENT),
)
CACHE = replace(
    caches.hybrid(RECURRENT & ~k.IS_NEXTN_LAYER, caches.convolution(3 * INNER) + INNER * HEAD_DIM),
    latent=mla.ABSORBED,
)
