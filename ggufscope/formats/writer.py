"""Writes a GGUF header with other keys. Whatever does not change is copied as bytes.

    | preamble | keys ...         | tensor table | padding | data   |
    | recounted | copied, or new  | copied       | anew    | copied |

A tensor's offset counts from the start of the data, so the table holds wherever that moves.
`gguf.GGUFWriter` cannot do this: it has no way to write an unknown storage type, an empty array,
a name that is not UTF-8, or a version other than its own.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from gguf import GGUFValueType

from ggufscope.formats.header import Header
from ggufscope.formats.strings import LENGTH, ByteOrder
from ggufscope.text import encode

_KEY_COUNT_AT = 16
_MARKS = {"little": "<", "big": ">"}


def number_type(value_type: GGUFValueType) -> np.dtype[Any]:
    return np.dtype(value_type.name.lower())


def pack_key(key: str, value_type: GGUFValueType, value: Any, order: ByteOrder) -> bytes:
    """Return a key as a file stores it. For an array, `value_type` is that of its items."""
    mark = _MARKS[order]
    items: Any
    if isinstance(value, int | float | str):
        items, opening = [value], struct.pack(f"{mark}I", value_type)
    else:
        items = value
        opening = struct.pack(f"{mark}IIQ", GGUFValueType.ARRAY, value_type, len(items))
    if value_type is GGUFValueType.STRING:
        body = _pack_strings(items, order)
    else:
        stored = number_type(value_type).newbyteorder("<" if order == "little" else ">")
        body = np.asarray(items, stored).tobytes()
    return _pack_strings([key], order) + opening + body


def _pack_strings(texts: Iterable[str], order: ByteOrder) -> bytes:
    return b"".join(LENGTH[order].pack(len(raw)) + raw for raw in map(encode, texts))


def stored_keys(raw: bytes, header: Header) -> Iterator[tuple[str, bytes]]:
    """Yield each key's name, with the key as `raw`, the start of its file, stores it."""
    starts = [*(field.offset for field in header.fields), _table_offset(header)]
    for field, (start, end) in zip(header.fields, pairwise(starts), strict=True):
        yield field.key, raw[start:end]


def _table_offset(header: Header) -> int:
    return header.tensors[0].info_offset if header.tensors else header.end


def with_keys(raw: bytes, header: Header, packed: Mapping[str, bytes | None]) -> bytes:
    """Return `raw`, a file up to its data, with each of these keys replaced, added or removed.

    A key keeps its place and loses its repeats. A new one goes last, and None removes one.
    """
    waiting = dict(packed)
    entries = [waiting.pop(k, None) if k in packed else old for k, old in stored_keys(raw, header)]
    kept = [entry for entry in (*entries, *waiting.values()) if entry is not None]
    count, table = (
        LENGTH[header.byte_order].pack(len(kept)),
        raw[_table_offset(header) : header.end],
    )
    written = b"".join((raw[:_KEY_COUNT_AT], count, *kept, table))
    if len(written) == header.end:
        return written + raw[header.end :]
    if len(raw) < header.data_offset:  # a file with no tensors need not be padded
        return written
    return written + bytes(-len(written) % header.alignment)
