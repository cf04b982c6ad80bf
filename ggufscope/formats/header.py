"""The records that a GGUF header becomes, the limits on it, and its values on one line."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gguf import GGUFValueType
from numpy.typing import NDArray

from ggufscope.formats.strings import ByteOrder, StringArray
from ggufscope.text import shorten

# The largest real headers, which embed a whole tokenizer.json, stay under 50 MiB.
MAX_HEADER_BYTES = 256 * 2**20
# Real files have well under a thousand keys.
MAX_KEYS = 100_000
# A model with every expert as its own tensor has about 70,000.
MAX_TENSORS = 500_000
# The format's own limit on a key; tensor names are far shorter.
MAX_NAME_BYTES = 65_535
# ggml allows 4 dimensions, and some video models use 5.
MAX_DIMS = 8
# The largest vocabularies have 262,144 tokens and about twice as many merges.
MAX_STRINGS = 2**24
# llama.cpp reads no nested array at all.
MAX_ARRAY_DEPTH = 8
MAX_NESTED_ARRAYS = 100_000
# Sets with one tensor per shard have about 1,100.
MAX_SHARDS = 4096


Array = NDArray[Any] | StringArray | list["Array"]
Value = bool | int | float | str | Array

_SHORT_NAMES = {
    member: member.name.lower()
    .replace("uint", "u")
    .replace("int", "i")
    .replace("float", "f")
    .replace("string", "str")
    for member in GGUFValueType
}


def type_name(value_type: GGUFValueType) -> str:
    """`u32`, `f32`, `bool`, `str`, `array`"""
    return _SHORT_NAMES[value_type]


def plain(value: Value) -> Any:
    """A value as plain Python, with lists for arrays."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, StringArray):
        return list(value)
    return [plain(item) for item in value] if isinstance(value, list) else value


@dataclass(frozen=True, slots=True, eq=False)
class Field:
    """One key and its value."""

    key: str
    types: tuple[GGUFValueType, ...]
    """The value's type, then for an array the type of its items, and so on down."""
    value: Value
    """Numbers in an array are a numpy array, in this machine's byte order."""
    offset: int

    @property
    def type(self) -> GGUFValueType:
        return self.types[0]

    @property
    def items(self) -> Array | None:
        """The value, if it is an array."""
        return None if isinstance(self.value, int | float | str) else self.value

    @property
    def type_text(self) -> str:
        """`u32`, or `str[49152]` for an array."""
        name = type_name(self.types[-1])
        if (items := self.items) is None:
            return name
        return f"{name}[{len(items)}]" + "[]" * (len(self.types) - 2)


@dataclass(frozen=True, slots=True)
class Tensor:
    """One entry of the tensor table."""

    name: str
    dims: tuple[int, ...]
    """Sizes in GGUF order: the fastest axis, which is the row length, comes first."""
    type: str
    """The storage type's name, such as `Q4_K`; `TYPE_<id>` if it has none."""
    type_id: int
    nbytes: int
    size_estimated: bool
    """The type's layout is unknown, so `nbytes` is the gap to whatever follows."""
    data_offset: int
    """Where its data starts, from the start of its own file."""
    info_offset: int
    """Where its entry in the tensor table starts."""
    shard: int = 0
    """Which file of a split model holds it, from 0."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Sizes in numpy order."""
        return self.dims[::-1]

    @property
    def elements(self) -> int:
        return math.prod(self.dims)


def row_length(tensor: Tensor) -> int:
    """A tensor with no dims is one row of one value."""
    return tensor.dims[0] if tensor.dims else 1


class Header(NamedTuple):
    """Everything before the tensor data, with repeated keys and names kept."""

    version: int
    byte_order: ByteOrder
    fields: tuple[Field, ...]
    tensors: tuple[Tensor, ...]
    alignment: int
    end: int
    """Where the tensor table ends."""
    data_offset: int

    def field(self, key: str) -> Field | None:
        return next((field for field in self.fields if field.key == key), None)

    @property
    def preamble(self) -> tuple[Field, ...]:
        """The three numbers that open a file, as the keys that gguf-dump shows them under."""
        return (
            Field("GGUF.version", (GGUFValueType.UINT32,), self.version, 4),
            Field("GGUF.tensor_count", (GGUFValueType.UINT64,), len(self.tensors), 8),
            Field("GGUF.kv_count", (GGUFValueType.UINT64,), len(self.fields), 16),
        )


SHORT_ARRAY = 512
"""Arrays up to this long are shown whole: it covers one value per layer of any model."""
_SHORT_STRING_ARRAY = 16
_PREVIEW_ITEMS = 7


def number_text(number: float, value_type: GGUFValueType) -> str:
    """The shortest text that reads back as the same number of that type."""
    if value_type is GGUFValueType.BOOL:
        return "true" if number else "false"
    return str(float(str(np.float32(number))) if value_type is GGUFValueType.FLOAT32 else number)


def value_text(field: Field, longest: int = 60) -> str:
    """Long strings shortened, and short arrays whole."""
    if isinstance(field.value, str):
        return shorten(field.value, longest)
    # Nested arrays need not share a type, so their numbers are shown as they are.
    return _item_text(field.value, field.types[:2][-1])


def _item_text(value: Value, value_type: GGUFValueType) -> str:
    if isinstance(value, str):
        return f'"{shorten(value, 40)}"'
    if isinstance(value, int | float):
        return number_text(value, value_type)
    most = _SHORT_STRING_ARRAY if isinstance(value, StringArray | list) else SHORT_ARRAY
    shown = value[: most if len(value) <= most else _PREVIEW_ITEMS]
    items = shown.tolist() if isinstance(shown, np.ndarray) else shown
    rest = ", …" if len(shown) < len(value) else ""
    return f"[{', '.join(_item_text(item, value_type) for item in items)}{rest}]"
