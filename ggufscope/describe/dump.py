"""`dump` and `get`: their results, the columns of the tensor tables, and the JSON and CSV."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from gguf import GGUFValueType

from ggufscope.describe.grouping import Group, compile_pattern, describe, group_tensors
from ggufscope.describe.memory.weights import totals
from ggufscope.describe.summary import Summary, for_model_card, summarize, without_folders
from ggufscope.formats.ggml_types import BASE_TYPES, BLOCK_SIZES, is_quantizable, is_stored_as
from ggufscope.formats.header import SHORT_ARRAY, Field, Tensor, Value, number_text, row_length
from ggufscope.formats.strings import StringArray
from ggufscope.model.model import Model
from ggufscope.model.state_dict import original_shape
from ggufscope.render.document import Column, Table, Text, bits, code, number, size_text
from ggufscope.render.json import json_text
from ggufscope.text import dims_text, rounded_count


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
    for_card: bool = False
    """Whether it may be published, and so shows no local path."""

    @property
    def fields(self) -> tuple[Field, ...]:
        """Every key as gguf-dump lists them, and repeats too."""
        return (*self.model.header.preamble, *self.model.header.fields)

    def shown(self, field: Field) -> Field:
        """The field as the report may show it. Tokens and templates hold no paths."""
        if not self.for_card or field.key.startswith("tokenizer."):
            return field
        if isinstance(field.value, StringArray):
            # One more than is ever shown, so that a longer array still reads as cut.
            first = field.value[: SHORT_ARRAY + 1]
            return replace(field, value=cast("Value", [without_folders(item) for item in first]))
        if isinstance(field.value, str):
            return replace(field, value=without_folders(field.value))
        return field

    def rows(self, by_group: bool = False) -> list["TensorRow"]:
        """The tensors that match, in file order or group after group."""
        positions = {id(tensor): position for position, tensor in self.tensors.items()}
        rows = [
            TensorRow(positions[id(tensor)], tensor, group, original_dims(self.model, tensor))
            for group in self.groups
            for tensor in group.tensors
        ]
        return rows if by_group else sorted(rows, key=lambda row: row.position)


def dump(
    model: Model, match: str | None, patterns: Iterable[tuple[str, str]], for_card: bool = False
) -> Dump:
    wanted = compile_pattern(match or "", "--match")
    tensors = {index: t for index, t in enumerate(model.tensors) if wanted.search(t.name)}
    summary, groups = summarize(model), group_tensors(tensors.values(), patterns)
    summary = for_model_card(summary) if for_card else summary
    return Dump(
        model, summary, match, tensors, groups, _fallback(model, summary.file_type), for_card
    )


def original_dims(model: Model, tensor: Tensor) -> tuple[int, ...] | None:
    """Return the dims that ComfyUI-GGUF restores, in GGUF order, if the file states them."""
    shape = original_shape(model, tensor)
    return None if shape is None else shape[::-1]


def _fallback(model: Model, label: str | None) -> Fallback | None:
    if not (wanted := BASE_TYPES.get(label or "")):
        return None
    size = BLOCK_SIZES[wanted]
    unfit = [t for t in model.tensors if row_length(t) % size and is_quantizable(t)]
    if not any(is_stored_as(wanted, tensor) for tensor in unfit):
        return None
    types = [name for name, _ in Counter(tensor.type for tensor in unfit).most_common()]
    return Fallback(wanted, size, len(unfit), sorted(set(map(row_length, unfit))), types)


class TensorRow(NamedTuple):
    position: int
    tensor: Tensor
    group: Group
    original_dims: tuple[int, ...] | None = None


class TensorColumn(NamedTuple):
    """One fact about a tensor, in each form that some table has."""

    value: Callable[[TensorRow], str | int | float | None]
    """For CSV."""
    column: Column
    cell: Callable[[TensorRow], Text] | None = None
    """For a terminal or a page; by default, the value."""
    gguf_dump: tuple[Column, Callable[[TensorRow], Text]] | None = None
    """For the Markdown that follows gguf-dump's, where its title or text is another."""


def _bits(row: TensorRow) -> float | None:
    return 8 * row.tensor.nbytes / row.tensor.elements if row.tensor.elements else None


def _estimate_mark(row: TensorRow) -> str:
    return " (estimate)" if row.tensor.size_estimated else ""


