"""Keys, tensors and constraints of attention that caches one low-rank vector (MLA)."""

from ggufscope.architectures import caches
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import ALWAYS, CURRENT, Formula, choose, formula
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Topic

ABSORBED = caches.ABSORBED
HEAD_KEY = choose(ABSORBED, k.KEY_LENGTH_MLA, k.KEY_LENGTH)
HEAD_VALUE = choose(ABSORBED, k.VALUE_LENGTH_MLA, k.VALUE_LENGTH)
UNROTATED = HEAD_KEY - k.ROPE_DIMENSION_COUNT

KEYS = (k.KV_LORA_RANK.needed(), k.KEY_LENGTH_MLA.needed(), k.VALUE_LENGTH_MLA.needed())
"""For an architecture that has only the absorbed form."""

LOW_RANK_QUERY = p.group(
    p.matrix("attn_q_a", k.EMBEDDING_LENGTH, k.Q_LORA_RANK),
    p.norm("attn_q_a_norm", k.Q_LORA_RANK),
    p.matrix("attn_q_b", k.Q_LORA_RANK, k.HEAD_COUNT * HEAD_KEY),
)
PLAIN_QUERY = p.linear("attn_q", k.EMBEDDING_LENGTH, k.HEAD_COUNT * HEAD_KEY)
QUERY = p.group(
    p.when(k.Q_LORA_RANK > 0, LOW_RANK_QUERY), p.when(k.Q_LORA_RANK.equals(0), PLAIN_QUERY)
)
COMPRESSION = p.group(
    p.matrix("attn_kv_a_mqa", k.EMBEDDING_LENGTH, k.KV_LORA_RANK + k.ROPE_DIMENSION_COUNT),
    p.norm("attn_kv_a_norm", k.KV_LORA_RANK),
)
SPLIT_EXPANSION = p.group(
    p.matrix("attn_k_b", UNROTATED, k.KV_LORA_RANK, k.HEAD_COUNT),
    p.matrix("attn_v_b", k.KV_LORA_RANK, HEAD_VALUE, k.HEAD_COUNT),
)
JOINT_EXPANSION = p.matrix("attn_kv_b", k.KV_LORA_RANK, k.HEAD_COUNT * (UNROTATED + HEAD_VALUE))
OUTPUT = p.linear("attn_output", k.HEAD_COUNT * HEAD_VALUE, k.EMBEDDING_LENGTH)
ATTENTION = p.group(
    QUERY,
    COMPRESSION,
    p.when(ABSORBED, SPLIT_EXPANSION),
    p.when(~ABSORBED, JOINT_EXPANSION),
    OUTPUT,
)
ABSORBED_ATTENTION = p.group(LOW_RANK_QUERY, COMPRESSION, SPLIT_EXPANSION, OUTPUT)

ROTATION = (
    Constraint(Topic.ROTARY, UNROTATED > 0, "RoPE must leave part of each head unrotated"),
    *c.OPTIONAL_ROTATION,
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
CONSTRAINTS = (*c.HEADS, *ROTATION, *CACHE_FITS)
CACHE = caches.Caching(latent=ABSORBED)

# In sparse attention, a small indexer picks the tokens to attend to.
INDEXER_HEADS = Key("attention.indexer.head_count", required=True)
INDEXER_LENGTH = Key("attention.indexer.key_length", required=True)
INDEXER_TOP = Key("attention.indexer.top_k", required=True)
INDEXER_KEYS = (INDEXER_HEADS, INDEXER_LENGTH, INDEXER_TOP)
INDEXER_TYPES = Key("attention.indexer.types", default=1).per_layer(
    k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS
)
OPTIONAL_TYPES = INDEXER_TYPES.defaulting_to(-1).only_when(CURRENT)
OWN_INDEXER = INDEXER_TYPES > 0
"""Otherwise the block attends to the tokens that an earlier one picked."""
INDEXER_PROJECTION = p.matrix("indexer.proj", k.EMBEDDING_LENGTH, INDEXER_HEADS)
INDEXER_QUERY = p.matrix("indexer.attn_q_b", k.Q_LORA_RANK, INDEXER_HEADS * INDEXER_LENGTH)
INDEXER_KEY = p.group(
    p.matrix("indexer.attn_k", k.EMBEDDING_LENGTH, INDEXER_LENGTH),
    p.norm("indexer.k_norm", INDEXER_LENGTH),
    p.bias("indexer.k_norm", INDEXER_LENGTH),
)
INDEXER = p.group(INDEXER_QUERY, INDEXER_KEY, INDEXER_PROJECTION)
INDEXER_FITS = (
    c.positive(INDEXER_HEADS),
    c.positive(INDEXER_LENGTH),
    c.positive(INDEXER_TOP, advisory=True),
    Constraint(
        Topic.ROTARY,
        k.ROPE_DIMENSION_COUNT <= INDEXER_LENGTH,
        "RoPE cannot be wider than an indexer's head",
    ),
)
HADAMARD_FITS = Constraint(
    Topic.HEADS,
    ~CURRENT | ((INDEXER_LENGTH >= 64) & INDEXER_LENGTH.divides(formula(2**31))),
    "for its Hadamard transform, an indexer's head size must be a power of two, from 64 up",
)


def first_indexes(indexes: Formula = OWN_INDEXER) -> Constraint:
    return Constraint(Topic.VALUES, indexes.at(0), "the first block needs an indexer of its own")


def indexing(unless_stated: Formula) -> Formula:
    """Whether a block has an indexer of its own, if the default differs by block."""
    return choose(OPTIONAL_TYPES < 0, unless_stated, OPTIONAL_TYPES > 0)


def indexer_keys(blocks: Formula = ALWAYS) -> caches.Store:
    """The cache of these blocks' indexers."""
    return caches.Store("indexer", INDEXER_LENGTH, blocks)


def sparse_cache(indexing: Formula = ALWAYS) -> caches.Caching:
    return caches.Caching(latent=ABSORBED, stores=(indexer_keys(indexing),))
