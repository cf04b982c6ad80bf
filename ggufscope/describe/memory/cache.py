"""The size of what llama.cpp keeps between tokens, with the defaults of its command line."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from ggufscope.architectures import keys as k
from ggufscope.architectures.builds import padded
from ggufscope.architectures.caches import Caching, Store
from ggufscope.architectures.formula import Formula, choose
from ggufscope.model.hyperparameters import Hyperparameters, UnknownValueError
from ggufscope.model.model import Model
from ggufscope.text import ranges, shorten

CacheType = Literal["f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"]
CacheKind = Literal["full", "sliding", "latent", "recurrent", "indexer", "compressed"]

MAX_SEQUENCES = 256
"""LLAMA_MAX_SEQ."""
_STATE_BYTES = 4  # a recurrent state is always float32
_STORE_NOTES = {
    "indexer": "Sparse attention also keeps the keys with which its indexer picks tokens.",
    "compressed": "A compressed cache has one cell for each run of several tokens.",
}


@dataclass(frozen=True, slots=True)
class Batching:
    """llama.cpp's -ub and -fa."""

    ubatch: int = 512
    flash_attention: bool = True


USUAL_BATCHING = Batching()


@dataclass(frozen=True, slots=True)
class Cell:
    """What one block keeps for one token or, if it is recurrent, for one sequence."""

    kind: CacheKind
    bytes: int
    kv_heads: int | None = None
    key_length: int | None = None
    value_length: int | None = None
    window: int | None = None
    tokens: int = 1
    """How many share a cell."""
    ubatch: int = 0
    """A sliding cache has room for one micro-batch beyond its window."""

    def cells(self, context: int) -> int:
        if self.kind == "recurrent":
            return 1
        kept = context if self.window is None else min(context, self.window + self.ubatch)
        return padded(-(-kept // self.tokens))


@dataclass(frozen=True, slots=True)
class CachePart:
    """Blocks that keep the same things."""

    kind: CacheKind
    layers: tuple[int, ...]
    kv_heads: int | None
    key_length: int | None
    value_length: int | None
    window: int | None
    cells: int
    """For each block and sequence."""
    cell_bytes: int
    bytes: int


@dataclass(frozen=True, slots=True)
class CachePlan:
    """A model's cache, at any context."""

    layers: dict[Cell, list[int]]
    """The blocks that keep each kind of cell."""
    sequences: int
    notes: tuple[str, ...]
    batching: Batching

    def parts(self, context: int) -> tuple[CachePart, ...]:
        return tuple(
            CachePart(
                cell.kind,
                tuple(layers),
                cell.kv_heads,
                cell.key_length,
                cell.value_length,
                cell.window,
                cells=cell.cells(context),
                cell_bytes=cell.bytes,
                bytes=cell.bytes * cell.cells(context) * len(layers) * self.sequences,
            )
            for cell, layers in self.layers.items()
        )

    def bytes(self, context: int) -> int:
        return sum(part.bytes for part in self.parts(context))

    def block_bytes(self, context: int) -> dict[int, int]:
        """The same total, by block. llama.cpp keeps a block's share on that block's device."""
        shares: dict[int, int] = defaultdict(int)
        for part in self.parts(context):
            for layer in part.layers:
                shares[layer] += part.bytes // len(part.layers)
        return dict(sorted(shares.items()))


def plan_cache(
    model: Model, cache_type: CacheType, sequences: int, batching: Batching = USUAL_BATCHING
) -> CachePlan:
    """Raises UnknownValueError rather than guess at a layout."""
    hparams = Hyperparameters(model)
    if (spec := hparams.runnable()) is None:
        name = shorten(model.architecture or "")
        raise UnknownValueError(f"the cache layout of architecture {name} is not known")
    cache = spec.cache
    if not cache.cached or hparams.value(cache.uncached):
        return CachePlan(
            {}, sequences, ("This model reads its input whole, and keeps no cache.",), batching
        )
    if not hparams.where(~cache.borrows):
        return CachePlan(
            {}, sequences, (cache.note or "Every block reads another model's cache.",), batching
        )
    by_cell: dict[Cell, list[int]] = defaultdict(list)
    keeping = cache.attends & ~cache.borrows
    for layer in hparams.where(keeping if cache.prediction_cached else keeping & ~cache.predicts):
        if cell := _attention(hparams, cache, layer, cache_type):
            by_cell[cell].append(layer)
    for layer in hparams.where(cache.recurrent):
        by_cell[_state(hparams.value(cache.state * cache.passes, layer))].append(layer)
    if not by_cell:
        raise UnknownValueError(
            f"{hparams[k.HEAD_COUNT_KV].key} gives no block any key/value heads"
        )
    for store in cache.stores:
        for layer in hparams.where(~cache.predicts & store.blocks):
            by_cell[_further(hparams, cache, store, layer, cache_type)].append(layer)
    cells = {replace(cell, ubatch=batching.ubatch): layers for cell, layers in by_cell.items()}
    if not batching.flash_attention:
        cells = _transposed(cells, cache_type)
    return CachePlan(cells, sequences, _notes(hparams, cache), batching)


def _transposed(cells: dict[Cell, list[int]], cache_type: CacheType) -> dict[Cell, list[int]]:
    """Without flash attention, every block gets room for the widest values of any."""
    widths = {cell: (cell.kv_heads or 0) * (cell.value_length or 0) for cell in cells}
    block_size, value_bytes = _layout(cache_type)
    if block_size > 1 and any(cell.kind != "recurrent" for cell in cells):
        raise UnknownValueError(f"llama.cpp refuses a {cache_type} cache without flash attention")
    widest = max(widths.values())
    extra = {cell: (widest - width) * value_bytes if width else 0 for cell, width in widths.items()}
    return {replace(cell, bytes=cell.bytes + extra[cell]): cells[cell] for cell in cells}


def _state(values: int) -> Cell:
    if values <= 0:
        raise UnknownValueError("the file gives its recurrent state no size")
    return Cell("recurrent", _STATE_BYTES * values)


def _attention(
    hparams: Hyperparameters, cache: Caching, layer: int, cache_type: CacheType
) -> Cell | None:
    def size(own: Formula | None, sliding: Formula, full: Formula) -> int:
        return int(
            hparams.value(choose(cache.sliding, sliding, full) if own is None else own, layer)
        )

    if not (heads := hparams.value(cache.heads, layer)):
        return None
    slides, latent = hparams.value(cache.sliding, layer), hparams.value(cache.latent, layer)
    key = size(cache.key_length, k.KEY_LENGTH_SWA, k.KEY_LENGTH)
    value = size(cache.value_length, k.VALUE_LENGTH_SWA, k.VALUE_LENGTH)
    if not key:
        raise UnknownValueError("the file gives its attention heads no size")
    key_bytes, value_bytes = _head_bytes(key, cache_type), _head_bytes(value, cache_type)
    if _layout(cache_type)[0] > 1 and not cache.quantizable:
        raise UnknownValueError(f"{_refusal(cache_type)}, which runs without flash attention")
    return Cell(
        "sliding" if slides else "latent" if latent else "full",
        heads * (key_bytes + (0 if latent else value_bytes)) * hparams.value(cache.passes, layer),
        heads,
        key,
        0 if latent else value,
        hparams.value(cache.window, layer) if slides else None,
    )


def _further(
    hparams: Hyperparameters, cache: Caching, store: Store, layer: int, cache_type: CacheType
) -> Cell:
    if store.kind == "recurrent":
        return _state(hparams.value(store.key_length, layer))
    heads, key, value, tokens = (
        hparams.value(size, layer)
        for size in (store.heads, store.key_length, store.value_length, store.tokens)
    )
    if min(heads, key, tokens) <= 0:
        raise UnknownValueError(f"the file gives its {store.kind} cache no size")
    stored_as = store.stored_as or cache_type
    return Cell(
        store.kind,
        heads * (_head_bytes(key, stored_as) + _head_bytes(value, stored_as)),
        heads,
        key,
        value,
        hparams.value(cache.window, layer) if store.kind == "sliding" else None,
        tokens,
    )


def _layout(stored_as: str) -> tuple[int, int]:
    """The values in one block of this type, and its bytes."""
    return GGML_QUANT_SIZES[GGMLQuantizationType[stored_as.upper()]]


def _head_bytes(length: int, stored_as: str) -> int:
    block_size, block_bytes = _layout(stored_as)
    if length % block_size:
        uneven = f"heads of {length:,} do not fill blocks of {block_size}"
        raise UnknownValueError(f"{_refusal(stored_as)}: {uneven}")
    return length // block_size * block_bytes


def _refusal(stored_as: str) -> str:
    return f"llama.cpp refuses a {stored_as} cache for this model"


def _notes(hparams: Hyperparameters, cache: Caching) -> tuple[str, ...]:
    notes = [cache.note] if cache.note else []
    kinds = {store.kind for store in cache.stores if hparams.where(~cache.predicts & store.blocks)}
    notes += [note for kind, note in _STORE_NOTES.items() if kind in kinds]
    if not cache.used:
        notes.append("llama.cpp allocates this cache, although an encoder never uses it.")
    if not cache.prediction_cached and (layers := hparams.where(cache.predicts)):
        notes.append(f"Multi-token prediction blocks keep nothing: {ranges(layers)}.")
    if layers := hparams.where(cache.borrows):
        notes.append(f"These blocks reuse the cache of earlier ones: {ranges(layers)}.")
    window = hparams[k.SLIDING_WINDOW].key
    if hparams.model.integer(window) and not hparams.where(cache.sliding):
        notes.append(f"The file stores {window}, but llama.cpp gives every block a full cache.")
    return tuple(notes)
