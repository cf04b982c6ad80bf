"""MiniCPM, and PLM. MiniCPM 3 and PLM have MLA, and cache whole keys and values all the same."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import latent
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families.llama import LLAMA
from ggufscope.architectures.formula import NEVER
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON)
_LOGIT_SCALE = k.LOGIT_SCALE.defaulting_to(1.0)

MINICPM = LLAMA.variant(
    "minicpm",
    keys=(*_KEYS, _LOGIT_SCALE),
    constraints=(
        *LLAMA.constraints,
        Constraint(
            Topic.VALUES,
            (_LOGIT_SCALE > 0) | (_LOGIT_SCALE < 0),
            "logits are divided by logit_scale, so it must be a number other than 0",
        ),
        c.scale(k.EMBEDDING_SCALE),
        c.scale(k.RESIDUAL_SCALE),
    ),
    conversion=lambda: cv.conversion(cv.PERMUTED, cv.MINICPM_SCALES),
)

_LATENT_KEYS = (
    *_KEYS,
    k.KV_LORA_RANK.needed(),
    k.KEY_LENGTH_MLA.only_when(NEVER),
    k.VALUE_LENGTH_MLA.only_when(NEVER),
)
_BLOCK = p.group(p.NORMS, latent.COMPRESSION, latent.JOINT_EXPANSION, latent.OUTPUT)

MINICPM3 = Spec(
    name="minicpm3",
    keys=(*_LATENT_KEYS, k.Q_LORA_RANK.needed()),
    tensors=p.group(p.TIED_ENDS, p.LONG_ROPE_FACTORS),
    stacks=p.blocks(_BLOCK, latent.LOW_RANK_QUERY, p.GATED_FFN),
    constraints=(
        *c.COMMON_CONSTRAINTS,
        *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
        *c.HEADS,
        c.UNGROUPED,
        *latent.ROTATION,
    ),
    position=replace(positions.NEOX, rotates_last=True),
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.LOW_RANK),
)

PLM = MINICPM3.variant(
    "plm",
    keys=_LATENT_KEYS,
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),
    stacks=p.blocks(
        _BLOCK,
        latent.PLAIN_QUERY,
        p.linear("ffn_up", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
        p.linear("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
    ),
    position=replace(positions.NORMAL, rotates_last=True),
    cache=caches.Caching(
        quantizable=False, note="llama.cpp aborts on this architecture unless it runs with -fa off."
    ),
)

SPECS = MINICPM, MINICPM3, PLM
