"""The records that a GGUF header becomes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gguf import GGUFValueType
from numpy.typing import NDArray

from ggufscope.formats.strings import ByteOrder, StringArray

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
