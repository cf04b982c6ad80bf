"""A tensor's values, read a part at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from ggufscope.errors import FormatError
from ggufscope.formats.ggml_types import TensorType, tensor_type
from ggufscope.formats.header import Tensor
from ggufscope.formats.strings import ByteOrder
from ggufscope.model.model import Model
from ggufscope.sources.base import Source
from ggufscope.values import fast
from ggufscope.values.decode import Numbers, decode, decoded_dtype
from ggufscope.values.fast import LANES, TILE
from ggufscope.values.obstacles import unreadable_reason, unreadable_reasons

PIECE = 2**19
"""Values decoded at once: few enough for a core's cache, enough to hide Python's overhead."""
SPAN = 2**20
"""Values read at once, as one thread's job."""
# Each read is a request. Two F32 spans on each thread still come to under 100 MiB.
_REMOTE_SPAN = 2**21
LONGEST_GAP = 4096
"""One read for several tensors goes through padding this long, but not through other tensors."""


class KernelInput(NamedTuple):
    """Values as a kernel takes them."""

    decoder: int
    raw: NDArray[np.uint8]
    kind: TensorType

    @property
    def arguments(self) -> tuple[int, NDArray[np.uint8], int]:
        """The decoder's address, the bytes that it reads, and how many of them make a tile."""
        return self.decoder, self.raw, TILE // self.kind.block_size * self.kind.block_bytes

    def decoded(self) -> Numbers:
        """For the numpy path, when a kernel gives up: a pipe cannot be read again."""
        return decode(self.raw, self.kind, "little")

    def pieces(self) -> Iterator[Numbers]:
        """The same, PIECE at a time."""
        step = PIECE // self.kind.block_size * self.kind.block_bytes
        return (decode(self.raw[a:b], self.kind, "little") for a, b in spans(len(self.raw), step))


def kernel_input(values: Numbers) -> KernelInput | None:
    """Of a flat array, or None if no kernel can take it."""
    decoder = fast.decoder("F32")
    if decoder is None or values.dtype != np.float32 or values.size % LANES:
        return None
    kind = tensor_type(GGMLQuantizationType.F32)
    return KernelInput(decoder, np.ascontiguousarray(values).view(np.uint8), kind)


class Values(ABC):
    """Numbers in numpy order, addressed by flat index."""

    shape: tuple[int, ...]

    @abstractmethod
    def read(self, start: int, stop: int) -> Numbers:
        """A flat array, which the caller must not change."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """How many values are best read at once."""
        return SPAN

    def pieces(self, start: int, stop: int) -> Iterator[Numbers]:
        """The same values as `read`, PIECE at a time."""
        values = self.read(start, stop)
        return (values[at : at + PIECE] for at in range(0, stop - start, PIECE))

    def feed(self, start: int, stop: int) -> KernelInput | None:
        """The same values as `read`, undecoded. None, with nothing read, if no kernel has them."""
        return None


def spans(size: int, step: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + step, size)) for start in range(0, size, step))


@dataclass(frozen=True)
class Stored(Values):
    """Values as they lie in a file."""

    source: Source
    offset: int
    shape: tuple[int, ...]
    kind: TensorType
    order: ByteOrder = "little"

    @property
    def span(self) -> int:
        return _REMOTE_SPAN if self.source.remote else SPAN

    @property
    def nbytes(self) -> int:
        return self._bytes(0, self.size)[1]

    def feed(self, start: int, stop: int) -> KernelInput | None:
        block = self.kind.block_size
        if self.order != "little" or start % block or (stop - start) % max(LANES, block):
            return None
        if not (decoder := fast.decoder(self.kind.name)):
            return None
        return KernelInput(decoder, np.frombuffer(self.raw(start, stop), np.uint8), self.kind)

    def raw(self, start: int, stop: int) -> bytes:
        """The blocks that hold these values."""
        first, last = self._bytes(start, stop)
        return self.source.read_at(self.offset + first, last - first)

    def read(self, start: int, stop: int) -> Numbers:
        if 0 < stop - start <= PIECE:
            return next(self.pieces(start, stop))
        values = np.empty(stop - start, decoded_dtype(self.kind))
        for low, high in spans(stop - start, self.span):
            for number, piece in enumerate(self.pieces(start + low, start + high)):
                values[low + number * PIECE :][: len(piece)] = piece
        return values

    def pieces(self, start: int, stop: int) -> Iterator[Numbers]:
        raw: NDArray[np.uint8] = np.frombuffer(self.raw(start, stop), np.uint8)
        base, skipped = self._bytes(start, stop)[0], start % self.kind.block_size
        for low, high in spans(stop - start, PIECE):
            first, last = self._bytes(start + low, start + high)
            values = decode(raw[first - base : last - base], self.kind, self.order)
            yield values[skipped : skipped + high - low]

    def part(self, index: int) -> "Stored":
        """One slice of the slowest axis, such as one expert."""
        size = math.prod(self.shape[1:])
        offset = self.offset + self._bytes(index * size, 0)[0]
        return replace(self, offset=offset, shape=self.shape[1:])

    def _bytes(self, start: int, stop: int) -> tuple[int, int]:
        values, size = self.kind.block_size, self.kind.block_bytes
        return start // values * size, -(-stop // values) * size


@dataclass(frozen=True)
class InMemory(Values):
    values: Numbers
    shape: tuple[int, ...]

    def read(self, start: int, stop: int) -> Numbers:
        return self.values.reshape(-1)[start:stop]


def unreadable_tensors(model: Model) -> dict[str, str]:
    return {name: str(found) for name, found in unreadable_reasons(model).items()}


def stored(model: Model, tensor: Tensor) -> Stored:
    """Raises FormatError if the tensor's values cannot be had."""
    shard = model.shard_of(tensor)
    if reason := unreadable_reason(model, tensor):
        raise FormatError(
            f"{tensor.name}: {reason}",
            source=shard.source.name,
            remedy="`ggufscope check` says whether the file is damaged.",
        )
    kind = tensor_type(tensor.type_id)
    return Stored(shard.source, tensor.data_offset, tensor.shape, kind, shard.header.byte_order)


def threads_for(model: Model) -> int | None:
    """A pipe must be read in order."""
    return 1 if model.source.sequential else None
