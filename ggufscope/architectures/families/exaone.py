"""EXAONE."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.conversion import Unsupported
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.formula import ALWAYS, LAYER, VOCABULARY
from ggufscope.architectures.spec import Spec

EXAONE = Spec(
    name="exaone",
    keys=k.RMS_KEYS,
    tensors=p.group(p.TIED_EMBEDDINGS, p.SINGLE_ROPE_FACTORS),
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
)

_FIRST_SLIDING = c.only_if(caches.periodic().at(0), c.FULL_SWA_ROPE)
# llama.cpp knows the one EXAONE 4 that slides by its size.
_32B = k.MAIN_BLOCK_COUNT.equals(64)

EXAONE4 = EXAONE.variant(
    "exaone4",
    keys=(
        *k.RMS_KEYS,
        k.SLIDING_WINDOW.defaulting_to(4096),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4).only_when(_32B),
        k.ROPE_FREQ_BASE_SWA.only_when(_32B),
    ),
    stacks=p.blocks(
        p.skipped_when(
            k.IS_NEXTN_LAYER,
            p.ATTENTION,
            p.HEAD_NORMS,
            p.norm("post_attention_norm"),
            p.GATED_FFN,
            p.norm("post_ffw_norm"),
            *(t for t in p.NEXTN_HEAD if t.dims[-1] is not VOCABULARY),
        )
    ),
    constraints=(
        *EXAONE.constraints,
        c.HEADS_FILL_WIDTH,
        c.NEXTN_FITS,
        *c.sliding_window(_32B),
        *c.only_if(_32B, *_FIRST_SLIDING),
    ),
    position=replace(positions.NEOX, rotates=~_32B | caches.periodic()),
    cache=caches.Caching(sliding=_32B & caches.periodic()),
    conversion=cv.conversion(
        cv.SLIDING_WINDOW,
        Unsupported(
            "sliding_window",
            o.given(o.SLIDING_WINDOW) & ~_32B,
            "with a window, transformers leaves RoPE out of the full-attention blocks, "
            "and llama.cpp does so only in a model of 64 blocks",
        ),
    ),
)

_DENSE = (LAYER < k.LEADING_DENSE_BLOCK_COUNT) | k.IS_NEXTN_LAYER

EXAONE_MOE = EXAONE.variant(
    "exaone-moe",
    keys=(
        *k.RMS_KEYS,
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4),
        k.ROPE_FREQ_BASE_SWA,
        k.NEXTN_PREDICT_LAYERS,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.EXPERT_SHARED_COUNT,
        *experts.ROUTING_KEYS,
        experts.EXPERT_GATING_FUNC.needed(),
    ),
    # llama.cpp counts the factors again for a prediction block, and then refuses the file.
    tensors=p.group(
        p.UNTIED_EMBEDDINGS, p.when(k.NEXTN_PREDICT_LAYERS.equals(0), p.SINGLE_ROPE_FACTORS)
    ),
    stacks=p.blocks(
        p.skipped_when(
            k.IS_NEXTN_LAYER,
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
            p.NEXTN_HEAD,
        )
    ),
    constraints=(
        *c.only_if(~_DENSE, c.HAS_EXPERTS, experts.GATING_REQUIRED, *experts.ROUTING),
        *EXAONE.constraints,
        c.NEXTN_FITS,
        *c.sliding_window(ALWAYS),
        *_FIRST_SLIDING,
    ),
    position=replace(positions.NEOX, rotates=caches.periodic()),
    cache=caches.Caching(sliding=caches.periodic()),
    conversion=cv.conversion(cv.SLIDING_WINDOW, cv.MTP_BLOCKS, cv.routing(cv.SIGMOID)),
)

SPECS = EXAONE, EXAONE4, EXAONE_MOE
