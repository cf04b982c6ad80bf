"""Keys, tensors and constraints of attention that caches one low-rank vector (MLA)."""

from ggufscope.architectures import caches
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.conversion import (
    Expect,
    Gather,
    Reshape,
    Rewrite,
    Step,
    Transpose,
)
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.formula import ALWAYS, CURRENT, Formula, Has, choose, formula
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Topic

ABSORBED = caches.ABSORBED
KEY_HEAD_SIZE = choose(ABSORBED, k.KEY_LENGTH_MLA, k.KEY_LENGTH)
VALUE_HEAD_SIZE = choose(ABSORBED, k.VALUE_LENGTH_MLA, k.VALUE_LENGTH)
NOPE_LENGTH = KEY_HEAD_SIZE - k.ROPE_DIMENSION_COUNT

KEYS = (k.KV_LORA_RANK.needed(), k.KEY_LENGTH_MLA.needed(), k.VALUE_LENGTH_MLA.needed())
"""For an architecture that has only the absorbed form."""

LOW_RANK_QUERY = p.group(
    p.matrix("attn_q_a", k.EMBEDDING_LENGTH, k.Q_LORA_RANK),
    p.norm("attn_q_a_norm", k.Q_LORA_RANK),
    p.matrix("attn_q_b", k.Q_LORA_RANK, k.HEAD_COUNT * KEY_HEAD_SIZE),
)
PLAIN_QUERY = p.linear("attn_q", k.EMBEDDING_LENGTH, k.HEAD_COUNT * KEY_HEAD_SIZE)
QUERY = p.group(
    p.when(k.Q_LORA_RANK > 0, LOW_RANK_QUERY), p.when(k.Q_LORA_RANK.equals(0), PLAIN_QUERY)
)
COMPRESSION = p.group(
    p.matrix("attn_kv_a_mqa", k.EMBEDDING_LENGTH, k.KV_LORA_RANK + k.ROPE_DIMENSION_COUNT),
    p.norm("attn_kv_a_norm", k.KV_LORA_RANK),
)
SPLIT_EXPANSION = p.group(
    p.matrix("attn_k_b", NOPE_LENGTH, k.KV_LORA_RANK, k.HEAD_COUNT),
    p.matrix("attn_v_b", k.KV_LORA_RANK, VALUE_HEAD_SIZE, k.HEAD_COUNT),
)
JOINT_EXPANSION = p.matrix(
    "attn_kv_b", k.KV_LORA_RANK, k.HEAD_COUNT * (NOPE_LENGTH + VALUE_HEAD_SIZE)
)
OUTPUT = p.linear("attn_output", k.HEAD_COUNT * VALUE_HEAD_SIZE, k.EMBEDDING_LENGTH)
ATTENTION = p.group(
    QUERY,
    COMPRESSION,
    p.when(ABSORBED, SPLIT_EXPANSION),
    p.when(~ABSORBED, JOINT_EXPANSION),
    OUTPUT,
)
ABSORBED_ATTENTION = p.group(LOW_RANK_QUERY, COMPRESSION, SPLIT_EXPANSION, OUTPUT)

ROPE_CONSTRAINTS = (
    Constraint(Topic.ROTARY, NOPE_LENGTH > 0, "RoPE must leave part of each head unrotated"),
    *c.OPTIONAL_ROPE,
)
CACHE_FITS = (
    Constraint(
        Topic.HEADS,
        choose(ABSORBED, k.HEAD_COUNT_KV.equals(1), k.HEAD_COUNT_KV.equals(k.HEAD_COUNT)),
        "there must be one key/value head with the *_mla keys, and one for each head without",
    ),
    Constraint(
        Topic.HEADS,
        ~ABSORBED | k.KEY_LENGTH.equals(k.KV_LORA_RANK + k.ROPE_DIMENSION_COUNT),
        "attention.key_length must be attention.kv_lora_rank plus rope.dimension_count",
    ),
)
ONLY_ABSORBED = Constraint(
    Topic.HEADS,
    ABSORBED,
    "attention.key_length_mla and attention.value_length_mla must be stored, and positive",
)
CONSTRAINTS = (*c.HEADS, *ROPE_CONSTRAINTS, *CACHE_FITS)
CACHE = caches.Caching(latent=ABSORBED)

