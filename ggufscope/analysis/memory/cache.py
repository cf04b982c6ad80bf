"""The size of what llama.cpp keeps between tokens, with the defaults of its command line."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from ggufscope.analysis.blocks import (
    CELL_PADDING,
    MAX_CONTEXT,
    Blocks,
    Unknowable,
    padded,
    why_not_a_model,
)
from ggufscope.architectures import keys as k
from ggufscope.architectures.caches import Layout, layout_for
from ggufscope.architectures.formula import choose
from ggufscope.model.hyperparameters import Hyperparameters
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
    if reason := why_not_a_model(model):
        raise Unknowable(reason)
    layout = layout_for(model.architecture)
    if layout is None:
        name = shorten(model.architecture or "")
        raise Unknowable(f"the cache layout of architecture {name} is not known")
    if not layout.cached:
        return CachePlan({}, sequences, ("This model reads its input whole, and keeps no cache.",))
    blocks = Blocks(Hyperparameters(model))
    slots: dict[Cell, list[int]] = defaultdict(list)
    for layer in blocks.where(layout.attends & ~layout.predicts & ~layout.borrows):
        if slot := _attention(blocks, layout, layer, cache_type):
            slots[slot].append(layer)
    for layer in blocks.where(layout.recurrent):
        if (values := blocks.value(layout.state, layer)) <= 0:
            raise Unknowable("the file gives its recurrent state no size")
        slots[Cell("recurrent", _STATE_BYTES * values)].append(layer)
    if not slots:
        raise Unknowable(f"{blocks.keys[k.KV_HEADS].key} gives no block any key/value heads")
    return CachePlan(dict(slots), sequences, _notes(blocks, layout))


def _attention(blocks: Blocks, layout: Layout, layer: int, cache_type: CacheType) -> Cell | None:
    if not (heads := blocks.value(k.KV_HEADS, layer)):
        return None
    slides, latent = blocks.value(layout.sliding, layer), blocks.value(layout.latent, layer)
    key = blocks.value(choose(layout.sliding, k.KEY_LENGTH_SWA, k.KEY_LENGTH), layer)
    value = blocks.value(choose(layout.sliding, k.VALUE_LENGTH_SWA, k.VALUE_LENGTH), layer)
    if not key:
        raise Unknowable("the file gives its attention heads no size")
    block_size, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[cache_type.upper()]]
    refusal = f"llama.cpp refuses a {cache_type} cache for this model"
    if uneven := [length for length in (key, value) if length % block_size]:
        raise Unknowable(f"{refusal}: heads of {uneven[0]:,} do not fill blocks of {block_size}")
    if block_size > 1 and not layout.quantizable:
        raise Unknowable(f"{refusal}, which runs without flash attention")
    value = 0 if latent else value
    return Cell(
        "sliding" if slides else "latent" if latent else "full",
        heads * (key + value) // block_size * block_bytes,
        heads,
        key,
        value,
        blocks.value(layout.window, layer) if slides else None,
    )


def _notes(blocks: Blocks, layout: Layout) -> tuple[str, ...]:
    notes = [layout.note] if layout.note else []
    if layers := blocks.where(layout.predicts):
        notes.append(f"Multi-token prediction blocks keep nothing: {ranges(layers)}.")
    if layers := blocks.where(layout.borrows):
        notes.append(f"These blocks reuse the cache of earlier ones: {ranges(layers)}.")
    window = blocks.keys[k.WINDOW].key
    if blocks.model.integer(window) and not blocks.where(layout.sliding):
        notes.append(f"The file stores {window}, but llama.cpp gives every block a full cache.")
    return tuple(notes)
