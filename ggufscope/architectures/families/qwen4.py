"""Qwen4-Exp: Qwen 3.5 with several residual streams, sparse attention and n-gram embeddings."""

from dataclasses import replace

from gguf import GGUFValueType

from ggufscope.architectures import caches
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import delta_net, mla
from ggufscope.architectures.components import hyper_connections as hc
from ggufscope.architectures.families import qwen35
from ggufscope.architectures.formula import LAYER, Dim, Formula, Has, choose
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Topic, Use

_PROBE = "hc_attn_norm.weight"
_HYPER_CONNECTION_LOW_RANK = Key("hyper_connection.low_rank", required=True)
_ALL_STREAMS = hc.COUNT * k.EMBEDDING_LENGTH


def _stream_norm(role: str) -> p.Tensors:
    return p.reshaped(p.values(f"{role}.weight", k.EMBEDDING_LENGTH, hc.COUNT))


def _mixer(role: str) -> p.Tensors:
    """The hyper-connection that replaces the norm before each sublayer."""
    down = {f"{role}_down": _HYPER_CONNECTION_LOW_RANK, f"{role}_inject": hc.COUNT}
    return p.group(
        _stream_norm(f"{role}_norm"),
        p.matrix(f"{role}_up", _HYPER_CONNECTION_LOW_RANK, _ALL_STREAMS),
        p.mergeable(f"{role}_down_inject", _ALL_STREAMS, scaled=False, **down),
    )


def _head(role: str) -> p.Tensors:
    """The tensors that merge the residual streams."""
    return p.group(
        _stream_norm(f"{role}_norm"),
        p.matrix(f"{role}_down", _ALL_STREAMS, _HYPER_CONNECTION_LOW_RANK),
        p.matrix(f"{role}_up", _HYPER_CONNECTION_LOW_RANK, _ALL_STREAMS),
    )


_INDEXER = p.group(
    p.matrix("indexer.q_proj", k.EMBEDDING_LENGTH, mla.INDEXER_HEAD_COUNT * mla.INDEXER_KEY_LENGTH),
    p.matrix("indexer.k_proj", k.EMBEDDING_LENGTH, mla.INDEXER_KEY_LENGTH),
    p.norm("indexer.q_norm", mla.INDEXER_KEY_LENGTH),
    p.norm("indexer.k_norm", mla.INDEXER_KEY_LENGTH),
)
_COMPRESS_RATIOS = Key("attention.compress_ratios", default=0).per_layer()
_SPARSE_BLOCKS = (_COMPRESS_RATIOS > 0).summed(k.BLOCK_COUNT)
# One block may add embeddings of the last few tokens, which several hashes look up in one table.
_PLE_LAYERS = Key("ple.layers", default=0, form=Form.LIST)
_HAS_PLE = _PLE_LAYERS.length > 0
_IS_PLE_LAYER = _HAS_PLE & _PLE_LAYERS.at(0).equals(LAYER)
(
    _PLE_NGRAM_SIZE,
    _PLE_HEADS_PER_NGRAM,
    _PLE_CONV_KERNEL,
    _EMBEDDING_LENGTH_PER_LAYER_INPUT,
    _PLE_EOS_TOKEN_ID,
) = (
    Key(name, default=0, required=True, read_when=_HAS_PLE)
    for name in (
        "ple.ngram_size",
        "ple.heads_per_ngram",
        "ple.conv_kernel",
        "embedding_length_per_layer_input",
        "ple.eos_token_id",
    )
)
_TABLE = "per_layer_token_embd"
_ROWS = Dim(f"{_TABLE}.weight", 1, whole=True)
_PLE_LAYER_MULTIPLIERS, _PLE_HEAD_OFFSETS, _PLE_HEAD_VOCAB_SIZES = (
    Key(f"ple.{name}", GGUFValueType.UINT64, 0, True, Form.LIST, _HAS_PLE)
    for name in ("layer_multipliers", "head_offsets", "head_vocab_sizes")
)
_HASHES = (_PLE_NGRAM_SIZE - 1) * _PLE_HEADS_PER_NGRAM


def _each_hash(condition: Formula) -> Formula:
    return condition.summed(_HASHES).equals(_HASHES)


