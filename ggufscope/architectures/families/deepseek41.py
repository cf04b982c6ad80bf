"""DeepSeek V4.1, in which a few blocks compress or index for all that follow them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gguf import GGUFValueType

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.caches import Store
from ggufscope.architectures.components import experts, latent, streams
from ggufscope.architectures.families.deepseek4 import (
    BLOCK,
    CACHE,
    CONSTRAINTS,
    DEEPSEEK4,
    HEAD,
    RATIO,
    listed,
)
from ggufscope.architectures.formula import (
    ANY_SIZE,
    LAYER,
    Dim,
    Formula,
    Scope,
    Variable,
    choose,
)
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Topic


@dataclass(frozen=True)
class _Latest(Formula):
    """Of the block numbers in a list, the last up to the block at hand; -1 if there is none."""

    blocks: Key

    def evaluate(self, scope: Scope) -> Any:
        if (count := self.blocks.length.evaluate(scope)) is None:
            return None
        numbers = (self.blocks.at(index).evaluate(scope) for index in range(min(count, MAX_LAYERS)))
        return max((block for block in numbers if block <= LAYER.evaluate(scope)), default=-1)

    def variables(self) -> Iterator[Variable]:
        yield from (self.blocks, LAYER)


def _lists_blocks(blocks: Key) -> Constraint:
    return Constraint(
        Topic.VALUES,
        (blocks < k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS)
        .summed(blocks.length)
        .equals(blocks.length),
        f"{blocks.name} must name blocks that the model has",
    )


_KV_SOURCES = listed("attention.kv_source_layers")
_INDEX_SOURCES = listed("attention.indexer.source_layers")
_KV_SOURCE, _INDEX_SOURCE = _Latest(_KV_SOURCES), _Latest(_INDEX_SOURCES)
_COMPRESSES, _INDEXES = _KV_SOURCE.equals(LAYER), _INDEX_SOURCE.equals(LAYER)
_CANDIDATES = Key("attention.indexer.candidate_source_layer", GGUFValueType.INT32, default=-1)
_CANDIDATE_SIZES = [
    Key(f"attention.indexer.candidate_{name}", default=0).needed().only_when(_CANDIDATES >= 0)
    for name in ("top_k_blocks", "block_size")
]

# Some blocks also look the last few tokens up in a hash table (Engram).
_ENGRAM_BLOCKS = replace(listed("ple.layers"), required=False)
_ENGRAMS = _ENGRAM_BLOCKS.length
_ENGRAM_KEYS = _GRAM, _GRAM_HEADS, _ROW, _PAD, _TOKEN_MAP, _MULTIPLIERS, _OFFSETS, _BUCKETS = [
    key.needed().defaulting_to(0).only_when(_ENGRAMS > 0)
    for key in (
        Key("ple.ngram_size"),
        Key("ple.heads_per_ngram"),
        Key("embedding_length_per_layer_input"),
        Key("engram.pad_token_id"),
        listed("engram.token_map"),
        listed("ple.layer_multipliers", GGUFValueType.UINT64),
        listed("ple.head_offsets", GGUFValueType.UINT64),
        listed("ple.head_vocab_sizes", GGUFValueType.UINT64),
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
            p.matrix("attn_compressor_kv", k.EMBEDDING_LENGTH, HEAD),
            p.norm("attn_compressor_norm", HEAD),
            p.when(RATIO > 1, p.matrix("attn_compressor_gate", k.EMBEDDING_LENGTH, HEAD)),
            p.matrix("indexer.attn_k", HEAD, latent.INDEXER_LENGTH),
            p.norm("indexer.k_norm", latent.INDEXER_LENGTH),
        ),
        p.when(_INDEXES, latent.INDEXER_QUERY, latent.INDEXER_PROJECTION),
        p.when(
            _Latest(_ENGRAM_BLOCKS).equals(LAYER),
            p.matrix("engram_kv", _HASHES * _ROW, k.EMBEDDING_LENGTH * (streams.COUNT + 1)),
            p.values("engram_gate.weight", k.EMBEDDING_LENGTH, streams.COUNT),
        ),
    ),
    constraints=(
        *CONSTRAINTS,
        c.positive(latent.INDEXER_TOP),
        *latent.INDEXER_FITS,
        *map(_lists_blocks, (_KV_SOURCES, _INDEX_SOURCES, _ENGRAM_BLOCKS)),
        Constraint(Topic.VALUES, RATIO <= 2, "llama.cpp knows the compression ratios 0 to 2"),
        Constraint(
            Topic.VALUES,
            choose(
                RATIO > 0,
                (_KV_SOURCE >= 0)
                & (_INDEX_SOURCE >= _KV_SOURCE)
                & RATIO.at(_KV_SOURCE).equals(RATIO)
                & RATIO.at(_INDEX_SOURCE).equals(RATIO),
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
        CACHE,
        stores=(
            Store("compressed", HEAD, _COMPRESSES, tokens=RATIO),
            Store("indexer", latent.INDEXER_LENGTH, _COMPRESSES, tokens=RATIO),
            Store("recurrent", 2 * RATIO * HEAD, _COMPRESSES),
        ),
    ),
    new=True,
)

SPECS = (DEEPSEEK41,)
