"""MiniMax."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts, kda, mla
from ggufscope.architectures.conversion import Expect, Fixed
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.formula import LAYER, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_CONSTRAINTS = (*c.DECODER, *c.PARTIAL_ROPE)
_RECURRENT_LAYERS = k.RECURRENT_LAYERS.defaulting_to(-1)
_FULL_ATTENTION_INTERVAL = k.FULL_ATTENTION_INTERVAL.defaulting_to(8).only_when(
    _RECURRENT_LAYERS < 0
)
_LIGHTNING = choose(
    _RECURRENT_LAYERS < 0, ~_FULL_ATTENTION_INTERVAL.divides(LAYER + 1), _RECURRENT_LAYERS > 0
)

MINIMAX_01 = Spec(
    name="minimax-01",
    keys=(*k.RMS_KEYS, k.RESIDUAL_SCALE.needed(), _FULL_ATTENTION_INTERVAL),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.when(~_LIGHTNING, p.projections(p.QUERY_WIDTH)),
        p.when(
            _LIGHTNING,
            p.linear("attn_qkv", k.EMBEDDING_LENGTH, 3 * p.QUERY_WIDTH),
            p.linear("attn_gate", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
            p.norm("attn_norm_2", p.QUERY_WIDTH),
        ),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.experts_with_optional_gate(k.FEED_FORWARD_LENGTH),
    ),
    constraints=(
        c.HAS_EXPERTS,
        *_CONSTRAINTS,
        c.scale(k.RESIDUAL_SCALE),
        c.positive(_FULL_ATTENTION_INTERVAL),
        kda.both_kinds(_LIGHTNING),
    ),
    position=positions.NEOX,
    cache=caches.hybrid(_LIGHTNING, p.QUERY_WIDTH * k.KEY_LENGTH),
    new=True,
)

MINIMAX_M2 = Spec(
    name="minimax-m2",
    keys=(*k.RMS_KEYS, k.EXPERT_FEED_FORWARD_LENGTH.needed(), experts.EXPERT_GATING_FUNC),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.newly_fusable(p.ATTENTION),
        p.norm("attn_q_norm", p.QUERY_WIDTH),
        p.norm("attn_k_norm", p.KEY_WIDTH),
        p.experts(k.FEED_FORWARD_LENGTH),
        experts.SELECTION_BIAS,
    ),
    constraints=(c.HAS_EXPERTS, *_CONSTRAINTS, experts.KNOWN_GATING, experts.GATING_REQUIRED),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(
        cv.NUMBERED_EXPERTS,
        cv.FULL_WIDTH_EXPERTS,
        Expect(
            k.ROPE_DIMENSION_COUNT,
            o.first(
                o.computed(int, o.HEAD_SIZE * o.PARTIAL_ROTARY_FACTOR),
                o.number("rotary_dim"),
                o.HEAD_SIZE,
            ),
        ),
        cv.gating(cv.SIGMOID),
        cv.normalizes_experts(True),
        cv.fixed(qk_norm_type="per_layer", use_routing_bias=True, shared_moe_mode="sigmoid"),
        Fixed(o.number("attn_type_list"), 1),
        cv.unused("layernorm_.*_beta rotary_dim"),
    ),
)

_INDEXER_BLOCK_SIZE = Key("attention.indexer.block_size", required=True)
_INDEXES = mla.has_indexer(~experts.DENSE)
_INDEXER = p.group(
    p.matrix("indexer.q_proj", k.EMBEDDING_LENGTH, mla.INDEXER_HEAD_COUNT * mla.INDEXER_KEY_LENGTH),
    p.matrix("indexer.k_proj", k.EMBEDDING_LENGTH, mla.INDEXER_KEY_LENGTH),
    p.norm("indexer.q_norm", mla.INDEXER_KEY_LENGTH),
    p.norm("indexer.k_norm", mla.INDEXER_KEY_LENGTH),
)
# llama.cpp allocates values for the indexer too.
_INDEXER_CACHE = caches.Store("indexer", mla.INDEXER_KEY_LENGTH, _INDEXES, k.VALUE_LENGTH)

MINIMAX_M3 = Spec(
    name="minimax-m3",
    keys=(
        *k.RMS_KEYS,
        *experts.KEYS,
        *mla.INDEXER_KEYS,
        experts.EXPERT_GATING_FUNC.needed(),
        Key("attention.indexer.local_blocks", required=True),
    ),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.HEAD_NORMS,
        experts.after_dense(experts.ROUTED, experts.SELECTION_BIAS, experts.SHARED),
        p.when(_INDEXES, _INDEXER),
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *_CONSTRAINTS,
        *experts.ROUTING,
        experts.GATING_REQUIRED,
        *mla.INDEXER_FITS,
        c.positive(_INDEXER_BLOCK_SIZE),
        Constraint(
            Topic.HEADS,
            mla.INDEXER_HEAD_COUNT.equals(k.HEAD_COUNT_KV),
            "the indexer must have one head for each key/value head",
        ),
    ),
    position=positions.NEOX,
    cache=caches.Caching(stores=(_INDEXER_CACHE,)),
    new=True,
)

SPECS = MINIMAX_01, MINIMAX_M2, MINIMAX_M3