# In sparse attention, a small indexer picks the tokens to attend to.
INDEXER_HEAD_COUNT = Key("attention.indexer.head_count", required=True)
INDEXER_KEY_LENGTH = Key("attention.indexer.key_length", required=True)
INDEXER_TOP_K = Key("attention.indexer.top_k", required=True)
INDEXER_KEYS = (INDEXER_HEAD_COUNT, INDEXER_KEY_LENGTH, INDEXER_TOP_K)
INDEXER_TYPES = Key("attention.indexer.types", default=1).per_layer(k.MAIN_BLOCK_COUNT)
OPTIONAL_INDEXER_TYPES = INDEXER_TYPES.defaulting_to(-1).only_when(CURRENT)
HAS_INDEXER = INDEXER_TYPES > 0
"""Otherwise the block attends to the tokens that an earlier one picked."""
INDEXER_PROJECTION = p.matrix("indexer.proj", k.EMBEDDING_LENGTH, INDEXER_HEAD_COUNT)
INDEXER_QUERY = p.matrix("indexer.attn_q_b", k.Q_LORA_RANK, INDEXER_HEAD_COUNT * INDEXER_KEY_LENGTH)
INDEXER_KEY = p.group(
    p.matrix("indexer.attn_k", k.EMBEDDING_LENGTH, INDEXER_KEY_LENGTH),
    p.norm("indexer.k_norm", INDEXER_KEY_LENGTH),
    p.bias("indexer.k_norm", INDEXER_KEY_LENGTH),
)
INDEXER = p.group(INDEXER_QUERY, INDEXER_KEY, INDEXER_PROJECTION)
INDEXER_FITS = (
    c.positive(INDEXER_HEAD_COUNT),
    c.positive(INDEXER_KEY_LENGTH),
    c.positive(INDEXER_TOP_K, advisory=True),
    Constraint(
        Topic.ROTARY,
        k.ROPE_DIMENSION_COUNT <= INDEXER_KEY_LENGTH,
        "RoPE cannot be wider than an indexer's head",
    ),
)
HADAMARD_FITS = Constraint(
    Topic.HEADS,
    ~CURRENT | ((INDEXER_KEY_LENGTH >= 64) & INDEXER_KEY_LENGTH.divides(formula(2**31))),
    "for its Hadamard transform, an indexer's head size must be a power of two, from 64 up",
)


def first_has_indexer(indexes: Formula = HAS_INDEXER) -> Constraint:
    return Constraint(Topic.VALUES, indexes.at(0), "the first block needs an indexer of its own")


def has_indexer(unless_stated: Formula) -> Formula:
    """Whether a block has an indexer of its own, if the default differs by block."""
    return choose(OPTIONAL_INDEXER_TYPES < 0, unless_stated, OPTIONAL_INDEXER_TYPES > 0)


def indexer_cache(blocks: Formula = ALWAYS) -> caches.Store:
    """The cache of these blocks' indexers."""
    return caches.Store("indexer", INDEXER_KEY_LENGTH, blocks)


def sparse_cache(has_indexer: Formula = ALWAYS) -> caches.Caching:
    return caches.Caching(latent=ABSORBED, stores=(indexer_cache(has_indexer),))


KV_LORA_RANK, QK_ROPE_HEAD_DIM = o.number("kv_lora_rank"), o.number("qk_rope_head_dim")
QK_NOPE_HEAD_DIM, V_HEAD_DIM = o.number("qk_nope_head_dim"), o.number("v_head_dim")
INNER_NORMS = (
    cv.epsilon_of("the norms inside attention", 1e-6),
    cv.unused("head_dim qk_head_dim num_key_value_heads"),
)
UNABSORBED_CONVERSION = (
    INNER_NORMS,
    Expect(k.Q_LORA_RANK, o.number("q_lora_rank")),
    Expect(k.KV_LORA_RANK, KV_LORA_RANK),
    Expect(k.KEY_LENGTH, QK_NOPE_HEAD_DIM + QK_ROPE_HEAD_DIM),
    Expect(k.VALUE_LENGTH, V_HEAD_DIM),
    Expect(k.ROPE_DIMENSION_COUNT, QK_ROPE_HEAD_DIM),
)
# Older files keep kv_b whole, and have the sizes above.
_HAS_SPLIT_KV_B = ~Has("blk.0.attn_kv_b.weight")


def _kv_b_rows(text: str, which: int) -> tuple[Step, ...]:
    return Gather(text, (QK_NOPE_HEAD_DIM, V_HEAD_DIM), cv.QUERY_HEADS, (which,)), Reshape(
        cv.QUERY_HEADS
    )


SPLIT_KV_B = Rewrite(
    r"kv_b_proj",
    (("k_b_proj", (*_kv_b_rows("K rows", 0), Transpose())), ("v_b_proj", _kv_b_rows("V rows", 1))),
    _HAS_SPLIT_KV_B,
)
CONVERSION = (
    cv.UNUSED_NEXTN_BLOCKS,
    UNABSORBED_CONVERSION,
    SPLIT_KV_B,
    Expect(k.HEAD_COUNT_KV, choose(_HAS_SPLIT_KV_B, 1, o.NUM_KEY_VALUE_HEADS)),
    Expect(
        k.KEY_LENGTH, choose(_HAS_SPLIT_KV_B, KV_LORA_RANK, QK_NOPE_HEAD_DIM) + QK_ROPE_HEAD_DIM
    ),
    Expect(k.VALUE_LENGTH, choose(_HAS_SPLIT_KV_B, KV_LORA_RANK, V_HEAD_DIM)),
    Expect(k.KEY_LENGTH_MLA, o.only_if(_HAS_SPLIT_KV_B, QK_NOPE_HEAD_DIM + QK_ROPE_HEAD_DIM)),
    Expect(k.VALUE_LENGTH_MLA, o.only_if(_HAS_SPLIT_KV_B, V_HEAD_DIM)),
    rope.SCALED_SOFTMAX,
)
INDEXER_CONVERSION = (
    cv.stored_count("attention.indexer.head_count", o.number("index_n_heads")),
    cv.stored_count("attention.indexer.key_length", o.number("index_head_dim")),
    cv.stored_count("attention.indexer.top_k", o.number("index_topk")),
)
