"""DeepSeek V4 and V4.1: sliding-window attention, plus attention to a compressed context."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gguf import GGUFValueType

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.components import experts, mla
from ggufscope.architectures.components import hyper_connections as hc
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

_HEAD = k.KEY_LENGTH
_INDEX = mla.INDEXER_KEY_LENGTH


def _array_key(name: str, kind: GGUFValueType = GGUFValueType.UINT32) -> Key:
    return Key(name, kind, default=0, required=True, form=Form.LIST)


_COMPRESS_RATIOS = _array_key("attention.compress_ratios")
_HASH_LAYER_COUNT = Key("hash_layer_count", required=True)
_COMPRESS_ROPE_FREQ_BASE = k.real("attention.compress_rope_freq_base").needed()
_KEYS = (
    *k.RMS_KEYS,
    k.Q_LORA_RANK.needed(),
    k.SLIDING_WINDOW.needed(),
    k.EXPERT_FEED_FORWARD_LENGTH.needed(),
    k.EXPERT_SHARED_COUNT.needed(),
    *(key.needed() for key in experts.ROUTING_KEYS),
    *experts.CLAMP_KEYS,
    experts.SWIGLU_CLAMP_EXP.needed(),
    *mla.INDEXER_KEYS,
    *hc.KEYS,
    _HASH_LAYER_COUNT,
    _COMPRESS_ROPE_FREQ_BASE,
)
OUTPUT_GROUP_COUNT = Key("attention.output_group_count", required=True)
OUTPUT_LORA_RANK = Key("attention.output_lora_rank", required=True)
BLOCK = p.group(
    p.NORMS,
    hc.MIXERS,
    p.norm("attn_sinks", k.HEAD_COUNT),
    p.matrix("attn_q_a", k.EMBEDDING_LENGTH, k.Q_LORA_RANK),
    p.norm("attn_q_a_norm", k.Q_LORA_RANK),
    p.matrix("attn_q_b", k.Q_LORA_RANK, p.QUERY_WIDTH),
    p.matrix("attn_kv", k.EMBEDDING_LENGTH, _HEAD),
    p.norm("attn_kv_a_norm", _HEAD),
    p.reshaped(
        p.matrix(
            "attn_output_a",
            p.QUERY_WIDTH // OUTPUT_GROUP_COUNT,
            OUTPUT_LORA_RANK * OUTPUT_GROUP_COUNT,
        )
    ),
    p.matrix("attn_output_b", OUTPUT_LORA_RANK * OUTPUT_GROUP_COUNT, k.EMBEDDING_LENGTH),
    experts.ROUTED,
    experts.SHARED,
    p.unused(p.bias("exp_probs_b_vl", k.EXPERT_COUNT)),
)
WHOLE_GROUPS = Constraint(
    Topic.HEADS,
    (OUTPUT_GROUP_COUNT > 0) & OUTPUT_GROUP_COUNT.divides(k.HEAD_COUNT),
    "the heads must divide evenly into output groups",
)
_CONSTRAINTS = (
    c.HAS_EXPERTS,
    *c.COMMON_CONSTRAINTS,
    *c.HEADS,
    *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
    *c.OPTIONAL_ROPE,
    c.SAME_SWA_HEADS[0],
    *hc.CONSTRAINTS,
    c.scale(experts.EXPERT_WEIGHTS_SCALE),
    c.NEXTN_FITS,
    *c.only_if(_COMPRESS_RATIOS > 0, c.positive(_COMPRESS_ROPE_FREQ_BASE)),
    c.positive(k.SLIDING_WINDOW, advisory=True),
    Constraint(Topic.HEADS, k.HEAD_COUNT_KV.equals(1), "there must be one key/value head"),
    WHOLE_GROUPS,
    Constraint(
        Topic.EXPERTS, experts.EXPERT_GATING_FUNC.equals(4), "the gating function must be 4"
    ),
    Constraint(
        Topic.VALUES,
        _COMPRESS_RATIOS.length >= k.BLOCK_COUNT,
        "attention.compress_ratios must have an entry for each block",
    ),
)
_POSITION = replace(
    positions.NORMAL,
    rotates_last=True,
    unit_magnitude=True,
    base=_COMPRESS_ROPE_FREQ_BASE,
    apart=_COMPRESS_RATIOS.equals(0),
    sliding_scaling=positions.Scaling.BARE,
    sliding_base=k.ROPE_FREQ_BASE,
)
_CACHE = caches.Caching(sliding=ALWAYS, latent=ALWAYS, value_length=_HEAD)
# At a ratio of 4 the runs of tokens overlap, and an indexer picks among them.
_RATIO_IS_4 = _COMPRESS_RATIOS.equals(4)
# llama.cpp takes prediction blocks that lack this tensor for ordinary ones.
_PROJECTS = Has("nextn.eh_proj.weight")
_NEXTN_PREDICT_LAYERS = k.NEXTN_PREDICT_LAYERS.only_when(_PROJECTS.at(k.BLOCK_COUNT - 1))
_HASHED = "ffn_gate_tid2eid.weight"
_OVERLAP = choose(_RATIO_IS_4, 2, 1)


def _compressor(role: str, size: Formula) -> p.Tensors:
    return p.group(
        p.matrix(f"{role}_kv", k.EMBEDDING_LENGTH, _OVERLAP * size),
        p.matrix(f"{role}_gate", k.EMBEDDING_LENGTH, _OVERLAP * size),
        p.table(f"{role}_ape", _OVERLAP * size, _COMPRESS_RATIOS),
        p.norm(f"{role}_norm", size),
    )


_HADAMARD_FITS = Constraint(
    Topic.HEADS, (_INDEX % 64).equals(0), "an indexer's head size must be a multiple of 64"
)

DEEPSEEK4 = Spec(
    name="deepseek4",
    keys=(*_KEYS, _NEXTN_PREDICT_LAYERS),
    tensors=p.group(p.UNTIED_EMBEDDINGS, hc.HEAD),
    stacks=p.blocks(
        p.with_nextn(
            BLOCK,
            p.when(_COMPRESS_RATIOS > 0, _compressor("attn_compressor", _HEAD)),
            p.when(
                _RATIO_IS_4,
                _compressor("indexer_compressor", _INDEX),
                mla.INDEXER_QUERY,
                mla.INDEXER_PROJECTION,
            ),
            # The first blocks choose experts by the token alone.
            p.when(
                LAYER < _HASH_LAYER_COUNT,
                p.tensor(_HASHED, Use.OTHER, k.EXPERT_USED_COUNT, VOCABULARY),
            ),
            p.when(LAYER >= _HASH_LAYER_COUNT, experts.SELECTION_BIAS),
            p.NEXTN_HEAD,
        )
    ),
    constraints=(
        *_CONSTRAINTS,
        c.EQUAL_HEAD_SIZES,
        c.SAME_SWA_HEADS[1],
        Constraint(
            Topic.VALUES,
            k.NEXTN_PREDICT_LAYERS.equals(0) | _PROJECTS.at(k.MAIN_BLOCK_COUNT),
            "nextn.eh_proj.weight must be in each prediction block",
        ),
        Constraint(
            Topic.VALUES,
            (~Has(_HASHED) | Has(_HASHED, "I32")).at(LAYER),
            f"{_HASHED} must be stored as I32",
        ),
        *c.only_if(_RATIO_IS_4, *mla.INDEXER_FITS, _HADAMARD_FITS),
        Constraint(
            Topic.VALUES,
            _COMPRESS_RATIOS.equals(0) | _RATIO_IS_4 | _COMPRESS_RATIOS.equals(128),
            "llama.cpp knows the compression ratios 0, 4 and 128",
        ),
    ),
    position=_POSITION,
    cache=replace(
        _CACHE,
        prediction_cached=True,
        stores=(
            caches.Store("compressed", _HEAD, _COMPRESS_RATIOS > 0, tokens=_COMPRESS_RATIOS),
            caches.Store("indexer", _INDEX, _RATIO_IS_4, tokens=_COMPRESS_RATIOS),
            # The values and scores of the runs that are under way.
            caches.Store(
                "recurrent",
                2 * _COMPRESS_RATIOS * choose(_RATIO_IS_4, 4 * (_HEAD + _INDEX), _HEAD),
                _COMPRESS_RATIOS > 0,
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
        numbers = (self.blocks.at(index).evaluate(scope) for index in range(min(count, MAX_LAYERS)))
        return max((block for block in numbers if block <= LAYER.evaluate(scope)), default=-1)

    def variables(self) -> Iterator[Variable]:
        yield from (self.blocks, LAYER)


def _lists_blocks(blocks: Key) -> Constraint:
    return Constraint(
        Topic.VALUES,
        (blocks < k.MAIN_BLOCK_COUNT).summed(blocks.length).equals(blocks.length),
        f"{blocks.name} must name blocks that the model has",
    )


_KV_SOURCE_LAYERS = _array_key("attention.kv_source_layers")
_INDEXER_SOURCE_LAYERS = _array_key("attention.indexer.source_layers")
_KV_SOURCE, _INDEX_SOURCE = _Latest(_KV_SOURCE_LAYERS), _Latest(_INDEXER_SOURCE_LAYERS)
_COMPRESSES, _INDEXES = _KV_SOURCE.equals(LAYER), _INDEX_SOURCE.equals(LAYER)
_INDEXER_CANDIDATE_SOURCE_LAYER = Key(
    "attention.indexer.candidate_source_layer", GGUFValueType.INT32, default=-1
)
_CANDIDATE_SIZES = [
    Key(f"attention.indexer.candidate_{name}", default=0)
    .needed()
    .only_when(_INDEXER_CANDIDATE_SOURCE_LAYER >= 0)
    for name in ("top_k_blocks", "block_size")
]
# Some blocks also look the last few tokens up in a hash table (Engram).
_PLE_LAYERS = replace(_array_key("ple.layers"), required=False)
_ENGRAMS = _PLE_LAYERS.length
_ENGRAM_KEYS = (
    _PLE_NGRAM_SIZE,
    _PLE_HEADS_PER_NGRAM,
    _EMBEDDING_LENGTH_PER_LAYER_INPUT,
    _ENGRAM_PAD_TOKEN_ID,
    _ENGRAM_TOKEN_MAP,
    _PLE_LAYER_MULTIPLIERS,
    _PLE_HEAD_OFFSETS,
    _PLE_HEAD_VOCAB_SIZES,
) = [
    key.needed().defaulting_to(0).only_when(_ENGRAMS > 0)
    for key in (
        Key("ple.ngram_size"),
        Key("ple.heads_per_ngram"),
        Key("embedding_length_per_layer_input"),
        Key("engram.pad_token_id"),
        _array_key("engram.token_map"),
        _array_key("ple.layer_multipliers", GGUFValueType.UINT64),
        _array_key("ple.head_offsets", GGUFValueType.UINT64),
        _array_key("ple.head_vocab_sizes", GGUFValueType.UINT64),
    )
]
_HASHES = (_PLE_NGRAM_SIZE - 1) * _PLE_HEADS_PER_NGRAM
_TABLE_ROWS = Dim("per_layer_token_embd.weight", 1, whole=True)

DEEPSEEK41 = DEEPSEEK4.variant(
    "deepseek41",
    keys=(*DEEPSEEK4.keys, *_ENGRAM_KEYS),
    tensors=p.group(
        p.UNTIED_EMBEDDINGS,
        p.when(
            _ENGRAMS > 0,
            p.table("per_layer_token_embd", _EMBEDDING_LENGTH_PER_LAYER_INPUT, ANY_SIZE),
        ),
    ),
    stacks=p.blocks(
        BLOCK,
        experts.SELECTION_BIAS,
        p.when(
            _COMPRESSES,
            p.matrix("attn_compressor_kv", k.EMBEDDING_LENGTH, _HEAD),
            p.norm("attn_compressor_norm", _HEAD),
            p.when(
                _COMPRESS_RATIOS > 1, p.matrix("attn_compressor_gate", k.EMBEDDING_LENGTH, _HEAD)
            ),
            p.matrix("indexer.attn_k", _HEAD, mla.INDEXER_KEY_LENGTH),
            p.norm("indexer.k_norm", mla.INDEXER_KEY_LENGTH),
        ),
        p.when(_INDEXES, mla.INDEXER_QUERY, mla.INDEXER_PROJECTION),
        p.when(
            _Latest(_PLE_LAYERS).equals(LAYER),
            p.matrix(
                "engram_kv",
                _HASHES * _EMBEDDING_LENGTH_PER_LAYER_INPUT,
                k.EMBEDDING_LENGTH * (hc.COUNT + 1),
            ),
            p.values("engram_gate.weight", k.EMBEDDING_LENGTH, hc.COUNT),
        ),
    ),
    constraints=(
        *_CONSTRAINTS,
        c.positive(mla.INDEXER_TOP_K),
        *mla.INDEXER_FITS,
        *map(_lists_blocks, (_KV_SOURCE_LAYERS, _INDEXER_SOURCE_LAYERS, _PLE_LAYERS)),
        Constraint(
            Topic.VALUES, _COMPRESS_RATIOS <= 2, "llama.cpp knows the compression ratios 0 to 2"
        ),
        Constraint(
            Topic.VALUES,
            choose(
                _COMPRESS_RATIOS > 0,
                (_KV_SOURCE >= 0)
                & (_INDEX_SOURCE >= _KV_SOURCE)
                & _COMPRESS_RATIOS.at(_KV_SOURCE).equals(_COMPRESS_RATIOS)
                & _COMPRESS_RATIOS.at(_INDEX_SOURCE).equals(_COMPRESS_RATIOS),
                ~_COMPRESSES & ~_INDEXES,
            ),
            "a block must have the compression ratio of its sources, which cannot be 0",
        ),
        *c.only_if(
            _INDEXER_CANDIDATE_SOURCE_LAYER >= 0,
            *map(c.positive, _CANDIDATE_SIZES),
            Constraint(
                Topic.VALUES,
                _INDEXES.at(_INDEXER_CANDIDATE_SOURCE_LAYER),
                "candidates must come from an indexer",
            ),
        ),
        *c.only_if(
            (_ENGRAMS > 0) & LAYER.equals(0),
            Constraint(
                Topic.VALUES,
                (_HASHES > 0)
                & _PLE_LAYER_MULTIPLIERS.length.equals(_ENGRAMS * _PLE_NGRAM_SIZE)
                & _PLE_HEAD_OFFSETS.length.equals(_ENGRAMS * _HASHES)
                & _PLE_HEAD_VOCAB_SIZES.length.equals(_ENGRAMS * _HASHES),
                "each Engram block needs a multiplier for each token, and a range for each hash",
            ),
            Constraint(
                Topic.VALUES,
                _TABLE_ROWS.equals(0)
                | (
                    (_PLE_HEAD_VOCAB_SIZES < 2)
                    | (_PLE_HEAD_OFFSETS + _PLE_HEAD_VOCAB_SIZES > _TABLE_ROWS)
                )
                .summed(_PLE_HEAD_VOCAB_SIZES.length)
                .equals(0),
                "each hash needs a range of several rows, inside per_layer_token_embd.weight",
            ),
            Constraint(
                Topic.VALUES,
                _ENGRAM_TOKEN_MAP.length > _ENGRAM_PAD_TOKEN_ID,
                "engram.token_map must have the pad token",
            ),
        ),
    ),
    cache=replace(
        _CACHE,
        stores=(
            caches.Store("compressed", _HEAD, _COMPRESSES, tokens=_COMPRESS_RATIOS),
            caches.Store("indexer", mla.INDEXER_KEY_LENGTH, _COMPRESSES, tokens=_COMPRESS_RATIOS),
            caches.Store("recurrent", 2 * _COMPRESS_RATIOS * _HEAD, _COMPRESSES),
        ),
    ),
    new=True,
)
"""In V4.1, a few blocks compress or index for all that follow them."""

SPECS = DEEPSEEK4, DEEPSEEK41
