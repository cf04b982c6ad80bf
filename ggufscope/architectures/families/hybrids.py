"""Jamba, Granite 4 and Falcon-H1, which mix Mamba layers with attention."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.caches import HEADLESS
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families import mamba
from ggufscope.architectures.formula import ALWAYS, Has
from ggufscope.architectures.spec import Spec

_ROUTED = Has("ffn_gate_inp.weight")

JAMBA = Spec(
    name="jamba",
    keys=mamba.MAMBA_KEYS,
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.when(
            HEADLESS,
            mamba.MAMBA_MIXER,
            p.norm("ssm_dt_norm", k.SSM_TIME_STEP_RANK),
            p.norm("ssm_b_norm", k.SSM_STATE_SIZE),
            p.norm("ssm_c_norm", k.SSM_STATE_SIZE),
        ),
        p.when(~HEADLESS, p.SQUARE_ATTENTION),
        p.when(_ROUTED, p.experts(k.FEED_FORWARD_LENGTH)),
        p.when(~_ROUTED, p.GATED_FFN),
    ),
    by_block=(k.HEAD_COUNT_KV,),
    constraints=(
        *mamba.STATEFUL,
        *mamba.ATTENDING,
        mamba.both_kinds(),
        c.HEADS_FILL_WIDTH,
        mamba.DOUBLE_WIDTH,
    ),
    position=positions.NONE,
    cache=caches.hybrid(HEADLESS, caches.MAMBA_STATE),
    conversion=lambda: cv.conversion(
        cv.MAMBA, cv.LAYERS_BY_TYPE, cv.JAMBA_EXPERTS, cv.NO_LEADING_SPACE
    ),
)

_SCALES = k.LOGIT_SCALE, k.RESIDUAL_SCALE, k.EMBEDDING_SCALE, k.ATTENTION_SCALE
_ROTATES = k.ROPE_SCALING_FINETUNED.defaulting_to(True)  # Granite's switch for RoPE
_SPARSE = k.EXPERT_COUNT > 0

GRANITE_HYBRID = Spec(
    name="granitehybrid",
    keys=(*mamba.MAMBA2_KEYS, *_SCALES, _ROTATES),
    tensors=p.group(p.TIED_ENDS, p.computed_when(_ROTATES, p.SINGLE_ROPE_FACTORS)),
    stacks=p.blocks(
        p.NORMS,
        p.when(HEADLESS, mamba.MAMBA2_MIXER),
        p.when(~HEADLESS, p.ATTENTION, p.OUTPUT_BIAS),
        p.when(~_SPARSE, p.GATED_FFN, p.FFN_BIASES),
        p.when(
            _SPARSE,
            p.experts_with_optional_gate(k.FEED_FORWARD_LENGTH),
            p.when(
                k.EXPERT_SHARED_FEED_FORWARD_LENGTH > 0,
                p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
            ),
        ),
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV),
    constraints=(
        *mamba.STATEFUL,
        *mamba.ATTENDING,
        mamba.both_kinds(),
        *mamba.MAMBA2_CONSTRAINTS,
        mamba.DOUBLE_WIDTH,
        *c.only_if(_ROTATES, *c.PARTIAL_ROTATION),
        *map(c.scale, _SCALES),
    ),
    position=replace(positions.NORMAL, rotates=_ROTATES),
    cache=caches.hybrid(HEADLESS, caches.MAMBA2_STATE),
    conversion=lambda: cv.conversion(cv.GRANITE_HYBRID),
)

FALCON_H1 = Spec(
    name="falcon-h1",
    keys=mamba.MAMBA2_KEYS,
    tensors=p.group(p.TIED_ENDS, p.idle(p.SINGLE_ROPE_FACTORS)),
    stacks=p.blocks(
        p.norm("attn_norm"),
        mamba.MAMBA2_SCAN,
        p.optional(mamba.MAMBA2_NORM),
        p.ATTENTION,
        p.idle(p.OUTPUT_BIAS),
        p.values("ffn_norm", k.EMBEDDING_LENGTH),
        p.GATED_FFN,
        p.FFN_BIASES,
    ),
    constraints=(*c.DECODER, *mamba.MAMBA2_CONSTRAINTS, *c.PARTIAL_ROTATION),
    position=positions.NEOX,
    cache=caches.Caching(recurrent=ALWAYS, state=caches.MAMBA2_STATE),
    conversion=lambda: cv.conversion(cv.MAMBA2, cv.FOLDED_MULTIPLIERS),
)

SPECS = JAMBA, GRANITE_HYBRID, FALCON_H1
