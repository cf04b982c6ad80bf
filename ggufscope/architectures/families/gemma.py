"""Gemma 1 to 3."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import ALWAYS
from ggufscope.architectures.spec import Spec

_BLOCK = p.group(p.norm("attn_norm"), p.ATTENTION, p.norm("ffn_norm"), p.GATED_FFN)
_POST_NORMS = p.norm("post_attention_norm"), p.norm("post_ffw_norm")
_ATTENTION_CAP = k.real("attn_logit_softcapping", 50.0)
_FINAL_CAP = k.real("final_logit_softcapping", 30.0)

GEMMA = Spec(
    name="gemma",
    keys=(*k.COMMON_KEYS, k.RMS_EPSILON),
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),  # always tied: output.weight is refused
    stacks=p.blocks(_BLOCK),
    constraints=(*c.DECODER, *c.PARTIAL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
)

GEMMA2 = GEMMA.variant(
    "gemma2",
    keys=(
        *GEMMA.keys,
        k.WINDOW.defaulting_to(4096),
        k.WINDOW_PERIOD.defaulting_to(2),
        k.ROPE_BASE_SWA,
        _ATTENTION_CAP,
        _FINAL_CAP,
    ),
    stacks=p.blocks(_BLOCK, _POST_NORMS),
    constraints=(
        *GEMMA.constraints,
        *c.slides(ALWAYS),
        c.scale(_ATTENTION_CAP),
        c.scale(_FINAL_CAP),
    ),
    position=replace(positions.NEOX, sliding_scaling=positions.Scaling.STORED),
    cache=caches.SLIDING,
)

GEMMA3 = GEMMA2.variant(
    "gemma3",
    keys=(
        *GEMMA.keys,
        k.WINDOW,
        k.WINDOW_PERIOD.defaulting_to(6).only_when(k.WINDOW > 0),
        k.ROPE_BASE_SWA.defaulting_to(10000.0).only_when(k.WINDOW > 0),
        _FINAL_CAP.defaulting_to(0.0),
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(_BLOCK, _POST_NORMS, p.HEAD_NORMS),
    constraints=(*GEMMA.constraints, *c.slides(k.WINDOW > 0), c.scale(_FINAL_CAP)),
    position=positions.OWN_SLIDING_BASE,
)

SPECS = GEMMA, GEMMA2, GEMMA3