_PLE_CONSTRAINTS = (
    c.positive(_PLE_CONV_KERNEL),
    c.positive(_EMBEDDING_LENGTH_PER_LAYER_INPUT),
    Constraint(
        Topic.VALUES,
        _PLE_LAYERS.length.equals(1)
        & (_PLE_LAYERS.at(0) < k.BLOCK_COUNT)
        & delta_net.RECURRENT.at(_PLE_LAYERS.at(0)),
        "ple.layers must name one block, which must be recurrent",
    ),
    Constraint(
        Topic.VALUES,
        (_HASHES * _EMBEDDING_LENGTH_PER_LAYER_INPUT).equals(k.EMBEDDING_LENGTH),
        "the rows that the n-gram hashes look up must together be as wide as the embedding",
    ),
    Constraint(
        Topic.VALUES,
        (_PLE_LAYER_MULTIPLIERS.length >= _PLE_NGRAM_SIZE)
        & (_PLE_HEAD_OFFSETS.length >= _HASHES)
        & (_PLE_HEAD_VOCAB_SIZES.length >= _HASHES),
        "there must be a multiplier for each token of an n-gram, and a range of rows for each hash",
    ),
    Constraint(
        Topic.VALUES,
        _each_hash(
            (_PLE_HEAD_VOCAB_SIZES > 0)
            & (_ROWS.equals(0) | (_PLE_HEAD_OFFSETS + _PLE_HEAD_VOCAB_SIZES <= _ROWS))
        ),
        f"each hash must have a range of rows within {_TABLE}.weight",
    ),
)

QWEN4EXP = qwen35.QWEN35MOE.variant(
    "qwen4exp",
    keys=(*qwen35.QWEN35MOE.keys, _PLE_EOS_TOKEN_ID, Key("ple.image_token_id", read_when=_HAS_PLE)),
    tensors=p.group(
        p.EMBEDDING,
        p.optional(p.OUTPUT),
        p.optional_when(p.nextn_only(_PROBE), _head("output_hc")),
        p.when(
            _HAS_PLE,
            p.table(_TABLE, _EMBEDDING_LENGTH_PER_LAYER_INPUT, _ROWS),
            p.optional(p.values(f"{_TABLE}.scale", 1)),
        ),
    ),
    stacks=p.blocks(
        p.with_nextn(
            _mixer("hc_attn"),
            _mixer("hc_ffn"),
            # llama.cpp loads Q, K and V as one matrix too, and crashes on it.
            p.when(
                delta_net.RECURRENT | k.IS_NEXTN_LAYER | ~Has("attn_qkv.weight"), delta_net.MIXER
            ),
            p.when(~delta_net.RECURRENT, p.computed_when(_COMPRESS_RATIOS > 0, _INDEXER)),
            qwen35.EXPERTS,
            p.when(
                _IS_PLE_LAYER,
                p.matrix("ple_key", k.EMBEDDING_LENGTH, _ALL_STREAMS),
                p.matrix("ple_value", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
                *(_stream_norm(f"ple_norm_{role}") for role in ("key", "query", "conv")),
                p.tensor("ple_conv1d.weight", Use.OTHER, _PLE_CONV_KERNEL, _ALL_STREAMS),
            ),
            p.when(
                k.IS_NEXTN_LAYER,
                p.matrix("nextn.eh_proj", 2 * k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
                p.norm("nextn.enorm"),
                _stream_norm("nextn.hnorm"),
                _head("nextn.hc_head"),
            ),
            probe=_PROBE,
        )
    ),
    constraints=(
        *qwen35.QWEN35MOE.constraints,
        Constraint(Topic.VALUES, hc.COUNT > 1, "there must be several residual streams"),
        c.positive(_HYPER_CONNECTION_LOW_RANK),
        *map(c.positive, mla.INDEXER_KEYS),
        Constraint(
            Topic.VALUES,
            (_COMPRESS_RATIOS > 1)
            & _COMPRESS_RATIOS.divides(mla.INDEXER_TOP_K)
            & _COMPRESS_RATIOS.summed(k.BLOCK_COUNT).equals(_COMPRESS_RATIOS * _SPARSE_BLOCKS),
            "the sparse blocks must share one ratio above 1, which divides attention.indexer.top_k",
            applies=_COMPRESS_RATIOS > 0,
        ),
        *c.only_if(_HAS_PLE, *_PLE_CONSTRAINTS),
    ),
    cache=replace(
        delta_net.CACHE,
        stores=(
            # With sparse blocks, each cell also has room for a pooled key.
            caches.Store(
                "indexer",
                choose(_SPARSE_BLOCKS > 0, 2, 1) * mla.INDEXER_KEY_LENGTH,
                ~delta_net.RECURRENT,
            ),
            caches.Store(
                "recurrent", (_PLE_CONV_KERNEL - 1) * _PLE_NGRAM_SIZE * _ALL_STREAMS, _IS_PLE_LAYER
            ),
        ),
    ),
    new=True,
)

SPECS = (QWEN4EXP,)