TENSOR_COLUMNS = {
    "position": TensorColumn(lambda r: r.position, Column("T_ID", right=True)),
    "name": TensorColumn(
        lambda r: r.tensor.name,
        Column("Tensor"),
        lambda r: code(r.tensor.name),
        (Column("Tensor Layer Name"), lambda r: code(r.tensor.name)),
    ),
    "group": TensorColumn(lambda r: r.group.name, Column("Group"), lambda r: r.group.title),
    "role": TensorColumn(
        lambda r: describe(r.tensor.name),
        Column("Role"),
        gguf_dump=(Column("Human Friendly Tensor Layer Name"), lambda r: describe(r.tensor.name)),
    ),
    "type": TensorColumn(lambda r: r.tensor.type, Column("Type", main=True)),
    "dims": TensorColumn(
        lambda r: dims_text(r.tensor.dims),
        Column("Dims", right=True),
        lambda r: number(dims_text(r.tensor.dims), r.tensor.elements),
        (Column("Dims (GGUF order)"), lambda r: code(dims_text(r.tensor.dims))),
    ),
    "original_dims": TensorColumn(
        lambda r: "" if r.original_dims is None else dims_text(r.original_dims),
        Column("Original dims", right=True),
    ),
    "elements": TensorColumn(
        lambda r: r.tensor.elements,
        Column("Elements", right=True, total="count"),
        lambda r: f"{r.tensor.elements:,}",
        (
            Column("Elements", right=True),
            lambda r: f"({rounded_count(r.tensor.elements)}) {r.tensor.elements}",
        ),
    ),
    "bytes": TensorColumn(
        lambda r: r.tensor.nbytes,
        Column("Size", right=True, total="bytes"),
        lambda r: number(size_text(r.tensor), r.tensor.nbytes),
        (Column("Data Size (B)", right=True), lambda r: f"{r.tensor.nbytes:#x}{_estimate_mark(r)}"),
    ),
    "bits_per_weight": TensorColumn(
        _bits,
        Column("Bits", right=True),
        lambda r: bits(_bits(r)),
        (Column("BPW", right=True), lambda r: bits(_bits(r), 4) + _estimate_mark(r)),
    ),
    "shard": TensorColumn(
        lambda r: r.tensor.shard, Column("Shard", right=True), lambda r: str(r.tensor.shard + 1)
    ),
    "data_offset": TensorColumn(
        lambda r: r.tensor.data_offset,
        Column("Data Offset (B)", right=True),
        lambda r: f"{r.tensor.data_offset:#x}",
    ),
    "bytes_estimated": TensorColumn(
        lambda r: str(r.tensor.size_estimated).lower(), Column("Estimated")
    ),
}
"""By their names in the CSV."""
_IN_CSV = "name type elements bytes bits_per_weight dims group shard data_offset bytes_estimated"


def tensor_table(rows: Sequence[TensorRow], names: str, *, like_gguf_dump: bool = False) -> Table:
    """A table with the columns that `names` lists, with spaces between.

    Original dims follow the stored ones, if any row has them.
    """
    if any(row.original_dims for row in rows):
        names = names.replace("dims", "dims original_dims")

    def form(one: TensorColumn) -> tuple[Column, Callable[[TensorRow], Text]]:
        usual = one.column, one.cell or (lambda row: str(one.value(row)))
        return one.gguf_dump if like_gguf_dump and one.gguf_dump else usual

    forms = [form(TENSOR_COLUMNS[name]) for name in names.split()]
    cells = [[cell(row) for _, cell in forms] for row in rows]
    return Table([column for column, _ in forms], cells, [row.tensor.name for row in rows])


def dump_sheet(result: Dump) -> tuple[list[str], list[list[str | int | float | None]]]:
    """For CSV: the columns, and a row for each tensor in file order."""
    rows = result.rows()
    names = _IN_CSV.split() + ["original_dims"] * any(row.original_dims for row in rows)
    values = [TENSOR_COLUMNS[name].value for name in names]
    return names, [[value(row) for value in values] for row in rows]


_Entry = dict[str, Any]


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
            (tensor.name, _tensor(model, index, tensor, group_of[tensor.name]))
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


def _tensor(model: Model, index: int, tensor: Tensor, group: str) -> _Entry:
    entry = {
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
    original = original_dims(model, tensor)
    return entry if original is None else entry | {"original_dims": original}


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
