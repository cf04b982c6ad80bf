"""DeepSeek V4. Every block slides, and most also attend to a compressed form of all the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gguf import GGUFValueType

from ggufscope.architectures import constraints as c
from ggufscope.architectures import experts, latent, positions, streams
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.caches import Caching, Store
from ggufscope.architectures.formula import (
    ALWAYS,
    ANY_SIZE,
    LAYER,
    VOCABULARY,
    Dim,
    Formula,
    Has,
    Scope,
    Variable,
    choose,
)
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Topic, Use


def _list(name: str, kind: GGUFValueType = GGUFValueType.UINT32) -> Key:
    return Key(name, kind, default=0, required=True, form=Form.LIST)


_HEAD = k.KEY_LENGTH
_INDEX = latent.INDEXER_LENGTH
_RATIO = _list("attention.compress_ratios")
GROUPS = Key("attention.output_group_count", required=True)
OUTPUT_RANK = Key("attention.output_lora_rank", required=True)
_HASH_BLOCKS = Key("hash_layer_count", required=True)
_COMPRESSED_BASE = k.real("attention.compress_rope_freq_base").needed()

KEYS = (
    *k.COMMON_KEYS,
    k.RMS_EPSILON,
    k.QUERY_RANK.needed(),
    k.WINDOW.needed(),
    k.EXPERT_WIDTH.needed(),
    k.SHARED_EXPERTS.needed(),
    *(key.needed() for key in experts.ROUTING_KEYS),
    *experts.CLAMPS,
    experts.CLAMP.needed(),
    *latent.INDEXER_KEYS,
    *streams.KEYS,
    _HASH_BLOCKS,
    _COMPRESSED_BASE,
)
BLOCK = p.group(
    p.NORMS,
    streams.MIXERS,
    p.norm("attn_sinks", k.HEADS),
    p.matrix("attn_q_a", k.WIDTH, k.QUERY_RANK),
    p.norm("attn_q_a_norm", k.QUERY_RANK),
    p.matrix("attn_q_b", k.QUERY_RANK, p.QUERY_WIDTH),
    p.matrix("attn_kv", k.WIDTH, _HEAD),
    p.norm("attn_kv_a_norm", _HEAD),
    p.reshaped(p.matrix("attn_output_a", p.QUERY_WIDTH // GROUPS, OUTPUT_RANK * GROUPS)),
    p.matrix("attn_output_b", OUTPUT_RANK * GROUPS, k.WIDTH),
    experts.ROUTED,
    experts.SHARED,
    p.idle(p.bias("exp_probs_b_vl", k.EXPERTS)),
)
CONSTRAINTS = (
    c.HAS_EXPERTS,
    *c.COMMON_CONSTRAINTS,
    *c.HEADS,
    *c.epsilon(k.RMS_EPSILON),
    *c.OPTIONAL_ROTATION,
    c.SAME_SLIDING_HEADS[0],
    *streams.CONSTRAINTS,
    c.scale(experts.WEIGHTS_SCALE),
    c.PREDICTION_FITS,
    c.positive(k.WINDOW, advisory=True),
    Constraint(Topic.HEADS, k.KV_HEADS.equals(1), "there must be one key/value head"),
    Constraint(
        Topic.HEADS,
        (GROUPS > 0) & GROUPS.divides(k.HEADS),
        "the heads must divide evenly into output groups",
    ),
    Constraint(Topic.EXPERTS, experts.GATING.equals(4), "the gating function must be 4"),
    Constraint(
        Topic.VALUES,
        _RATIO.length >= k.BLOCKS,
        "attention.compress_ratios must have an entry for each block",
    ),
)
POSITION = replace(
    positions.NORMAL,
    rotates_last=True,
    unit_magnitude=True,
    base=_COMPRESSED_BASE,
    apart=_RATIO.equals(0),
    sliding_scaling=positions.Scaling.BARE,
    sliding_base=k.ROPE_BASE,
)
_CACHE = Caching(sliding=ALWAYS, latent=ALWAYS, value_length=_HEAD)

# At a ratio of 4 the runs of tokens overlap, and an indexer picks among them.
_FINE = _RATIO.equals(4)
_OVERLAP = choose(_FINE, 2, 1)
# llama.cpp takes prediction blocks that lack this tensor for ordinary ones.
_PROJECTS = Has("nextn.eh_proj.weight")
_PREDICTION_BLOCKS = k.PREDICTION_BLOCKS.only_when(_PROJECTS.at(k.BLOCKS - 1))
_HASHED = "ffn_gate_tid2eid.weight"


def _compressor(role: str, size: Formula) -> p.Tensors:
    return p.group(
        p.matrix(f"{role}_kv", k.WIDTH, _OVERLAP * size),
        p.matrix(f"{role}_gate", k.WIDTH, _OVERLAP * size),
        p.table(f"{role}_ape", _OVERLAP * size, _RATIO),
        p.norm(f"{role}_norm", size),
    )


_WHOLE_TRANSFORMS = Constraint(
    Topic.HEADS, (_INDEX % 64).equals(0), "an indexer's head size must be a multiple of 64"
)

DEEPSEEK4 = Spec(
    name="deepseek4",
    keys=(*KEYS, _PREDICTION_BLOCKS),
    tensors=p.group(p.UNTIED_ENDS, streams.HEAD),
    stacks=p.blocks(
        p.with_prediction(
            BLOCK,
            p.when(_RATIO > 0, _compressor("attn_compressor", _HEAD)),
            p.when(
                _FINE,
                _compressor("indexer_compressor", _INDEX),
                latent.INDEXER_QUERY,
                latent.INDEXER_PROJECTION,
            ),
            # The first blocks choose experts by the token alone.
            p.when(
                LAYER < _HASH_BLOCKS,
                p.tensor(_HASHED, Use.OTHER, k.EXPERTS_USED, VOCABULARY),
            ),
            p.when(LAYER >= _HASH_BLOCKS, experts.SELECTION_BIAS),
            p.PREDICTION_HEAD,
        )
    ),
    constraints=(
        *CONSTRAINTS,
        c.EQUAL_HEAD_SIZES,
        c.SAME_SLIDING_HEADS[1],
        Constraint(
            Topic.VALUES,
            k.PREDICTION_BLOCKS.equals(0) | _PROJECTS.at(k.BLOCKS - k.PREDICTION_BLOCKS),
            "nextn.eh_proj.weight must be in each prediction block",
        ),
        Constraint(
            Topic.VALUES,
            (~Has(_HASHED) | Has(_HASHED, "I32")).at(LAYER),
            f"{_HASHED} must be stored as I32",
        ),
        *c.only_if(_FINE, *latent.INDEXER_FITS, _WHOLE_TRANSFORMS),
        Constraint(
            Topic.VALUES,
            _RATIO.equals(0) | _FINE | _RATIO.equals(128),
            "llama.cpp knows the compression ratios 0, 4 and 128",
        ),
    ),
    position=POSITION,
    cache=replace(
        _CACHE,
        prediction_cached=True,
        stores=(
            Store("compressed", _HEAD, _RATIO > 0, tokens=_RATIO),
            Store("indexer", _INDEX, _FINE, tokens=_RATIO),
            # The values and scores of the runs that are under way.
            Store(
                "recurrent",
                2 * _RATIO * choose(_FINE, 4 * (_HEAD + _INDEX), _HEAD),
                _RATIO > 0,
            ),
        ),
    ),
    new=True,
)


@dataclass(frozen=True)
class _Latest(Formula):
    """Of the block numbers in a list, the last up to the block at hand; -1 if there is none."""

    blocks: Key

    def evaluate(self, scope: Scope) -> Any:
        if (count := self.blocks.length.evaluate(scope)) is None:
            return None
        listed = (self.blocks.at(index).evaluate(scope) for index in range(min(count, MAX_LAYERS)))
        return max((block for block in listed if block <= LAYER.evaluate(scope)), default=-1)

    def variables(self) -> Iterator[Variable]:
        yield from (self.blocks, LAYER)


def _lists_blocks(blocks: Key) -> Constraint:
    return Constraint(
        Topic.VALUES,
        (blocks < k.BLOCKS - k.PREDICTION_BLOCKS).summed(blocks.length).equals(blocks.length),
        f"{blocks.name} must name blocks that the model has",
    )


# In V4.1 a few blocks compress or index, and those that follow read what they made.
_KV_SOURCES = _list("attention.kv_source_layers")
_INDEX_SOURCES = _list("attention.indexer.source_layers")
_KV_SOURCE, _INDEX_SOURCE = _Latest(_KV_SOURCES), _Latest(_INDEX_SOURCES)
_COMPRESSES, _INDEXES = _KV_SOURCE.equals(LAYER), _INDEX_SOURCE.equals(LAYER)
_CANDIDATES = Key("attention.indexer.candidate_source_layer", GGUFValueType.INT32, default=-1)
_CANDIDATE_SIZES = [
    Key(f"attention.indexer.candidate_{name}", default=0).needed().only_when(_CANDIDATES >= 0)
    for name in ("top_k_blocks", "block_size")
]

# Some blocks also look the last few tokens up in a hash table (Engram).
_ENGRAM_BLOCKS = replace(_list("ple.layers"), required=False)
_ENGRAMS = _ENGRAM_BLOCKS.length
_ENGRAM_KEYS = _GRAM, _GRAM_HEADS, _ROW, _PAD, _TOKEN_MAP, _MULTIPLIERS, _OFFSETS, _BUCKETS = [
    key.needed().defaulting_to(0).only_when(_ENGRAMS > 0)
    for key in (
        Key("ple.ngram_size"),
        Key("ple.heads_per_ngram"),
        Key("embedding_length_per_layer_input"),
        Key("engram.pad_token_id"),
        _list("engram.token_map"),
        _list("ple.layer_multipliers", GGUFValueType.UINT64),
        _list("ple.head_offsets", GGUFValueType.UINT64),
        _list("ple.head_vocab_sizes", GGUFValueType.UINT64),
    )
]
_HASHES = (_GRAM - 1) * _GRAM_HEADS
_TABLE_ROWS = Dim("per_layer_token_embd.weight", 1, whole=True)

DEEPSEEK41 = DEEPSEEK4.variant(
    "deepseek41",
    keys=(*DEEPSEEK4.keys, *_ENGRAM_KEYS),
    tensors=p.group(
        p.UNTIED_ENDS, p.when(_ENGRAMS > 0, p.table("per_layer_token_embd", _ROW, ANY_SIZE))
    ),
    stacks=p.blocks(
        BLOCK,
        experts.SELECTION_BIAS,
        p.when(
            _COMPRESSES,
            p.matrix("attn_compressor_kv", k.WIDTH, _HEAD),
            p.norm("attn_compressor_norm", _HEAD),
            p.when(_RATIO > 1, p.matrix("attn_compressor_gate", k.WIDTH, _HEAD)),
            p.matrix("indexer.attn_k", _HEAD, _INDEX),
            p.norm("indexer.k_norm", _INDEX),
        ),
        p.when(_INDEXES, latent.INDEXER_QUERY, latent.INDEXER_PROJECTION),
        p.when(
            _Latest(_ENGRAM_BLOCKS).equals(LAYER),
            p.matrix("engram_kv", _HASHES * _ROW, k.WIDTH * (streams.COUNT + 1)),
            p.values("engram_gate.weight", k.WIDTH, streams.COUNT),
        ),
    ),
    constraints=(
        *CONSTRAINTS,
        *latent.INDEXER_FITS,
        *map(_lists_blocks, (_KV_SOURCES, _INDEX_SOURCES, _ENGRAM_BLOCKS)),
        Constraint(Topic.VALUES, _RATIO <= 2, "llama.cpp knows the compression ratios 0 to 2"),
        Constraint(
            Topic.VALUES,
            choose(
                _RATIO > 0,
                (_KV_SOURCE >= 0)
                & (_INDEX_SOURCE >= _KV_SOURCE)
                & _RATIO.at(_KV_SOURCE).equals(_RATIO)
                & _RATIO.at(_INDEX_SOURCE).equals(_RATIO),
                ~_COMPRESSES & ~_INDEXES,
            ),
            "a block must have the compression ratio of its sources, which cannot be 0",
        ),
        *c.only_if(
            _CANDIDATES >= 0,
            *map(c.positive, _CANDIDATE_SIZES),
            Constraint(
                Topic.VALUES, _INDEXES.at(_CANDIDATES), "candidates must come from an indexer"
            ),
        ),
        *c.only_if(
            (_ENGRAMS > 0) & LAYER.equals(0),
            Constraint(
                Topic.VALUES,
                (_HASHES > 0)
                & _MULTIPLIERS.length.equals(_ENGRAMS * _GRAM)
                & _OFFSETS.length.equals(_ENGRAMS * _HASHES)
                & _BUCKETS.length.equals(_ENGRAMS * _HASHES),
                "each Engram block needs a multiplier for each token, and a range for each hash",
            ),
            Constraint(
                Topic.VALUES,
                _TABLE_ROWS.equals(0)
                | ((_BUCKETS < 2) | (_OFFSETS + _BUCKETS > _TABLE_ROWS))
                .summed(_BUCKETS.length)
                .equals(0),
                "each hash needs a range of several rows, inside per_layer_token_embd.weight",
            ),
            Constraint(
                Topic.VALUES, _TOKEN_MAP.length > _PAD, "engram.token_map must have the pad token"
            ),
        ),
    ),
    cache=replace(
        _CACHE,
        stores=(
            Store("compressed", _HEAD, _COMPRESSES, tokens=_RATIO),
            Store("indexer", _INDEX, _COMPRESSES, tokens=_RATIO),
            Store("recurrent", 2 * _RATIO * _HEAD, _COMPRESSES),
        ),
    ),
    new=True,
)

SPECS = DEEPSEEK4, DEEPSEEK41
