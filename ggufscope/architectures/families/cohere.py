"""Cohere's Command models, which run attention and the feed-forward network in parallel."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.conversion import Expect, Unused
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.families import gpt
from ggufscope.architectures.formula import ALWAYS, LAYER
from ggufscope.architectures.spec import Spec

_BLOCK = p.group(p.norm("attn_norm"), p.SQUARE_ATTENTION, p.GATED_FFN)

COMMAND_R = Spec(
    name="command-r",
    keys=(*gpt.KEYS, k.LOGIT_SCALE),
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),
    # llama.cpp knows Command R+ by its size.
    stacks=tuple(
        replace(stack, loads=~k.IS_NEXTN_LAYER)
        for stack in p.blocks(_BLOCK, p.when(k.MAIN_BLOCK_COUNT >= 64, p.PER_HEAD_NORMS))
    ),
    constraints=(*gpt.CONSTRAINTS, *c.PARTIAL_ROPE, c.scale(k.LOGIT_SCALE)),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=cv.conversion(
        cv.LOGIT_SCALE,
        Expect(k.CONTEXT_LENGTH, o.first(o.number("model_max_length"), o.MAX_POSITION_EMBEDDINGS)),
    ),
)

_WINDOW_KEYS = (
    k.SLIDING_WINDOW.needed(),
    k.SLIDING_WINDOW_PATTERN.defaulting_to(4),
    k.ROPE_FREQ_BASE_SWA,
)

COHERE2 = COMMAND_R.variant(
    "cohere2",
    keys=(*gpt.KEYS, k.LOGIT_SCALE.needed(), *_WINDOW_KEYS),
    stacks=p.blocks(_BLOCK),
    constraints=(*COMMAND_R.constraints, *c.sliding_window(ALWAYS)),
    position=replace(positions.NORMAL, rotates=caches.periodic()),
    cache=caches.Caching(sliding=caches.periodic()),
    conversion=cv.conversion(
        cv.LOGIT_SCALE,
        cv.SLIDING_WINDOW,
        cv.fixed(
            position_embedding_type="rope_gptj", order_of_interleaved_layers="local_attn_first"
        ),
        cv.fixed(use_embedding_sharing=True, use_gated_activation=True, use_parallel_block=True),
        cv.fixed(use_parallel_embedding=True, rotary_pct=1, layer_switch=4),
    ),
)

# The norms are RMS norms if their epsilon is given, and layer norms otherwise.
_RMS_EPSILON = k.real(k.LAYER_NORM_RMS_EPSILON.name, -1.0)
_LAYER_NORMS = _RMS_EPSILON.equals(-1)
_DENSE = (LAYER < k.LEADING_DENSE_BLOCK_COUNT) & ~k.IS_NEXTN_LAYER
_EXPERT_WIDTH = k.EXPERT_FEED_FORWARD_LENGTH.otherwise(k.FEED_FORWARD_LENGTH)
_IS_SWA = caches.periodic(full_first=True)

COHERE2MOE = Spec(
    name="cohere2moe",
    new=True,
    keys=(
        *k.COMMON_KEYS,
        *_WINDOW_KEYS,
        k.LOGIT_SCALE.needed(),
        k.LAYER_NORM_EPSILON.needed(_LAYER_NORMS),
        k.LEADING_DENSE_BLOCK_COUNT.needed(),
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        *experts.ROUTING_KEYS,
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.with_nextn(
            p.norm("attn_norm"),
            p.ATTENTION,
            p.when(_DENSE, p.GATED_FFN),
            p.when(~_DENSE, experts.fusable(_EXPERT_WIDTH)),
            p.when(
                ~_DENSE & (k.EXPERT_SHARED_COUNT > 0),
                p.gated(
                    k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(
                        _EXPERT_WIDTH * k.EXPERT_SHARED_COUNT
                    ),
                    "_shexp",
                ),
            ),
            p.NEXTN_HEAD,
        )
    ),
    constraints=(
        c.HAS_EXPERTS,
        *c.ATTENTION,
        *c.FULL_ROPE,
        *c.sliding_window(ALWAYS, full_first=True),
        *c.only_if(_IS_SWA.at(0), c.FULL_SWA_ROPE),
        c.NEXTN_FITS,
        *experts.ROUTING,
        c.scale(k.LOGIT_SCALE),
        *c.only_if(~_LAYER_NORMS, *c.epsilon(_RMS_EPSILON)),
        *c.only_if(_LAYER_NORMS, *c.epsilon(k.LAYER_NORM_EPSILON)),
    ),
    position=replace(positions.NORMAL, rotates=_IS_SWA | _DENSE),
    cache=caches.Caching(sliding=_IS_SWA),
    conversion=cv.conversion(
        cv.LOGIT_SCALE,
        cv.NORMALIZED_EXPERTS,
        cv.SLIDING_WINDOW,
        cv.UNUSED_NEXTN_BLOCKS,
        cv.if_stored(
            k.LEADING_DENSE_BLOCK_COUNT,
            o.computed(lambda kinds: [*kinds].count("dense"), o.whole("mlp_layer_types")),
        ),
        cv.if_stored(
            k.FEED_FORWARD_LENGTH,
            o.first(o.number("prefix_dense_intermediate_size"), o.INTERMEDIATE_SIZE),
        ),
        cv.FULL_WIDTH_EXPERTS,
        Expect(_RMS_EPSILON, o.first(o.number("rms_norm_eps"), -1)),
        Unused("shared_expert_combination_strategy", k.EXPERT_SHARED_COUNT.equals(0)),
        Unused("prefix_dense_.*", k.LEADING_DENSE_BLOCK_COUNT.equals(0)),
        Expect(
            k.flag("expert_weights_norm"),
            o.first(o.word("expert_selection_fn").equals("softmax"), False)
            | o.switch("norm_topk_prob"),
        ),
        Unused("norm_topk_prob"),
        names_as="glm4moe",
    ),
)

SPECS = COMMAND_R, COHERE2, COHERE2MOE
