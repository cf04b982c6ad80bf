"""Gemma 4, its draft model, and the embedding model that is built on it.

Sliding and full-attention blocks have heads of different sizes.
"""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.conversion import Expect, Fixed, Rename
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.families import gemma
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

_GLOBAL_HEAD = o.number("global_head_dim")
_IS_SLIDING_LAYER = o.LAYER_TYPE.equals("sliding_attention")
_DOUBLED = o.first(
    o.switch("use_double_wide_mlp") & (LAYER >= o.NUM_HIDDEN_LAYERS - gemma.SHARED_KV), False
)
_EMBEDDING_LENGTH_PER_LAYER_INPUT = Key("embedding_length_per_layer_input", required=True)
_SHARED_KV_LAYERS = Key("attention.shared_kv_layers", default=0)
_KEYS = (
    *k.RMS_KEYS,
    k.SLIDING_WINDOW.needed(),
    k.ROPE_FREQ_BASE_SWA.defaulting_to(10000.0),
)
_FLAGGED_KEYS = (
    *_KEYS,
    k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
    k.KEY_LENGTH_SWA.needed(),
    k.VALUE_LENGTH_SWA.needed(),
    _SHARED_KV_LAYERS,
)
_SHARES_KV = LAYER >= k.BLOCK_COUNT - _SHARED_KV_LAYERS


def _block(head: Formula) -> p.Tensors:
    """A block's tensors, except for the Q, K and V matrices."""
    return p.group(
        p.NORMS,
        gemma.POST_NORMS,
        p.norm("attn_q_norm", head),
        p.linear("attn_output", k.HEAD_COUNT * head, k.EMBEDDING_LENGTH),
        p.GATED_FFN,
    )


def _head(slides: Formula) -> Formula:
    return choose(slides, k.KEY_LENGTH_SWA, k.KEY_LENGTH)


