"""Reads a GGUF header through the gguf package. No other module touches `GGUFReader`.

    | "GGUF" | u32 version | u64 tensors | u64 keys | keys ... | tensors ... | padding | data |
    key:    | string name | u32 type | value |
    array:  | u32 item type | u64 count | items ... |
    tensor: | string name | u32 rank | u64 dims ... | u32 type | u64 offset |

Upstream's parse loop runs as it is. The overrides feed it bytes from any source, check each
length before using it, keep an array as one span, and record what upstream would raise on. Only
in a table of thousands of tensors are sound entries unpacked without it.
"""

import io
import math
import struct
from bisect import bisect_right
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from gguf import GGUFEndian, GGUFReader, GGUFValueType, ReaderField
from numpy.typing import NDArray

from ggufscope.errors import FormatError
from ggufscope.formats.ggml_types import CONFLICTING_TYPE_IDS, has_foreign_layout, tensor_type
from ggufscope.formats.header import (
    MAX_ARRAY_DEPTH,
    MAX_DIMS,
    MAX_HEADER_BYTES,
    MAX_KEYS,
    MAX_NAME_BYTES,
    MAX_NESTED_ARRAYS,
    MAX_STRINGS,
    MAX_TENSORS,
    Array,
    Field,
    Header,
    Tensor,
    Value,
)
from ggufscope.formats.identify import (
    COPY_AS_BINARY,
    SAMPLE_BYTES,
    join_remedy,
    require_gguf,
    text_damage,
)
from ggufscope.formats.strings import (
    LENGTH,
    LENGTH_BYTES,
    RUN,
    ByteOrder,
    RunFinder,
    StringArray,
)
from ggufscope.sources.base import Source
from ggufscope.text import byte_size, decode, shorten

ALIGNMENT_KEY = "general.alignment"
_SMALLEST_KEY = 13
_SMALLEST_TENSOR = 24
_ARRAY_PREAMBLE = 12
# Below this many strings, searching a window costs more than it saves.
_FINDER_PAYS_FROM = 4096

# Upstream makes six arrays for each tensor. From this many on, that is most of a command's time.
_UNPACKED_FROM = 2048

_STEP = 2**20
_PREAMBLE = 24
# Room for most headers, so that they are moved only once. Room costs nothing until it is filled.
_LEAST_ROOM = 2**23
# A view would keep the whole buffer alive, in each of a thousand shards.
_COPIED_BELOW = 2**16
_GET_IT_AGAIN = "The file is cut short or damaged: download or convert it again."

_Types = tuple[GGUFValueType, ...]
_Entry = tuple[str, tuple[int, ...], int, int, int]
"""A tensor's name, dims, type and offset in the data, and where this entry starts."""


def read_header(source: Source) -> Header:
    """The header of one file. Raises FormatError, with the byte offset, if it cannot be read."""
    try:
        buffer = _Buffer(source)
        require_gguf(source, bytes(buffer.data[:4096]))
        return _Reader(buffer).header()
    finally:
        source.end_header()


def valid_alignment(field: Field) -> int | None:
    """The field's value, if it is an alignment that ggml accepts."""
    value = field.value
    if field.type is GGUFValueType.UINT32 and isinstance(value, int) and value.bit_count() == 1:
        return value
    return None


@cache
def _in_order(dtype: Any, order: Literal["I", "S", "<"]) -> np.dtype[Any]:
    return np.dtype(dtype).newbyteorder(order)  # type: ignore[no-any-return]


@lru_cache(maxsize=128)
def _blank_name(size: int) -> tuple[NDArray[np.uint64], NDArray[np.uint8]]:
    return np.array([size], np.uint64), np.zeros(size, np.uint8)


