"""The size of what llama.cpp keeps between tokens, with the defaults of its command line."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from ggufscope.analysis.context import CELL_PADDING, MAX_CONTEXT, padded
from ggufscope.architectures import keys as k
from ggufscope.architectures.caches import Caching
from ggufscope.architectures.formula import choose
from ggufscope.model.hyperparameters import Hyperparameters, Unknowable
from ggufscope.model.model import Model
from ggufscope.text import ranges, shorten

CacheType = Literal["f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"]
CacheKind = Literal["full", "sliding", "latent", "recurrent"]

MICRO_BATCH = 512
"""The default of -ub. A sliding cache has room for one of these beyond its window."""
MAX_SEQUENCES = 256
"""LLAMA_MAX_SEQ."""
_STATE_BYTES = 4  # a recurrent state is always float32


@dataclass(frozen=True, slots=True)
class Cell:
    """What one block keeps for one token or, if it is recurrent, for one sequence."""

    kind: CacheKind
    bytes: int
    kv_heads: int | None = None
    key_length: int | None = None
    value_length: int | None = None
    window: int | None = None

    def cells(self, context: int) -> int:
        if self.kind == "recurrent":
            return 1
        return padded(context if self.window is None else min(context, self.window + MICRO_BATCH))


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

    slots: dict[Cell, list[int]]
    """With the blocks that have each."""
    sequences: int
    notes: tuple[str, ...]

    def parts(self, context: int) -> tuple[CachePart, ...]:
        return tuple(
            CachePart(
                slot.kind,
                tuple(layers),
                slot.kv_heads,
                slot.key_length,
                slot.value_length,
                slot.window,
                cells=slot.cells(context),
                cell_bytes=slot.bytes,
                bytes=slot.bytes * slot.cells(context) * len(layers) * self.sequences,
            )
            for slot, layers in self.slots.items()
        )

    def bytes(self, context: int) -> int:
        return sum(part.bytes for part in self.parts(context))

    def longest(self, room: int) -> int | None:
        """The longest context whose cache fits in `room` bytes; None if every one does."""
        contexts = range(CELL_PADDING, MAX_CONTEXT + 1, CELL_PADDING)
        fitting = bisect_right(contexts, room, key=self.bytes)
        return None if fitting == len(contexts) else fitting * CELL_PADDING


def plan_cache(model: Model, cache_type: CacheType, sequences: int) -> CachePlan:
    """Raises Unknowable rather than guess at a layout."""
    sizes = Hyperparameters(model)
    if (spec := sizes.runnable()) is None:
        name = shorten(model.architecture or "")
        raise Unknowable(f"the cache layout of architecture {name} is not known")
    cache = spec.cache
    if not cache.cached:
        return CachePlan({}, sequences, ("This model reads its input whole, and keeps no cache.",))
    slots: dict[Cell, list[int]] = defaultdict(list)
    for layer in sizes.where(cache.attends & ~cache.predicts & ~cache.borrows):
        if slot := _attention(sizes, cache, layer, cache_type):
            slots[slot].append(layer)
    for layer in sizes.where(cache.recurrent):
        if (values := sizes.value(cache.state, layer)) <= 0:
            raise Unknowable("the file gives its recurrent state no size")
        slots[Cell("recurrent", _STATE_BYTES * values)].append(layer)
    if not slots:
        raise Unknowable(f"{sizes[k.KV_HEADS].key} gives no block any key/value heads")
    return CachePlan(dict(slots), sequences, _notes(sizes, cache))


def _attention(
    sizes: Hyperparameters, cache: Caching, layer: int, cache_type: CacheType
) -> Cell | None:
    if not (heads := sizes.value(k.KV_HEADS, layer)):
        return None
    slides, latent = sizes.value(cache.sliding, layer), sizes.value(cache.latent, layer)
    key = sizes.value(choose(cache.sliding, k.KEY_LENGTH_SWA, k.KEY_LENGTH), layer)
    value = sizes.value(choose(cache.sliding, k.VALUE_LENGTH_SWA, k.VALUE_LENGTH), layer)
    if not key:
        raise Unknowable("the file gives its attention heads no size")
    block_size, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[cache_type.upper()]]
    refusal = f"llama.cpp refuses a {cache_type} cache for this model"
    if uneven := [length for length in (key, value) if length % block_size]:
        raise Unknowable(f"{refusal}: heads of {uneven[0]:,} do not fill blocks of {block_size}")
    if block_size > 1 and not cache.quantizable:
        raise Unknowable(f"{refusal}, which runs without flash attention")
    value = 0 if latent else value
    return Cell(
        "sliding" if slides else "latent" if latent else "full",
        heads * (key + value) // block_size * block_bytes,
        heads,
        key,
        value,
        sizes.value(cache.window, layer) if slides else None,
    )


def _notes(sizes: Hyperparameters, cache: Caching) -> tuple[str, ...]:
    notes = [cache.note] if cache.note else []
    if not cache.used:
        notes.append("llama.cpp allocates this cache, although an encoder never uses it.")
    if layers := sizes.where(cache.predicts):
        notes.append(f"Multi-token prediction blocks keep nothing: {ranges(layers)}.")
    if layers := sizes.where(cache.borrows):
        notes.append(f"These blocks reuse the cache of earlier ones: {ranges(layers)}.")
    window = sizes[k.WINDOW].key
    if sizes.model.integer(window) and not sizes.where(cache.sliding):
        notes.append(f"The file stores {window}, but llama.cpp gives every block a full cache.")
    return tuple(notes)
