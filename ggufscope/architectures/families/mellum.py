"""Mellum, a mixture of experts in the style of Qwen 3, with sliding-window blocks."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.spec import Spec

_WINDOWED = k.SLIDING_WINDOW > 0

MELLUM = Spec(
    name="mellum",
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_RMS_EPSILON,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        experts.WEIGHTS_NORM.defaulting_to(True),
        experts.GATING.defaulting_to(1),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4).only_when(_WINDOWED),
        k.ROPE_FREQ_BASE_SWA.only_when(_WINDOWED),
    ),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.with_prediction(
            p.NORMS,
            p.ATTENTION,
            p.HEAD_NORMS,
            p.experts(p.EXPERT_WIDTH_OR_SHARE),
            p.when(
                p.PREDICTS,
                p.matrix("nextn.eh_proj", 2 * k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
                *(p.norm(f"nextn.{role}") for role in ("enorm", "hnorm", "shared_head_norm")),
            ),
        )
    ),
    constraints=(
        c.HAS_EXPERTS,
        experts.STATED_GATING,
        experts.KNOWN_GATING,
        *c.DECODER,
        *c.FULL_ROTATION,
        c.PREDICTION_FITS,
        *c.slides(_WINDOWED),
        *c.only_if(caches.SLIDING.sliding.at(0), c.FULL_SLIDING_ROTATION),
    ),
    position=replace(
        positions.NEOX,
        sliding_scaling=positions.Scaling.PLAIN,
        sliding_dims=k.ROPE_DIMENSION_COUNT_SWA,
    ),
    cache=caches.SLIDING,
    conversion=lambda: cv.conversion(cv.WINDOWED, names_as="qwen3moe"),
    new=True,
)

SPECS = (MELLUM,)
