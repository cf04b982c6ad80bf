"""Qwen4-Exp: Qwen 3.5 with several residual streams, sparse attention and n-gram embeddings."""

from dataclasses import replace

from gguf import GGUFValueType

from ggufscope.architectures import caches
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import delta_net, latent, streams
from ggufscope.architectures.families.qwen35 import EXPERTS, QWEN35MOE
from ggufscope.architectures.formula import LAYER, Dim, Formula, Has, choose
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Topic, Use

_PROBE = "hc_attn_norm.weight"
_RANK = Key("hyper_connection.low_rank", required=True)
_ALL_STREAMS = streams.COUNT * k.EMBEDDING_LENGTH


def _stream_norm(role: str) -> p.Tensors:
    return p.reshaped(p.values(f"{role}.weight", k.EMBEDDING_LENGTH, streams.COUNT))


def _mixer(role: str) -> p.Tensors:
    """Takes the place of a norm before each half of a block."""
    down = {f"{role}_down": _RANK, f"{role}_inject": streams.COUNT}
    return p.group(
        _stream_norm(f"{role}_norm"),
        p.matrix(f"{role}_up", _RANK, _ALL_STREAMS),
        p.mergeable(f"{role}_down_inject", _ALL_STREAMS, scaled=False, **down),
    )


def _head(role: str) -> p.Tensors:
    """Joins the streams."""
    return p.group(
        _stream_norm(f"{role}_norm"),
        p.matrix(f"{role}_down", _ALL_STREAMS, _RANK),
        p.matrix(f"{role}_up", _RANK, _ALL_STREAMS),
    )


_INDEXER = p.group(
    p.matrix("indexer.q_proj", k.EMBEDDING_LENGTH, latent.INDEXER_HEADS * latent.INDEXER_LENGTH),
    p.matrix("indexer.k_proj", k.EMBEDDING_LENGTH, latent.INDEXER_LENGTH),
    p.norm("indexer.q_norm", latent.INDEXER_LENGTH),
    p.norm("indexer.k_norm", latent.INDEXER_LENGTH),
)
_RATIO = Key("attention.compress_ratios", default=0).per_layer()
_SPARSE_BLOCKS = (_RATIO > 0).summed(k.BLOCK_COUNT)

# One block may add embeddings of the last few tokens, which several hashes look up in one table.
_GRAM_BLOCKS = Key("ple.layers", default=0, form=Form.LIST)
_GRAMS = _GRAM_BLOCKS.length > 0
_HAS_GRAMS = _GRAMS & _GRAM_BLOCKS.at(0).equals(LAYER)
_LONGEST, _HASHES_EACH, _KERNEL, _ROW, _END = (
    Key(name, default=0, required=True, read_when=_GRAMS)
    for name in (
        "ple.ngram_size",
        "ple.heads_per_ngram",
        "ple.conv_kernel",
        "embedding_length_per_layer_input",
        "ple.eos_token_id",
    )
)
_MULTIPLIERS, _OFFSETS, _SIZES = (
    Key(f"ple.{name}", GGUFValueType.UINT64, 0, True, Form.LIST, _GRAMS)
    for name in ("layer_multipliers", "head_offsets", "head_vocab_sizes")
)
_HASHES = (_LONGEST - 1) * _HASHES_EACH
_TABLE = "per_layer_token_embd"
_ROWS = Dim(f"{_TABLE}.weight", 1, whole=True)


def _each_hash(condition: Formula) -> Formula:
    return condition.summed(_HASHES).equals(_HASHES)


_GRAM_CONSTRAINTS = (
    c.positive(_KERNEL),
    c.positive(_ROW),
    Constraint(
        Topic.VALUES,
        _GRAM_BLOCKS.length.equals(1)
        & (_GRAM_BLOCKS.at(0) < k.BLOCK_COUNT)
        & delta_net.RECURRENT.at(_GRAM_BLOCKS.at(0)),
        "ple.layers must name one block, which must be recurrent",
    ),
    Constraint(
        Topic.VALUES,
        (_HASHES * _ROW).equals(k.EMBEDDING_LENGTH),
        "the rows that the n-gram hashes look up must together be as wide as the embedding",
    ),
    Constraint(
        Topic.VALUES,
        (_MULTIPLIERS.length >= _LONGEST)
        & (_OFFSETS.length >= _HASHES)
        & (_SIZES.length >= _HASHES),
        "there must be a multiplier for each token of an n-gram, and a range of rows for each hash",
    ),
    Constraint(
        Topic.VALUES,
        _each_hash((_SIZES > 0) & (_ROWS.equals(0) | (_OFFSETS + _SIZES <= _ROWS))),
        f"each hash must have a range of rows within {_TABLE}.weight",
    ),
)

QWEN4EXP = QWEN35MOE.variant(
    "qwen4exp",
    keys=(*QWEN35MOE.keys, _END, Key("ple.image_token_id", read_when=_GRAMS)),
    tensors=p.group(
        p.EMBEDDING,
        p.optional(p.OUTPUT),
        p.optional_when(p.prediction_only(_PROBE), _head("output_hc")),
        p.when(
            _GRAMS,
            p.table(_TABLE, _ROW, _ROWS),
            p.optional(p.values(f"{_TABLE}.scale", 1)),
        ),
    ),
    stacks=p.blocks(
        p.with_prediction(
            _mixer("hc_attn"),
            _mixer("hc_ffn"),
            # llama.cpp loads Q, K and V as one matrix too, and crashes on it.
            p.when(delta_net.RECURRENT | p.PREDICTS | ~Has("attn_qkv.weight"), delta_net.MIXER),
            p.when(~delta_net.RECURRENT, p.computed_when(_RATIO > 0, _INDEXER)),
            EXPERTS,
            p.when(
                _HAS_GRAMS,
                p.matrix("ple_key", k.EMBEDDING_LENGTH, _ALL_STREAMS),
                p.matrix("ple_value", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
                *(_stream_norm(f"ple_norm_{role}") for role in ("key", "query", "conv")),
                p.tensor("ple_conv1d.weight", Use.OTHER, _KERNEL, _ALL_STREAMS),
            ),
            p.when(
                p.PREDICTS,
                p.matrix("nextn.eh_proj", 2 * k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
                p.norm("nextn.enorm"),
                _stream_norm("nextn.hnorm"),
                _head("nextn.hc_head"),
            ),
            probe=_PROBE,
        )
    ),
    constraints=(
        *QWEN35MOE.constraints,
        Constraint(Topic.VALUES, streams.COUNT > 1, "there must be several residual streams"),
        c.positive(_RANK),
        *map(c.positive, latent.INDEXER_KEYS),
        Constraint(
            Topic.VALUES,
            (_RATIO > 1)
            & _RATIO.divides(latent.INDEXER_TOP)
            & _RATIO.summed(k.BLOCK_COUNT).equals(_RATIO * _SPARSE_BLOCKS),
            "the sparse blocks must share one ratio above 1, which divides attention.indexer.top_k",
            applies=_RATIO > 0,
        ),
        *c.only_if(_GRAMS, *_GRAM_CONSTRAINTS),
    ),
    cache=replace(
        delta_net.CACHE,
        stores=(
            # With sparse blocks, each cell also has room for a pooled key.
            caches.Store(
                "indexer",
                choose(_SPARSE_BLOCKS > 0, 2, 1) * latent.INDEXER_LENGTH,
                ~delta_net.RECURRENT,
            ),
            caches.Store("recurrent", (_KERNEL - 1) * _LONGEST * _ALL_STREAMS, _HAS_GRAMS),
        ),
    ),
    new=True,
)

SPECS = (QWEN4EXP,)
