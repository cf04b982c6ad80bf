"""EXAONE."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import ALWAYS, LAYER, VOCABULARY
from ggufscope.architectures.spec import Spec

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON)
_FIRST_SLIDING = c.only_if(caches.periodic().at(0), c.FULL_SLIDING_ROTATION)

EXAONE = Spec(
    name="exaone",
    keys=_KEYS,
    tensors=p.group(p.TIED_ENDS, p.SINGLE_ROPE_FACTORS),
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
)

# llama.cpp knows the one EXAONE 4 that slides by its size.
_32B = (k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS).equals(64)

EXAONE4 = EXAONE.variant(
    "exaone4",
    keys=(
        *_KEYS,
        k.SLIDING_WINDOW.defaulting_to(4096),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4).only_when(_32B),
        k.ROPE_FREQ_BASE_SWA.only_when(_32B),
    ),
    stacks=p.blocks(
        p.skipped_when(
            p.PREDICTS,
            p.ATTENTION,
            p.HEAD_NORMS,
            p.norm("post_attention_norm"),
            p.GATED_FFN,
            p.norm("post_ffw_norm"),
            *(t for t in p.PREDICTION_HEAD if t.dims[-1] is not VOCABULARY),
        )
    ),
    constraints=(
        *EXAONE.constraints,
        c.HEADS_FILL_WIDTH,
        c.PREDICTION_FITS,
        *c.slides(_32B),
        *c.only_if(_32B, *_FIRST_SLIDING),
    ),
    position=replace(positions.NEOX, rotates=~_32B | caches.periodic()),
    cache=caches.Caching(sliding=_32B & caches.periodic()),
    conversion=lambda: cv.conversion(cv.WINDOWED),
)

_DENSE = (LAYER < k.LEADING_DENSE_BLOCK_COUNT) | p.PREDICTS

EXAONE_MOE = EXAONE.variant(
    "exaone-moe",
    keys=(
        *_KEYS,
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4),
        k.ROPE_FREQ_BASE_SWA,
        k.NEXTN_PREDICT_LAYERS,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.EXPERT_SHARED_COUNT,
        *experts.ROUTING_KEYS,
        experts.GATING.needed(),
    ),
    # llama.cpp counts the factors again for a prediction block, and then refuses the file.
    tensors=p.group(p.UNTIED_ENDS, p.when(k.NEXTN_PREDICT_LAYERS.equals(0), p.SINGLE_ROPE_FACTORS)),
    stacks=p.blocks(
        p.skipped_when(
            p.PREDICTS,
            p.NORMS,
            p.ATTENTION,
            p.HEAD_NORMS,
            p.when(_DENSE, p.GATED_FFN),
            p.when(
                ~_DENSE,
                p.experts(k.EXPERT_FEED_FORWARD_LENGTH),
                p.optional(p.bias("exp_probs_b", k.EXPERT_COUNT)),
                p.gated(
                    k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(k.EXPERT_FEED_FORWARD_LENGTH),
                    "_shexp",
                ),
            ),
            p.PREDICTION_HEAD,
        )
    ),
    constraints=(
        *c.only_if(~_DENSE, c.HAS_EXPERTS, experts.STATED_GATING, *experts.ROUTING),
        *EXAONE.constraints,
        c.PREDICTION_FITS,
        *c.slides(ALWAYS),
        *_FIRST_SLIDING,
    ),
    position=replace(positions.NEOX, rotates=caches.periodic()),
    cache=caches.Caching(sliding=caches.periodic()),
    conversion=lambda: cv.conversion(cv.WINDOWED, cv.PREDICTION, cv.routing(cv.SIGMOID)),
)

SPECS = EXAONE, EXAONE4, EXAONE_MOE
