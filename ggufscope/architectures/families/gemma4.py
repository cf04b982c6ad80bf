"""Gemma 4, its draft model, and the embedding model that is built on it.

Sliding and full-attention blocks have heads of different sizes.
"""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families.gemma import BOTH_KINDS, POST_NORMS, block_input, block_inputs
from ggufscope.architectures.formula import (
    ALWAYS,
    ANY_SIZE,
    CURRENT,
    LAYER,
    NEVER,
    VOCABULARY,
    Formula,
    Has,
    choose,
)
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic, Use

_INPUT_WIDTH = Key("embedding_length_per_layer_input", required=True)
_BORROWERS = Key("attention.shared_kv_layers", default=0)
_KEYS = (
    *k.COMMON_KEYS,
    k.LAYER_NORM_RMS_EPSILON,
    k.SLIDING_WINDOW.needed(),
    k.ROPE_FREQ_BASE_SWA.defaulting_to(10000.0),
)
_FLAGGED_KEYS = (
    *_KEYS,
    k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
    k.KEY_LENGTH_SWA.needed(),
    k.VALUE_LENGTH_SWA.needed(),
    _BORROWERS,
)
_SLIDES = k.SLIDING_WINDOW_PATTERN_ARRAY > 0
_BORROWS = LAYER >= k.BLOCK_COUNT - _BORROWERS
_OUTPUT_WIDTH = k.EMBEDDING_LENGTH_OUT.otherwise(k.EMBEDDING_LENGTH)


def _head(slides: Formula) -> Formula:
    return choose(slides, k.KEY_LENGTH_SWA, k.KEY_LENGTH)


def _block(head: Formula) -> p.Tensors:
    """All but the matrices that feed attention."""
    return p.group(
        p.NORMS,
        POST_NORMS,
        p.norm("attn_q_norm", head),
        p.linear("attn_output", k.HEAD_COUNT * head, k.EMBEDDING_LENGTH),
        p.GATED_FFN,
    )


