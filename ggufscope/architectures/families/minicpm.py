"""MiniCPM. MiniCPM 3 has MLA, but caches whole keys and values."""

import math
from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import mla
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.formula import NEVER
from ggufscope.architectures.spec import Constraint, Spec, Topic

_LOGIT_SCALE = k.LOGIT_SCALE.defaulting_to(1.0)

MINICPM = Spec(
    name="minicpm",
    keys=(*k.RMS_KEYS, _LOGIT_SCALE),
    tensors=p.group(p.TIED_EMBEDDINGS, p.ROPE_FACTORS),
    stacks=p.blocks(p.LLAMA_BLOCK),
    constraints=(
        *c.DECODER,
        *c.FULL_ROPE,
        Constraint(
            Topic.VALUES,
            (_LOGIT_SCALE > 0) | (_LOGIT_SCALE < 0),
            "logits are divided by logit_scale, so it must be a number other than 0",
        ),
        c.scale(k.EMBEDDING_SCALE),
        c.scale(k.RESIDUAL_SCALE),
    ),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=cv.conversion(
        cv.PERMUTED_QK,
        cv.multiplier("embedding_scale", o.number("scale_emb"), 12.0),
        cv.if_stored(
            k.real("residual_scale"),
            o.ratio(o.number("scale_depth"), o.computed(math.sqrt, o.NUM_HIDDEN_LAYERS)),
        ),
        cv.if_stored(k.real("logit_scale"), o.ratio(o.HIDDEN_SIZE, o.number("dim_model_base"))),
    ),
)

MLA_KEYS = (
    *k.RMS_KEYS,
    k.KV_LORA_RANK.needed(),
    k.KEY_LENGTH_MLA.only_when(NEVER),
    k.VALUE_LENGTH_MLA.only_when(NEVER),
)
MLA_BLOCK = p.group(p.NORMS, mla.COMPRESSION, mla.JOINT_EXPANSION, mla.OUTPUT)

MINICPM3 = Spec(
    name="minicpm3",
    keys=(*MLA_KEYS, k.Q_LORA_RANK.needed()),
    tensors=p.group(p.TIED_EMBEDDINGS, p.LONG_ROPE_FACTORS),
    stacks=p.blocks(MLA_BLOCK, mla.LOW_RANK_QUERY, p.GATED_FFN),
    constraints=(
        *c.COMMON_CONSTRAINTS,
        *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
        *c.HEADS,
        c.NO_GQA,
        *c.OPTIONAL_ROPE,
    ),
    position=replace(positions.NEOX, rotates_last=True),
    cache=caches.FULL,
    conversion=cv.conversion(mla.UNABSORBED_CONVERSION),
)

SPECS = MINICPM, MINICPM3
