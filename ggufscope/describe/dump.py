"""The results of `dump` and `get`, as JSON with every field of `gguf-dump --json`, and as CSV."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gguf import GGUFValueType

from ggufscope.describe.grouping import Group, compile_pattern, group_tensors
from ggufscope.describe.summary import Summary, summarize, totals
from ggufscope.formats.ggml_types import BASE_TYPES, BLOCK_SIZES, is_quantizable, is_stored_as
from ggufscope.formats.header import SHORT_ARRAY, Field, Tensor, Value, number_text, row_length
from ggufscope.model.model import Model
from ggufscope.render.json import json_text
from ggufscope.text import dims_text


class Fallback(NamedTuple):
    """Matrices whose rows are not whole blocks of the labelled type."""

    wanted: str
    block_size: int
    tensor_count: int
    row_lengths: list[int]
    types: list[str]
    """What they have instead, commonest first."""


class Dump(NamedTuple):
    model: Model
    summary: Summary
    """Of the whole model, whatever `match` is."""
    match: str | None
    tensors: dict[int, Tensor]
    """Those that match, by their position in the model."""
    groups: tuple[Group, ...]
    fallback: Fallback | None

    @property
    def fields(self) -> tuple[Field, ...]:
        """Every key as gguf-dump lists them, and repeats too."""
        return (*self.model.header.preamble, *self.model.header.fields)


def dump(model: Model, match: str | None, patterns: Iterable[tuple[str, str]]) -> Dump:
    wanted = compile_pattern(match or "", "--match")
    tensors = {index: t for index, t in enumerate(model.tensors) if wanted.search(t.name)}
    summary, groups = summarize(model), group_tensors(tensors.values(), patterns)
    return Dump(model, summary, match, tensors, groups, _fallback(model, summary.file_type))


def _fallback(model: Model, label: str | None) -> Fallback | None:
    if not (wanted := BASE_TYPES.get(label or "")):
        return None
    size = BLOCK_SIZES[wanted]
    unfit = [t for t in model.tensors if row_length(t) % size and is_quantizable(t)]
    if not any(is_stored_as(wanted, tensor) for tensor in unfit):
        return None
    types = [name for name, _ in Counter(tensor.type for tensor in unfit).most_common()]
    return Fallback(wanted, size, len(unfit), sorted(set(map(row_length, unfit))), types)


_Entry = dict[str, Any]
_COLUMNS = "name type elements bytes bits_per_weight dims group shard data_offset bytes_estimated"


def dump_json(result: Dump, *, short: bool, tensors: bool, arrays: bool) -> _Entry:
    model = result.model
    groups = result.groups if tensors and not short else ()
    group_of = {tensor.name: group.name for group in groups for tensor in group.tensors}
    report: _Entry = {
        "filename": model.source.name,
        "endian": model.header.byte_order.upper(),
        "summary": result.summary,
        "fallback": result.fallback._asdict() if result.fallback else None,
        "problems": model.problems,
        "alignment": model.header.alignment,
        "shards": [
            {
                "number": shard.number,
                "filename": shard.source.filename,
                "file_bytes": shard.source.size,
                "data_offset": shard.header.data_offset,
                "tensor_count": len(shard.header.tensors),
            }
            for shard in model.shards.values()
        ],
        "missing_shards": model.missing_shards,
        "metadata": _by_name(
            (field.key, _field(index, field, arrays))
            for index, field in enumerate(() if short else result.fields)
        ),
        "tensors": _by_name(
            (tensor.name, _tensor(index, tensor, group_of[tensor.name]))
            for index, tensor in (result.tensors.items() if groups else ())
        ),
        "groups": [
            {
                "name": group.name,
                "title": group.title,
                "elements": group.elements,
                "bytes": group.nbytes,
                "tensors": [tensor.name for tensor in group.tensors],
            }
            for group in groups
        ],
    }
    if result.match is not None:
        report["match"] = totals(list(result.tensors.values()))
    return report


def dump_rows(result: Dump) -> tuple[Sequence[str], list[tuple[str | int | float | None, ...]]]:
    """The columns, and a row for each tensor in file order."""
    group_of = {tensor.name: group.name for group in result.groups for tensor in group.tensors}
    return _COLUMNS.split(), [
        (
            tensor.name,
            tensor.type,
            tensor.elements,
            tensor.nbytes,
            totals([tensor]).bits_per_weight,
            dims_text(tensor.dims),
            group_of[tensor.name],
            tensor.shard,
            tensor.data_offset,
            str(tensor.size_estimated).lower(),
        )
        for tensor in result.tensors.values()
    ]


def _by_name(entries: Iterable[tuple[str, _Entry]]) -> dict[str, _Entry]:
    """A JSON object cannot repeat a name, so repeats go inside the first."""
    by_name: dict[str, _Entry] = {}
    for name, entry in entries:
        if (first := by_name.setdefault(name, entry)) is not entry:
            first.setdefault("duplicates", []).append(entry)
    return by_name


def _field(index: int, field: Field, arrays: bool) -> _Entry:
    entry: _Entry = {"index": index, "type": field.type.name, "offset": field.offset}
    items = field.items
    if items is not None:
        # gguf-dump gives an empty array no item type.
        entry["array_types"] = [kind.name for kind in field.types[1:]] if len(items) else []
        entry["length"] = len(items)
    if items is None or arrays or len(items) <= SHORT_ARRAY:
        entry["value"] = field.value
    return entry


def _tensor(index: int, tensor: Tensor, group: str) -> _Entry:
    return {
        "index": index,
        "shape": tensor.dims,
        "type": tensor.type,
        "offset": tensor.info_offset,
        "type_id": tensor.type_id,
        "elements": tensor.elements,
        "bytes": tensor.nbytes,
        "bytes_estimated": tensor.size_estimated,
        "data_offset": tensor.data_offset,
        "shard": tensor.shard,
        "group": group,
    }


def pick(field: Field, indexes: list[int] | None) -> Any:
    """The value, one item of it, or a list of several items."""
    if indexes is None or (items := field.items) is None:
        return field.value
    picked = (
        items[indexes].tolist() if isinstance(items, np.ndarray) else [items[i] for i in indexes]
    )
    return picked[0] if len(indexes) == 1 else picked


def exact_text(value: Value, value_type: GGUFValueType) -> str:
    """A string as it is stored, with nothing added; anything else as one line."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return number_text(value, value_type) + "\n"
    return json_text(value) + "\n"
