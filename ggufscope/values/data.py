"""A tensor's values: whether they can be read, and reading them whole, in parts or by row."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from ggufscope.errors import FormatError, UsageError
from ggufscope.formats.ggml_types import TensorType, tensor_type
from ggufscope.formats.header import Tensor
from ggufscope.formats.strings import ByteOrder
from ggufscope.model.model import Model
from ggufscope.model.problems import has_partial_blocks
from ggufscope.sources.base import Source
from ggufscope.values.decode import Numbers, decode, decoded_dtype, has_decoder, swappable
from ggufscope.values.scales import SCALES
from ggufscope.values.workers import ordered_map


class Cause(Enum):
    """Each with its words for one tensor, and for several of one type."""

    UNKNOWN_TYPE = (
        "type {kind.name} cannot be decoded: it is {kind.note}",
        "the layout of {kind.name} is not known",
    )
    NO_DECODER = (
        "type {kind.name} cannot be decoded: the gguf package has no decoder for it",
        "the gguf package has no decoder for {kind.name}",
    )
    BYTE_ORDER = (
        "type {kind.name} cannot be decoded in a big-endian file",
        "{kind.name} cannot be decoded in a big-endian file",
    )
    PARTIAL_BLOCKS = (
        "its rows are not whole {kind.name} blocks of {kind.block_size} values",
        "rows are not whole blocks",
    )
    CUT_SHORT = ("the file ends before its data does", "the file ends too early")
    OVERLAP = ("its data overlaps that of {other}", "the data overlaps another tensor's")


@dataclass(frozen=True, slots=True)
class UnreadableReason:
    """`str()` gives a clause about the one tensor."""

    cause: Cause
    kind: TensorType
    other: str = ""
    """The tensor whose bytes it shares."""

    def __str__(self) -> str:
        words: str = self.cause.value[0]
        return words.format(kind=self.kind, other=self.other)

    @property
    def in_general(self) -> str:
        """A clause that is true of every tensor with this cause and type."""
        words: str = self.cause.value[1]
        return words.format(kind=self.kind)


def unreadable_type_reason(
    kind: TensorType, order: ByteOrder, decoding: bool = True
) -> UnreadableReason | None:
    """Without `decoding`, it is enough to know where the type keeps its floats."""
    if not kind.known:
        return UnreadableReason(Cause.UNKNOWN_TYPE, kind)
    if not (has_decoder(kind) if decoding else kind.name in SCALES):
        return UnreadableReason(Cause.NO_DECODER, kind)
    if decoding and order == "big" and not swappable(kind):
        return UnreadableReason(Cause.BYTE_ORDER, kind)
    return None


def unreadable_reason(
    model: Model, tensor: Tensor, decoding: bool = True
) -> UnreadableReason | None:
    """What keeps this one tensor from being read, if anything does."""
    kind = tensor_type(tensor.type_id, tensor.size_estimated)
    if found := unreadable_type_reason(kind, model.shard_of(tensor).header.byte_order, decoding):
        return found
    if has_partial_blocks(tensor):
        return UnreadableReason(Cause.PARTIAL_BLOCKS, kind)
    return None if model.has_data(tensor) else UnreadableReason(Cause.CUT_SHORT, kind)


def in_file_order(
    model: Model, tensors: Iterable[Tensor], decoding: bool = True
) -> Iterator[tuple[Tensor, UnreadableReason | None]]:
    """For a pass over many tensors: each, with what keeps it from being read.

    Overlapping tensors are unreadable too, or a small file could ask for endless work.
    """
    reached, owner = (0, 0), ""
    # Tensors of one shard, type and dims differ only in whether the file reaches their end.
    readable: set[tuple[int, int, bool, tuple[int, ...]]] = set()
    for tensor in sorted(tensors, key=attrgetter("shard", "data_offset")):
        found, form = None, (tensor.shard, tensor.type_id, tensor.size_estimated, tensor.dims)
        if form not in readable or not model.has_data(tensor):
            found = unreadable_reason(model, tensor, decoding)
            if not found:
                readable.add(form)
        if tensor.nbytes and not found:
            if (tensor.shard, tensor.data_offset) < reached:
                found = UnreadableReason(Cause.OVERLAP, tensor_type(tensor.type_id), owner)
            else:
                reached, owner = (tensor.shard, tensor.data_offset + tensor.nbytes), tensor.name
        yield tensor, found


def unreadable_reasons(model: Model) -> dict[str, UnreadableReason]:
    """By name, for each tensor that a pass which decodes the whole model must skip."""
    checked = in_file_order(model, model.tensors_by_name.values())
    return {tensor.name: found for tensor, found in checked if found}


PIECE = 2**19
"""Values decoded at once: few enough for a core's cache, enough to hide Python's overhead."""
SPAN = 2**20
"""Values read at once, as one thread's job."""
# Each read is a request. Two F32 spans on each thread still come to under 100 MiB.
_REMOTE_SPAN = 2**21
LONGEST_GAP = 4096
"""One read for several tensors goes through padding this long, but not through other tensors."""


