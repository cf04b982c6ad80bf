"""The dots models."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts, mla
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.formula import choose
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (*k.RMS_KEYS, *experts.KEYS)

DOTS1 = Spec(
    name="dots1",
    keys=_KEYS,
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.projections(p.QUERY_WIDTH, p.QUERY_WIDTH, p.QUERY_WIDTH),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.HEAD_NORMS,
        experts.after_dense(experts.ROUTED, p.optional(experts.SELECTION_BIAS), experts.SHARED),
    ),
    constraints=(
        *experts.CONSTRAINTS,
        experts.GATING_REQUIRED,
        *c.HEADS,
        c.EQUAL_HEAD_SIZES,
        c.NO_GQA,
        *c.FULL_ROPE,
    ),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(cv.routing(0)),
)

# The sliding blocks of dots.3 have MLA of other sizes, and the rest have an indexer.
_INDEXER_TYPES = Key(mla.INDEXER_TYPES.name, default=0, required=True, form=Form.LIST)
_INDEXES = ~k.IS_NEXTN_LAYER & (_INDEXER_TYPES > 0)
_RANK, _HEAD_KEY, _HEAD_VALUE = (
    choose(k.IS_SWA | k.IS_NEXTN_LAYER, Key(f"{key.name}_swa", required=True), key)
    for key in (k.KV_LORA_RANK, k.KEY_LENGTH_MLA, k.VALUE_LENGTH_MLA)
)
_ATTENTION = p.group(
    p.matrix("attn_q_a", k.EMBEDDING_LENGTH, k.Q_LORA_RANK),
    p.norm("attn_q_a_norm", k.Q_LORA_RANK),
    p.matrix("attn_q_b", k.Q_LORA_RANK, k.HEAD_COUNT * _HEAD_KEY),
    p.matrix("attn_kv_a_mqa", k.EMBEDDING_LENGTH, _RANK + k.ROPE_DIMENSION_COUNT),
    p.norm("attn_kv_a_norm", _RANK),
    p.norm("attn_k_norm", k.ROPE_DIMENSION_COUNT),
    p.matrix("attn_k_b", _HEAD_KEY - k.ROPE_DIMENSION_COUNT, _RANK, k.HEAD_COUNT),
    p.matrix("attn_v_b", _RANK, _HEAD_VALUE, k.HEAD_COUNT),
    p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT),
    p.linear("attn_output", k.HEAD_COUNT * _HEAD_VALUE, k.EMBEDDING_LENGTH),
)

DOTS3NOTE = Spec(
    name="dots3note",
    keys=(
        *_KEYS,
        *mla.KEYS,
        *mla.INDEXER_KEYS,
        _INDEXER_TYPES,
        k.Q_LORA_RANK.needed(),
        k.LEADING_DENSE_BLOCK_COUNT.needed(),
        experts.EXPERT_GATING_FUNC.needed(),
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
        k.ROPE_FREQ_BASE_SWA.needed(),
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.skipped_when(
            k.IS_NEXTN_LAYER,
            p.optional_when(
                k.IS_NEXTN_LAYER,
                p.NORMS,
                _ATTENTION,
                p.when(_INDEXES, p.computed_when(~k.IS_SWA, mla.INDEXER)),
                p.when(k.IS_NEXTN_LAYER | experts.DENSE, p.GATED_FFN),
                p.when(
                    ~k.IS_NEXTN_LAYER & ~experts.DENSE,
                    experts.ROUTED,
                    experts.SELECTION_BIAS,
                    experts.SHARED,
                ),
                tuple(t for t in p.NEXTN_HEAD if t.name != "nextn.shared_head_head.weight"),
            ),
        )
    ),
    by_block=(k.HEAD_COUNT,),
    constraints=(
        *experts.CONSTRAINTS,
        experts.GATING_REQUIRED,
        mla.ONLY_ABSORBED,
        *mla.CONSTRAINTS,
        *mla.INDEXER_FITS,
        mla.HADAMARD_FITS,
        *c.only_if(
            ~k.IS_NEXTN_LAYER,
            Constraint(
                Topic.VALUES, k.IS_SWA | _INDEXES, "a block that does not slide needs an indexer"
            ),
            Constraint(
                Topic.HEADS,
                ~k.IS_SWA | k.KEY_LENGTH_SWA.equals(_RANK + k.ROPE_DIMENSION_COUNT),
                "attention.key_length_swa must be attention.kv_lora_rank_swa plus "
                "rope.dimension_count",
            ),
        ),
    ),
    position=replace(positions.NORMAL, rotates_last=True, sliding_scaling=positions.Scaling.STORED),
    cache=replace(mla.sparse_cache(_INDEXES & ~k.IS_SWA), sliding=k.IS_SWA),
    new=True,
)

SPECS = DOTS1, DOTS3NOTE
