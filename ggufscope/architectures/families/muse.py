"""Muse Glimmer and Muse Spark: gated attention, with RoPE only in the blocks that slide."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.families.partly_rotary import rotation
from ggufscope.architectures.formula import ALWAYS
from ggufscope.architectures.spec import Spec

_KEYS = (
    *k.COMMON_KEYS,
    k.LAYER_NORM_RMS_EPSILON,
    k.SLIDING_WINDOW.needed(),
    k.LOGIT_SCALE.needed(),
)
_SLIDES = caches.periodic()
_BLOCK = p.group(
    p.NORMS,
    p.ATTENTION,
    p.HEAD_NORMS,
    p.linear("attn_gate", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
    p.norm("post_ffw_norm"),
)
_ROTATION = replace(positions.NORMAL, rotates=_SLIDES, sliding_dims=k.ROPE_DIMENSION_COUNT_SWA)

MUSE_GLIMMER = Spec(
    name="muse-glimmer",
    new=True,
    keys=(*_KEYS, k.SLIDING_WINDOW_PATTERN.defaulting_to(4), k.ROPE_FREQ_BASE_SWA),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(_BLOCK, p.norm("post_attention_norm"), p.GATED_FFN),
    constraints=(
        *c.DECODER,
        *rotation(_SLIDES, _SLIDES),
        *c.slides(ALWAYS),
        c.scale(k.LOGIT_SCALE),
        c.scale(k.FINAL_LOGIT_SOFTCAPPING),
    ),
    position=replace(_ROTATION, sliding_scaling=positions.Scaling.UNSCALED),
    cache=caches.Caching(sliding=_SLIDES),
)

_POST_EPSILON = k.real("post_norm_epsilon").needed()

MUSE_SPARK = MUSE_GLIMMER.variant(
    "muse-spark",
    new=True,
    keys=(
        *_KEYS,
        *(
            key.needed()
            for key in (
                k.SLIDING_WINDOW_PATTERN_ARRAY,
                k.ROPE_FREQ_BASE_SWA,
                k.FINAL_LOGIT_SOFTCAPPING,
            )
        ),
        *(key.needed() for key in experts.ROUTING_KEYS),
    ),
    stacks=p.blocks(
        _BLOCK,
        *(p.norm(f"{half}_resid_{of}") for half in ("attn", "ffn") for of in ("alpha", "beta")),
        experts.NARROWED,
        experts.SELECTION_BIAS,
        p.norm("ffn_pre_exp_norm", experts.LATENT_SIZE),
        p.norm("ffn_post_exp_norm", experts.LATENT_SIZE),
    ),
    constraints=(
        c.HAS_EXPERTS,
        experts.STATED_GATING,
        *experts.ROUTING,
        *MUSE_GLIMMER.constraints,
        *c.epsilon(_POST_EPSILON),
    ),
)

SPECS = MUSE_GLIMMER, MUSE_SPARK