_HEAD = _head(_SLIDES)
_QUERY = p.linear("attn_q", k.EMBEDDING_LENGTH, k.HEAD_COUNT * _HEAD)
_FUSED = CURRENT & Has("attn_qkv.weight")
# Without attn_v the keys serve as values, which the larger models do in full-attention blocks.
_VALUES = p.computed_when(
    ~_BORROWS, p.optional(p.linear("attn_v", k.EMBEDDING_LENGTH, k.HEAD_COUNT_KV * _HEAD))
)
_PROJECTIONS = p.group(
    p.when(
        _FUSED,
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, (k.HEAD_COUNT + 2 * k.HEAD_COUNT_KV) * _HEAD),
    ),
    p.when(
        ~_FUSED,
        _QUERY,
        p.needed_when(~_BORROWS, p.linear("attn_k", k.EMBEDDING_LENGTH, k.HEAD_COUNT_KV * _HEAD)),
        p.when(_SLIDES, _VALUES),
        p.when(~_SLIDES, _VALUES),
    ),
    p.needed_when(~_BORROWS, p.norm("attn_k_norm", _HEAD)),
)
_EXPERTS = p.when(
    Has("ffn_gate_inp.weight"),
    experts.fusable(k.EXPERT_FEED_FORWARD_LENGTH),
    p.values("ffn_gate_inp.scale", k.EMBEDDING_LENGTH),
    *map(p.norm, ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")),
)
_OUTPUT_SCALE = p.values("layer_output_scale.weight", 1)
_FACTORS = p.when(
    (~_SLIDES).summed(k.BLOCK_COUNT) > 0, p.values("rope_freqs.weight", k.KEY_LENGTH // 2)
)
_GRAPH = (
    *c.HEADS,
    c.EQUAL_HEAD_SIZES,
    *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
    *c.OPTIONAL_ROTATION,
    c.SLIDING_ROTATION,
    Constraint(
        Topic.HEADS,
        k.KEY_LENGTH_SWA.equals(k.VALUE_LENGTH_SWA),
        "the key and value heads of sliding blocks must have one size",
    ),
)
_CONSTRAINTS = (*c.COMMON_CONSTRAINTS, *_GRAPH)
_LENDER = k.BLOCK_COUNT - _BORROWERS - choose(_SLIDES, 2, 1)

GEMMA4 = Spec(
    name="gemma4",
    keys=(*_FLAGGED_KEYS, _INPUT_WIDTH, k.FINAL_LOGIT_SOFTCAPPING.defaulting_to(30.0)),
    tensors=p.group(
        p.TIED_ENDS,
        _FACTORS,
        p.when(
            _INPUT_WIDTH > 0,
            p.table("per_layer_token_embd", _INPUT_WIDTH * k.BLOCK_COUNT, VOCABULARY),
            block_inputs(_INPUT_WIDTH),
        ),
    ),
    stacks=p.blocks(
        _block(_HEAD),
        _PROJECTIONS,
        p.optional(_OUTPUT_SCALE),
        _EXPERTS,
        p.when(_INPUT_WIDTH > 0, block_input(_INPUT_WIDTH)),
    ),
    constraints=(
        *_CONSTRAINTS,
        c.scale(k.FINAL_LOGIT_SOFTCAPPING),
        Constraint(
            Topic.VALUES,
            _SLIDES.at(0) | (_SLIDES.summed(k.BLOCK_COUNT) > 0),
            "llama.cpp aborts unless some block has a sliding window",
        ),
        Constraint(
            Topic.VALUES,
            _BORROWERS + 2 <= k.BLOCK_COUNT,
            "at least two blocks must keep keys and values of their own",
        ),
        Constraint(
            Topic.HEADS,
            _SLIDES.equals(_SLIDES.at(_LENDER)),
            "the last two blocks with a cache must be a sliding and then a full-attention one, "
            "since later blocks of each kind read them",
            applies=_BORROWS,
        ),
    ),
    position=replace(
        positions.OWN_SLIDING_BASE, sliding_dims=k.ROPE_DIMENSION_COUNT_SWA, sliding_factors=False
    ),
    cache=caches.Caching(sliding=_SLIDES, borrows=_BORROWS),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.FEED_FORWARD_LENGTH),
    conversion=lambda: cv.conversion(cv.GEMMA4, cv.NO_LEADING_SPACE, cv.ADDS_BOS),
)

# Every block predicts, from the keys and values of the model that it drafts for.
ASSISTANT = GEMMA4.variant(
    "gemma4-assistant",
    keys=_FLAGGED_KEYS,
    tensors=p.group(
        p.EMBEDDING,
        p.norm("output_norm"),
        _FACTORS,
        p.matrix("nextn.pre_projection", 2 * _OUTPUT_WIDTH, k.EMBEDDING_LENGTH),
        p.matrix("nextn.post_projection", k.EMBEDDING_LENGTH, _OUTPUT_WIDTH),
        p.idle(
            p.matrix("masked_embd_centroids", ANY_SIZE, ANY_SIZE),
            p.tensor("masked_embd_ordering", Use.OTHER, ANY_SIZE),
        ),
    ),
    stacks=p.blocks(p.when(LAYER < k.NEXTN_PREDICT_LAYERS, _block(_HEAD), _QUERY, _OUTPUT_SCALE)),
    constraints=(
        *_CONSTRAINTS,
        Constraint(
            Topic.VALUES, k.NEXTN_PREDICT_LAYERS.equals(k.BLOCK_COUNT), "every block must predict"
        ),
        Constraint(
            Topic.VALUES,
            ~_OUTPUT_WIDTH.equals(k.EMBEDDING_LENGTH),
            "embedding_length_out must give the other model's width, which differs from this one's",
        ),
    ),
    cache=caches.Caching(sliding=_SLIDES, predicts=NEVER, borrows=ALWAYS),
    new=True,
)

_PERIODIC_HEAD = _head(caches.periodic())

EMBEDDING2 = GEMMA4.variant(
    "gemma-embedding2",
    keys=(*_KEYS, k.SLIDING_WINDOW_PATTERN.defaulting_to(6), _INPUT_WIDTH),
    tensors=p.group(
        p.EMBEDDING,
        p.norm("output_norm"),
        p.matrix("output", k.EMBEDDING_LENGTH, _OUTPUT_WIDTH),
        block_inputs(_INPUT_WIDTH),
    ),
    stacks=p.blocks(
        _block(_PERIODIC_HEAD),
        p.linear("attn_q", k.EMBEDDING_LENGTH, k.HEAD_COUNT * _PERIODIC_HEAD),
        *(
            p.linear(role, k.EMBEDDING_LENGTH, k.HEAD_COUNT_KV * _PERIODIC_HEAD)
            for role in ("attn_k", "attn_v")
        ),
        p.norm("attn_k_norm", _PERIODIC_HEAD),
        block_input(_INPUT_WIDTH),
        _OUTPUT_SCALE,
    ),
    constraints=(*_CONSTRAINTS, c.KNOWN_POOLING, BOTH_KINDS),
    cache=caches.Caching(cached=False, sliding=caches.periodic()),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV),
    new=True,
)

SPECS = GEMMA4, ASSISTANT, EMBEDDING2