class _Buffer:
    """The start of a file, read as far as the parser needs: forwards only, so a pipe will do."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.data = memoryview(source.read_ahead(0, _PREAMBLE, _STEP))
        """What has been read. Replaced whenever more is."""
        self._room = np.empty(0, np.uint8)
        self.reading = "the file's preamble"
        """What the parser is in the middle of, for messages."""

    def take(self, offset: int, size: int) -> bytes | memoryview:
        if offset + size > len(self.data):
            self.require(offset, size)
        view = self.data[offset : offset + size]
        return view.tobytes() if size < _COPIED_BELOW else view

    def require(self, offset: int, size: int) -> None:
        """Make `size` bytes at `offset` available, or say why they cannot be."""
        end = offset + size
        if end <= len(self.data):
            return
        if self.source.size is not None and end > self.source.size:
            raise self._cut(offset, size, self.source.size)
        if end > MAX_HEADER_BYTES:
            raise self.error(
                f"{self.reading} would take the header past the limit of "
                f"{byte_size(MAX_HEADER_BYTES)}",
                offset,
            )
        # Doubling keeps the requests for a remote header few, and what is wasted below its size.
        target = min(end + _STEP + (end if self.source.remote else 0), MAX_HEADER_BYTES)
        have = len(self.data)
        self._append(self.source.read_ahead(have, end - have, target - have))
        if end > len(self.data):
            raise self._cut(offset, size, len(self.data))

    def error(self, message: str, offset: int) -> FormatError:
        remedy = join_remedy(self.source.filename) or _GET_IT_AGAIN
        if damage := text_damage(self.source, bytes(self.data[:SAMPLE_BYTES])):
            message, remedy = f"{damage}; {message}", COPY_AS_BINARY
        return FormatError(message, source=self.source.name, offset=offset, remedy=remedy)

    def _append(self, more: bytes) -> None:
        have, total = len(self.data), len(self.data) + len(more)
        if total > len(self._room):
            self._room = np.empty(
                max(total, min(2 * total, MAX_HEADER_BYTES), _LEAST_ROOM), np.uint8
            )
            self._room[:have] = self.data
        self._room[have:total] = memoryview(more)
        self.data = self._room.data[:total].toreadonly()

    def _cut(self, offset: int, size: int, file_size: int) -> FormatError:
        return self.error(
            f"the header is incomplete: the file ends after {file_size:,} bytes, "
            f"but {self.reading} needs {offset + size - file_size:,} or more beyond that",
            offset,
        )


class _NoFile(io.BytesIO):
    def fileno(self) -> int:
        """To `mmap` this means plain memory."""
        return -1


class _Reader(GGUFReader):
    def __init__(self, buffer: _Buffer) -> None:
        self._buffer = buffer
        self._fields: list[Field] = []
        self._tensors: list[Tensor] = []
        self._entries: list[_Entry] = []
        self._name = ""
        self._value: Value = 0
        self._nested_arrays = 0
        self._end = 0
        self._in_tensor_table = False
        # The constructor insists on mapping something, but reads only through `_get`. The model
        # stays unmapped: it may be a URL or a pipe, or shrink as we read.
        super().__init__(_NoFile(b"\0"))  # type: ignore[arg-type]

    def header(self) -> Header:
        return Header(
            version=int(self._get(4, np.uint32)[0]),
            byte_order=self._order,
            fields=tuple(self._fields),
            tensors=tuple(self._tensors),
            alignment=self.alignment,
            end=self._end,
            data_offset=self.data_offset,
        )

    @cached_property
    def _order(self) -> ByteOrder:
        return "big" if self.endianess is GGUFEndian.BIG else "little"

    def _get(
        self,
        offset: int,
        dtype: Any,
        count: int = 1,
        override_order: Literal["I", "S", "<"] | None = None,
    ) -> NDArray[Any]:
        """A view, which must not outlive the reader: it keeps the whole buffer alive."""
        item, buffer = _in_order(dtype, override_order or self.byte_order), self._buffer
        if offset + (size := item.itemsize * int(count)) > len(buffer.data):
            buffer.require(offset, size)
        return np.ndarray(count, item, buffer.data, offset)

    def _get_str(self, offset: int) -> tuple[NDArray[np.uint64], NDArray[np.uint8]]:
        """A key's or tensor's name. Upstream gets zeros, since it raises on invalid UTF-8."""
        size = int.from_bytes(self._buffer.take(offset, LENGTH_BYTES), self._order)
        self._within(size, MAX_NAME_BYTES, "bytes of name", offset)
        self._name = decode(bytes(self._buffer.take(offset + LENGTH_BYTES, size)))
        if self._in_tensor_table:  # upstream goes on to read as many dims as this says
            rank = int.from_bytes(self._buffer.take(offset + LENGTH_BYTES + size, 4), self._order)
            self._within(rank, MAX_DIMS, "dimensions", offset)
        return _blank_name(size)

    def _build_fields(self, offs: int, count: int) -> int:
        count = int(count)
        self._buffer.reading = "the list of keys"
        self._within(count, MAX_KEYS, "keys", 16)
        self._buffer.require(offs, count * _SMALLEST_KEY)
        for index in range(count):
            self._buffer.reading = f"key {index + 1} of {count}"
            offs = super()._build_fields(offs, 1)
        return offs

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[NDArray[Any]], list[int], list[GGUFValueType]]:
        self._buffer.reading = f"the value of {shorten(self._name)}"
        value_type = self._value_type(orig_offs - 4)
        types: _Types = (value_type,)
        if value_type is GGUFValueType.ARRAY:
            self._value, types, end = self._array(orig_offs, depth=1)
        elif value_type is GGUFValueType.STRING:
            size = int(self._get(orig_offs, np.uint64)[0])
            self._value = decode(bytes(self._buffer.take(orig_offs + LENGTH_BYTES, size)))
            end = orig_offs + LENGTH_BYTES + size
        else:
            number = self._get(orig_offs, self.gguf_scalar_to_np[value_type])
            self._value, end = number.item(), orig_offs + number.nbytes
        return end - orig_offs, [], [], list(types)

    def _push_field(self, field: ReaderField, skip_sum: bool = False) -> int:
        if not skip_sum:  # one of the three numbers in the preamble
            return super()._push_field(field)
        record = Field(self._name, tuple(field.types), self._value, field.offset)
        self._fields.append(record)
        if record.key == ALIGNMENT_KEY:
            self.alignment = valid_alignment(record) or self.alignment
        return 0

    def _build_tensor_info(self, offs: int, count: int) -> tuple[int, list[ReaderField]]:
        count = int(count)
        self._buffer.reading = "the tensor table"
        self._within(count, MAX_TENSORS, "tensors", 8)
        self._buffer.require(offs, count * _SMALLEST_TENSOR)
        self._in_tensor_table = True
        while len(self._entries) < count:
            self._buffer.reading = f"entry {len(self._entries) + 1} of the tensor table"
            offs, [entry] = super()._build_tensor_info(offs, 1)
            dims, [type_id], [start] = (part.tolist() for part in entry.parts[3:])
            self._entries.append((self._name, tuple(dims), type_id, start, entry.offset))
            if count >= _UNPACKED_FROM:
                offs = self._unpack_entries(offs, count - len(self._entries))
        self._end = offs
        return offs, []

    def _unpack_entries(self, offset: int, count: int) -> int:
        """Stops at an entry that is not yet in memory or is past a limit, which upstream reads."""
        data, mark = self._buffer.data, "<" if self._order == "little" else ">"
        length_at, rank_at = LENGTH[self._order].unpack_from, struct.Struct(f"{mark}I").unpack_from
        tails = [struct.Struct(f"{mark}{rank}QIQ") for rank in range(MAX_DIMS + 1)]
        with suppress(struct.error, IndexError):
            for _ in range(count):
                if (size := length_at(data, offset)[0]) > MAX_NAME_BYTES:
                    break
                after = offset + LENGTH_BYTES + size
                tail = tails[rank_at(data, after)[0]]
                numbers = tail.unpack_from(data, after + 4)
                name = decode(data[after - size : after].tobytes())
                self._entries.append((name, numbers[:-2], numbers[-2], numbers[-1], offset))
                offset = after + 4 + tail.size
        return offset

    def _build_tensors(self, start_offs: int, fields: list[ReaderField]) -> None:
        entries, start_offs = self._entries, int(start_offs)
        boundaries = sorted(entry[3] for entry in entries)

        def tensor(entry: _Entry, foreign: bool = False) -> Tensor:
            name, dims, type_id, within, place = entry
            kind, start = tensor_type(type_id, foreign), start_offs + within
            if known := kind.known:
                size = math.prod(dims) * kind.block_bytes // kind.block_size
            elif (following := bisect_right(boundaries, within)) < len(boundaries):
                size = boundaries[following] - within
            else:
                size = max(0, (self._buffer.source.size or 0) - start)
            return Tensor(name, dims, kind.name, kind.id, size, not known, start, place)

        self._tensors = [*map(tensor, entries)]
        for type_id in CONFLICTING_TYPE_IDS:
            places = [at for at, found in enumerate(self._tensors) if found.type_id == type_id]
            by_gaps = [tensor(entries[at], foreign=True) for at in places]
            if by_gaps and has_foreign_layout(by_gaps, int(self.alignment)):
                for at, found in zip(places, by_gaps, strict=True):
                    self._tensors[at] = found

    def _value_type(self, offset: int) -> GGUFValueType:
        number = int(self._get(offset, np.uint32)[0])
        try:
            return GGUFValueType(number)
        except ValueError:
            message = f"{self._buffer.reading} has the unknown value type {number}"
            raise self._buffer.error(message, offset) from None

    def _array(self, offset: int, depth: int) -> tuple[Array, _Types, int]:
        """An array's items, its types, and the offset after it."""
        item_type = self._value_type(offset)
        count = int(self._get(offset + 4, np.uint64)[0])
        start = offset + _ARRAY_PREAMBLE
        types = (GGUFValueType.ARRAY, item_type)
        if item_type is GGUFValueType.STRING:
            strings, end = self._strings(start, count)
            return strings, types, end
        if item_type is GGUFValueType.ARRAY:
            return self._nested(start, count, depth + 1)
        native = np.dtype(self.gguf_scalar_to_np[item_type])
        item = native.newbyteorder(self.byte_order)
        stored = np.frombuffer(self._buffer.take(start, item.itemsize * count), item)
        numbers = stored.astype(native, copy=False)
        return numbers, types, start + numbers.nbytes

    def _nested(self, offset: int, count: int, depth: int) -> tuple[Array, _Types, int]:
        self._nested_arrays += count
        self._within(depth, MAX_ARRAY_DEPTH, "levels of nesting", offset)
        self._within(self._nested_arrays, MAX_NESTED_ARRAYS, "nested arrays", offset)
        arrays: list[Array] = []
        first_types: _Types = (GGUFValueType.ARRAY,)
        for index in range(count):
            array, types, offset = self._array(offset, depth)
            arrays.append(array)
            if index == 0:
                first_types = types
        return arrays, (GGUFValueType.ARRAY, *first_types), offset

    def _strings(self, start: int, count: int) -> tuple[StringArray, int]:
        buffer = self._buffer
        self._within(count, MAX_STRINGS, "strings", start - LENGTH_BYTES)
        buffer.require(start, count * LENGTH_BYTES)
        finder = RunFinder() if count >= _FINDER_PAYS_FROM and self._order == "little" else None
        runs: list[int] = []
        offset = start
        while (left := count - RUN * len(runs)) > 0:
            found, end = finder.skip(buffer.data, offset, left // RUN) if finder else ([], offset)
            if found:
                runs += found
                offset = end
            else:
                runs.append(offset)
                offset = self._walk(offset, min(left, RUN))
        span = buffer.take(start, offset - start)
        return StringArray(span, count, [*runs, offset], self._order), offset

    def _walk(self, offset: int, count: int) -> int:
        """The offset after so many strings."""
        buffer, length_at = self._buffer, LENGTH[self._order].unpack_from
        for _ in range(count):
            if offset + LENGTH_BYTES > len(buffer.data):
                buffer.require(offset, LENGTH_BYTES)
            size = LENGTH_BYTES + length_at(buffer.data, offset)[0]
            if offset + size > len(buffer.data):
                buffer.require(offset, size)
            offset += size
        return offset

    def _within(self, count: int, limit: int, what: str, offset: int) -> None:
        if count > limit:
            message = f"{self._buffer.reading} claims {count:,} {what}; the limit is {limit:,}"
            raise self._buffer.error(message, offset)
