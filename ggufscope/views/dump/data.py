"""`dump` as JSON, with every field of `gguf-dump --json` and more, and as CSV."""

from collections.abc import Iterable, Sequence
from typing import Any

from ggufscope.analysis.description.dump import Dump
from ggufscope.analysis.description.summary import totals
from ggufscope.formats.header import Field, Tensor
from ggufscope.formats.preview import SHORT_ARRAY
from ggufscope.text import dims_text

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
