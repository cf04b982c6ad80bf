"""The header of a safetensors file.

| u64 length, little-endian | JSON: {name: {dtype, shape, data_offsets}} | data |
"""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from gguf import GGMLQuantizationType

from ggufscope.errors import FormatError
from ggufscope.formats.ggml_types import TensorType, tensor_type
from ggufscope.formats.header import MAX_DIMS, MAX_NAME_BYTES
from ggufscope.sources.base import Source
from ggufscope.text import byte_size, shorten

# The safetensors library's own limit on a header. An index or a config is smaller still.
MAX_JSON_BYTES = 100_000_000
_LENGTH_BYTES = 8
_START = re.compile(rb"(?s).{5}\0\0\0\{")
_AGAIN = "Download or save the checkpoint again."
# Both formats call these by the same names.
_TYPES = {
    name: tensor_type(GGMLQuantizationType[name])
    for name in ("F64", "F32", "F16", "BF16", "I64", "I32", "I16", "I8")
}


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int
    """From the start of the file."""
    nbytes: int

    @property
    def kind(self) -> TensorType | None:
        """None for a dtype that ggml has no plain type for."""
        return _TYPES.get(self.dtype)


def is_safetensors(start: bytes) -> bool:
    return _START.match(start) is not None


def read_entries(source: Source) -> list[Entry]:
    """In file order. Each lies within the file, apart from the others, and has its shape's size."""
    start = source.read_up_to(0, 64)
    if start.startswith(b"version https://git-lfs"):
        remedy = "Run `git lfs pull` to fetch the real file."
        raise FormatError("it is a Git LFS pointer", source=source.name, remedy=remedy)
    if not is_safetensors(start):
        raise _damaged(source, "it is not a safetensors file")
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    if length > MAX_JSON_BYTES:
        raise _damaged(source, f"its header claims to be {byte_size(length)} long")
    header = _object(source, _parse(source, source.read_at(_LENGTH_BYTES, length)))
    header.pop("__metadata__", None)
    reached = _LENGTH_BYTES + length
    entries = [_entry(source, name, fields, reached) for name, fields in header.items()]
    entries.sort(key=lambda entry: (entry.offset, entry.nbytes))
    for entry in entries:
        if entry.offset < reached:
            raise _damaged(source, f"the data of {shorten(entry.name)} overlaps another tensor's")
        reached = entry.offset + entry.nbytes
        if source.size is not None and reached > source.size:
            raise _damaged(source, f"the file ends before the data of {shorten(entry.name)} does")
    return entries


def read_json(source: Source) -> dict[str, Any]:
    """A checkpoint's config or index."""
    return _object(source, read_any_json(source))


def read_any_json(source: Source) -> object:
    if (source.size or 0) > MAX_JSON_BYTES:
        raise _damaged(source, f"it is over {byte_size(MAX_JSON_BYTES)} of JSON")
    return _parse(source, source.read_up_to(0, source.size or MAX_JSON_BYTES))


def _parse(source: Source, raw: bytes) -> object:
    try:
        return json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise _damaged(source, f"its JSON cannot be read: {shorten(str(error), 80)}") from None


def _object(source: Source, parsed: object) -> dict[str, Any]:
    if not isinstance(parsed, dict):
        raise _damaged(source, "its JSON is not an object")
    return parsed


def _entry(source: Source, name: str, fields: object, data_start: int) -> Entry:
    match fields:
        case {
            "dtype": str(dtype),
            "shape": list(shape),
            "data_offsets": [int(begin), int(end)],
        } if (
            len(name) <= MAX_NAME_BYTES
            and len(shape) <= MAX_DIMS
            and all(type(n) is int and 0 <= n < 2**63 for n in (*shape, begin, end, end - begin))
        ):
            entry = Entry(name, dtype, tuple(shape), data_start + begin, end - begin)
        case _:
            raise _damaged(source, f"the entry for {shorten(name)} is malformed")
    if entry.kind and math.prod(shape) * entry.kind.block_bytes != entry.nbytes:
        raise _damaged(source, f"{shorten(name)} has a size that its shape and type do not give")
    return entry


def _damaged(source: Source, message: str) -> FormatError:
    return FormatError(message, source=source.name, remedy=_AGAIN)
