"""A model with edits applied in memory, which can be checked and compared before it is written."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from gguf import GGUFValueType

from ggufscope.errors import UsageError
from ggufscope.formats.header import Field, Header, type_name
from ggufscope.formats.reader import ALIGNMENT_KEY, valid_alignment
from ggufscope.formats.strings import ByteOrder
from ggufscope.formats.writer import number_type, pack_key, stored_keys, with_keys
from ggufscope.model.edits import Edit, Item
from ggufscope.model.model import Model
from ggufscope.model.shards import claimed_count
from ggufscope.sources.base import Source
from ggufscope.text import shorten


class EditedSource(Source):
    """A new header, followed by the original file from `data_offset` on."""

    size: int

    def __init__(
        self, original: Source, head: bytes, data_offset: int, shards: Mapping[str, Source]
    ) -> None:
        """`shards` has the files of its set by name, edited or not."""
        self.original, self.head, self.data_offset = original, head, data_offset
        self.name, self.filename, self.remote = original.name, original.filename, original.remote
        self.has_outside_template = original.has_outside_template
        self.size = len(head) + max(0, (original.size or 0) - data_offset)
        self._shards = shards

    def read_up_to(self, offset: int, size: int) -> bytes:
        start = self.head[offset : offset + size]
        if len(start) == size or self.size == len(self.head):
            return start
        within = self.data_offset + max(0, offset - len(self.head))
        return start + self.original.read_up_to(within, size - len(start))

    def sibling(self, filename: str) -> Source:
        return self._shards.get(filename) or self.original.sibling(filename)

    def other_shards(self) -> list[Source]:
        listed = self.original.other_shards()
        return [self._shards.get(other.filename, other) for other in listed]


@dataclass(frozen=True, slots=True)
class Draft:
    original: Model
    model: Model
    """As it would be once written."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """For each key that an edit changed, where that edit came from."""

    def apply(self, edits: Iterable[Edit], reason: str) -> Self:
        """Return the draft with these edits, or itself if they change nothing.

        Raises UsageError if one does not fit its key.
        """
        by_key = defaultdict(list)
        for edit in edits:
            by_key[edit.key].append(edit)
        draft = self
        for batch in zip_longest(*by_key.values()):  # each has a key at most once
            model, keys = _edited(draft.model, [edit for edit in batch if edit])
            if keys:
                reasons = {**draft.reasons, **dict.fromkeys(keys, reason)}
                draft = replace(draft, model=model, reasons=reasons)
        return draft


def _edited(model: Model, edits: Sequence[Edit]) -> tuple[Model, list[str]]:
    """Return the edited model, and the keys that changed.

    The first shard holds the metadata. Another is edited only if it stores the key too.
    """
    shards: dict[str, Source] = {}
    first, keys = min(model.shards), []
    for number, (_, source, header) in model.shards.items():
        shards[source.filename] = source
        fields = {field.key: field for field in reversed(header.fields)}
        if not (own := [edit for edit in edits if number == first or edit.key in fields]):
            continue
        raw, stored = _head(source, header), defaultdict(list)
        for key, entry in stored_keys(raw, header):
            stored[key].append(entry)
        packed = {edit.key: _packed(edit, fields.get(edit.key), header.byte_order) for edit in own}
        keys += [key for key, entry in packed.items() if stored[key] != ([entry] if entry else [])]
        if isinstance(source, EditedSource):
            original, data_offset = source.original, source.data_offset
        else:
            original, data_offset = source, header.data_offset
        head = with_keys(raw, header, packed)
        shards[source.filename] = EditedSource(original, head, data_offset, shards)
    if not keys:
        return model, []
    layout_keys = [key for key in keys if key == ALIGNMENT_KEY or key.startswith("split.")]
    if layout_keys and model.shard_count > 1 and layout_keys != [ALIGNMENT_KEY]:
        raise _moves_data(layout_keys[-1], model)
    edited = Model(shards[model.shards[first].source.filename])
    alignment = edited.fields.get(ALIGNMENT_KEY)
    is_invalid = ALIGNMENT_KEY in keys and alignment and not valid_alignment(alignment)
    if layout_keys and (is_invalid or _layout(edited) != _layout(model)):
        raise _moves_data(layout_keys[0], model)
    return edited, keys


def _head(source: Source, header: Header) -> bytes:
    if isinstance(source, EditedSource):
        return source.head
    return source.read_at(0, min(header.data_offset, source.size or header.data_offset))


def _layout(model: Model) -> tuple[int, ...]:
    return claimed_count(model.header), *(s.header.alignment for s in model.shards.values())


def _moves_data(key: str, model: Model) -> UsageError:
    return UsageError(
        f"{key} says where the tensors lie, and `fix` never moves one",
        source=model.source.name,
        remedy="Split or merge with llama-gguf-split; for another alignment, convert again.",
    )


def _packed(edit: Edit, stored: Field | None, order: ByteOrder) -> bytes | None:
    if edit.action == "remove":
        return None
    value: Any = edit.value
    items = value if isinstance(value, tuple) else (value,)
    if (value_type := edit.type) is None:
        value_type, value = _copy_of_array(edit, stored)
    for item in items:
        _require_fit(edit.key, value_type, item)
    for index, item in zip(edit.indexes, items, strict=False):
        value[index] = item
    return pack_key(edit.key, value_type, value, order)


def _copy_of_array(edit: Edit, stored: Field | None) -> tuple[GGUFValueType, Any]:
    if stored is None or stored.items is None or stored.types[1] is GGUFValueType.ARRAY:
        raise UsageError(f"{edit.key} is not an array in this file", remedy="Set the whole key.")
    if beyond := [index for index in edit.indexes if not 0 <= index < len(stored.items)]:
        cause = f"{edit.key} is {stored.type_text}, so it has no item {beyond[0]}"
        raise UsageError(cause, remedy="Items count from 0.")
    items = stored.items
    return stored.types[1], items.copy() if isinstance(items, np.ndarray) else list(items)


def _require_fit(key: str, value_type: GGUFValueType, value: Item | None) -> None:
    """Raise UsageError unless the type holds the value as it is. A float may be rounded."""
    if value_type is GGUFValueType.STRING:
        fits, takes = isinstance(value, str), "text"
    elif value_type is GGUFValueType.BOOL:
        fits, takes = isinstance(value, bool), "true or false"
    elif (stored := number_type(value_type)).kind == "f":
        limits = np.finfo(stored)
        least, most = float(limits.smallest_subnormal), float(limits.max)
        size = abs(value) if isinstance(value, int | float) and type(value) is not bool else -1
        # A model may mean infinity, but not a number that rounds to it, or to zero.
        fits = size in (0, math.inf) or least / 2 < size <= most or size != size
        takes = f"a number such as 0.5 or 1e-5, up to {most:.3g}"
    else:
        whole = np.iinfo(stored)
        fits = type(value) is int and whole.min <= value <= whole.max
        takes = f"a whole number from {whole.min:,} to {whole.max:,}"
    if not fits:
        cause = f"{key} is {type_name(value_type)}, which cannot hold {shorten(repr(value))}"
        raise UsageError(cause, remedy=f"Give {takes}.")