_HEAD = _head(k.IS_SWA)
_QUERY = p.linear("attn_q", k.EMBEDDING_LENGTH, k.HEAD_COUNT * _HEAD)
_FUSED = CURRENT & Has("attn_qkv.weight")
# Without attn_v the keys serve as values, which the larger models do in full-attention blocks.
_VALUES = p.computed_when(
    ~_SHARES_KV, p.optional(p.linear("attn_v", k.EMBEDDING_LENGTH, k.HEAD_COUNT_KV * _HEAD))
)
_PROJECTIONS = p.group(
    p.when(
        _FUSED,
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, (k.HEAD_COUNT + 2 * k.HEAD_COUNT_KV) * _HEAD),
    ),
    p.when(
        ~_FUSED,
        _QUERY,
        p.needed_when(~_SHARES_KV, p.linear("attn_k", k.EMBEDDING_LENGTH, k.HEAD_COUNT_KV * _HEAD)),
        p.when(k.IS_SWA, _VALUES),
        p.when(~k.IS_SWA, _VALUES),
    ),
    p.needed_when(~_SHARES_KV, p.norm("attn_k_norm", _HEAD)),
)
_EXPERTS = p.when(
    Has("ffn_gate_inp.weight"),
    experts.fusable(k.EXPERT_FEED_FORWARD_LENGTH),
    p.values("ffn_gate_inp.scale", k.EMBEDDING_LENGTH),
    *map(p.norm, ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")),
)
_OUTPUT_SCALE = p.values("layer_output_scale.weight", 1)
_FACTORS = p.when(
    (~k.IS_SWA).summed(k.BLOCK_COUNT) > 0, p.values("rope_freqs.weight", k.KEY_LENGTH // 2)
)
_GRAPH = (
    *c.HEADS,
    c.EQUAL_HEAD_SIZES,
    *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
    *c.OPTIONAL_ROPE,
    c.SWA_ROPE,
    Constraint(
        Topic.HEADS,
        k.KEY_LENGTH_SWA.equals(k.VALUE_LENGTH_SWA),
        "the key and value heads of sliding blocks must have one size",
    ),
)
_CONSTRAINTS = (*c.COMMON_CONSTRAINTS, *_GRAPH)
_KV_SOURCE_LAYER = k.BLOCK_COUNT - _SHARED_KV_LAYERS - choose(k.IS_SWA, 2, 1)

GEMMA4 = Spec(
    name="gemma4",
    keys=(
        *_FLAGGED_KEYS,
        _EMBEDDING_LENGTH_PER_LAYER_INPUT,
        k.FINAL_LOGIT_SOFTCAPPING.defaulting_to(30.0),
    ),
    tensors=p.group(
        p.TIED_EMBEDDINGS,
        _FACTORS,
        p.when(
            _EMBEDDING_LENGTH_PER_LAYER_INPUT > 0,
            p.table(
                "per_layer_token_embd",
                _EMBEDDING_LENGTH_PER_LAYER_INPUT * k.BLOCK_COUNT,
                VOCABULARY,
            ),
            gemma.per_layer_inputs(_EMBEDDING_LENGTH_PER_LAYER_INPUT),
        ),
    ),
    stacks=p.blocks(
        _block(_HEAD),
        _PROJECTIONS,
        p.optional(_OUTPUT_SCALE),
        _EXPERTS,
        p.when(
            _EMBEDDING_LENGTH_PER_LAYER_INPUT > 0,
            gemma.per_layer_input(_EMBEDDING_LENGTH_PER_LAYER_INPUT),
        ),
    ),
    constraints=(
        *_CONSTRAINTS,
        c.scale(k.FINAL_LOGIT_SOFTCAPPING),
        Constraint(
            Topic.VALUES,
            k.IS_SWA.at(0) | (k.IS_SWA.summed(k.BLOCK_COUNT) > 0),
            "llama.cpp aborts unless some block has a sliding window",
        ),
        Constraint(
            Topic.VALUES,
            _SHARED_KV_LAYERS + 2 <= k.BLOCK_COUNT,
            "at least two blocks must keep keys and values of their own",
        ),
        Constraint(
            Topic.HEADS,
            k.IS_SWA.equals(k.IS_SWA.at(_KV_SOURCE_LAYER)),
            "the last two blocks with a cache must be a sliding and then a full-attention one, "
            "since later blocks of each kind read them",
            applies=_SHARES_KV,
        ),
    ),
    position=replace(
        positions.OWN_SLIDING_BASE, sliding_dims=k.ROPE_DIMENSION_COUNT_SWA, sliding_factors=False
    ),
    cache=caches.Caching(sliding=k.IS_SWA, borrows=_SHARES_KV),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.FEED_FORWARD_LENGTH),
    conversion=cv.conversion(
        gemma.GEMMA3_CONVERSION,
        Rename(rf"{cv.BLOCK}router\.scale$", r"blk.\1.ffn_gate_inp.scale"),
        Rename(rf"{cv.BLOCK}.*per_expert_scale$", r"blk.\1.ffn_down_exps.scale"),
        gemma.PER_LAYER_INPUT_CONVERSION,
        rope.proportional(_GLOBAL_HEAD),
        *(
            Expect(key, _GLOBAL_HEAD)
            for key in (k.KEY_LENGTH, k.VALUE_LENGTH, k.ROPE_DIMENSION_COUNT)
        ),
        *(
            Expect(key, gemma.GEMMA_HEAD)
            for key in (k.KEY_LENGTH_SWA, k.VALUE_LENGTH_SWA, k.ROPE_DIMENSION_COUNT_SWA)
        ),
        Expect(k.FEED_FORWARD_LENGTH, o.INTERMEDIATE_SIZE * (1 + _DOUBLED)),
        Expect(
            k.HEAD_COUNT_KV,
            choose(
                _IS_SLIDING_LAYER,
                o.NUM_KEY_VALUE_HEADS,
                o.first(o.number("num_global_key_value_heads"), o.NUM_KEY_VALUE_HEADS),
            ),
        ),
        cv.NO_LEADING_SPACE,
        cv.ADDS_BOS,
        Fixed(o.word("use_bidirectional_attention"), "vision"),
        cv.unused("use_bidirectional_attention attention_k_eq_v enable_moe_block"),
    ),
)

# Every block predicts, from the keys and values of the model that it drafts for.
GEMMA4_ASSISTANT = GEMMA4.variant(
    "gemma4-assistant",
    keys=_FLAGGED_KEYS,
    tensors=p.group(
        p.EMBEDDING,
        p.norm("output_norm"),
        _FACTORS,
        p.matrix("nextn.pre_projection", 2 * k.OUTPUT_WIDTH, k.EMBEDDING_LENGTH),
        p.matrix("nextn.post_projection", k.EMBEDDING_LENGTH, k.OUTPUT_WIDTH),
        p.unused(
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
            ~k.OUTPUT_WIDTH.equals(k.EMBEDDING_LENGTH),
            "embedding_length_out must give the other model's width, which differs from this one's",
        ),
    ),
    cache=caches.Caching(sliding=k.IS_SWA, predicts=NEVER, borrows=ALWAYS),
    new=True,
)

_PERIODIC_HEAD = _head(caches.periodic())

GEMMA_EMBEDDING2 = GEMMA4.variant(
    "gemma-embedding2",
    keys=(*_KEYS, k.SLIDING_WINDOW_PATTERN.defaulting_to(6), _EMBEDDING_LENGTH_PER_LAYER_INPUT),
    tensors=p.group(
        p.EMBEDDING,
        p.norm("output_norm"),
        p.matrix("output", k.EMBEDDING_LENGTH, k.OUTPUT_WIDTH),
        gemma.per_layer_inputs(_EMBEDDING_LENGTH_PER_LAYER_INPUT),
    ),
    stacks=p.blocks(
        _block(_PERIODIC_HEAD),
        p.linear("attn_q", k.EMBEDDING_LENGTH, k.HEAD_COUNT * _PERIODIC_HEAD),
        *(
            p.linear(role, k.EMBEDDING_LENGTH, k.HEAD_COUNT_KV * _PERIODIC_HEAD)
            for role in ("attn_k", "attn_v")
        ),
        p.norm("attn_k_norm", _PERIODIC_HEAD),
        gemma.per_layer_input(_EMBEDDING_LENGTH_PER_LAYER_INPUT),
        _OUTPUT_SCALE,
    ),
    constraints=(*_CONSTRAINTS, c.KNOWN_POOLING, gemma.BOTH_KINDS),
    cache=caches.Caching(cached=False, sliding=caches.periodic()),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV),
    new=True,
)

SPECS = GEMMA4, GEMMA4_ASSISTANT, GEMMA_EMBEDDING2