class Chunk:
    """A range of a tensor's values in memory: decoded, or the little-endian blocks of `kind`."""

    def __init__(self, data: Numbers, kind: TensorType | None = None) -> None:
        self.data, self.kind = data, kind
        self.size = len(data) // kind.block_bytes * kind.block_size if kind else len(data)
        self.dtype = decoded_dtype(kind) if kind else data.dtype

    def decoded(self) -> Numbers:
        """Return all the values, and keep them in place of the blocks."""
        if self.kind:
            self.data, self.kind = decode(self.data, self.kind, "little"), None
        return self.data

    def pieces(self) -> Iterator["Chunk"]:
        """Split it into chunks of PIECE values."""
        step = PIECE // self.kind.block_size * self.kind.block_bytes if self.kind else PIECE
        return (Chunk(self.data[a:b], self.kind) for a, b in spans(len(self.data), step))

    def rows(self, numbers: NDArray[np.intp], length: int) -> NDArray[np.float32]:
        """Return these rows of `length` values, and decode no others."""
        if self.kind and length % self.kind.block_size:
            self.decoded()
        chosen = self.data.reshape(self.size // length, -1)[numbers].reshape(-1)
        with np.errstate(over="ignore"):
            values = Chunk(chosen, self.kind).decoded().astype(np.float32, copy=False)
        return values.reshape(-1, length)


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

    def chunk(self, start: int, stop: int) -> Chunk:
        """The same values as `read`, left undecoded if possible."""
        return Chunk(self.read(start, stop))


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

    def chunk(self, start: int, stop: int) -> Chunk:
        block = self.kind.block_size
        if self.order != "little" or start % block or stop % block:
            return super().chunk(start, stop)
        return Chunk(np.frombuffer(self.raw(start, stop), np.uint8), self.kind)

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
    """Raises FormatError if the tensor's values cannot be read."""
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


def read_values(
    model: Model, tensor: Tensor, rows: Sequence[int] | None = None, expert: int | None = None
) -> Numbers:
    """Decoded values in numpy order; with `rows`, one row for each id, in the order given."""
    data = select(model, tensor, expert)
    if rows is not None:
        return read_rows(data, rows)
    return np.require(data.read(0, data.size), requirements="W").reshape(data.shape)


def select(model: Model, tensor: Tensor, expert: int | None = None) -> Stored:
    data = stored(model, tensor)
    if expert is None:
        return data
    if len(data.shape) < 3:
        raise UsageError(
            f"{tensor.name} has no experts",
            remedy="Experts are the slowest axis of a tensor with three dimensions.",
        )
    _require_index("expert", expert, data.shape[0])
    return data.part(expert)


def row_layout(shape: tuple[int, ...]) -> tuple[int, int]:
    """How many rows, counted through all the slower axes, and how long each is."""
    return math.prod(shape[:-1]), math.prod(shape[-1:])


def read_rows(data: Stored, rows: Sequence[int]) -> Numbers:
    """Reads no other row, reads neighbours together, and only goes forwards."""
    count, length = row_layout(data.shape)
    for row in rows:
        _require_index("row", row, count)
    distinct = sorted(set(map(int, rows)))
    runs = _runs(distinct, max(1, data.span // max(1, length)))
    parts = list(
        ordered_map(
            lambda run: data.read(run.start * length, run.stop * length),
            runs,
            threads=None if data.source.remote else 1,
        )
    )
    found = np.concatenate(parts or [np.empty(0, decoded_dtype(data.kind))])
    place = {row: index for index, row in enumerate(distinct)}
    return found.reshape(len(distinct), length)[[place[row] for row in rows]]


def _runs(rows: list[int], longest: int) -> Iterator[range]:
    first = 0
    for index, row in enumerate(rows, 1):
        if index == len(rows) or rows[index] != row + 1 or index - first == longest:
            yield range(rows[first], row + 1)
            first = index


def _require_index(what: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        remedy = f"Choose from 0 to {count - 1}." if count else "There is nothing to choose."
        raise UsageError(f"{what} {index} is out of range", remedy=remedy)


def read_together(tensors: Sequence[Values]) -> list[Numbers]:
    """Read small tensors whole, with one read for neighbours and one decoding for each type."""
    found: dict[int, Numbers] = {}
    by_type: dict[tuple[TensorType, ByteOrder], dict[int, bytes]] = defaultdict(dict)
    in_files = {n: data for n, data in enumerate(tensors) if isinstance(data, Stored)}
    for (number, data), raw in zip(
        in_files.items(), raw_together([*in_files.values()]), strict=True
    ):
        by_type[data.kind, data.order][number] = raw
    for (kind, order), raws in by_type.items():
        values, at = decode(np.frombuffer(b"".join(raws.values()), np.uint8), kind, order), 0
        for number in raws:
            found[number] = values[at : (at := at + tensors[number].size)]
    return [found[n] if n in found else data.read(0, data.size) for n, data in enumerate(tensors)]


def raw_together(tensors: Sequence[Stored]) -> Iterator[bytes]:
    """Read the bytes of small tensors, with one read for neighbours in a file."""
    first = 0
    ends = [data.offset + data.nbytes for data in tensors]
    for stop, data in enumerate(tensors, 1):
        following = tensors[stop] if stop < len(tensors) else None
        beside = following is not None and following.source is data.source
        if following and beside and 0 <= following.offset - ends[stop - 1] <= LONGEST_GAP:
            continue
        base = tensors[first].offset
        whole = data.source.read_at(base, ends[stop - 1] - base)
        yield from (whole[tensors[n].offset - base : ends[n] - base] for n in range(first, stop))
        first = stop
