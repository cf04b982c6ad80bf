"""Why a tensor's data cannot be read. Every reader of tensor data asks here."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from operator import attrgetter

from ggufscope.formats.ggml_types import TensorType, tensor_type
from ggufscope.formats.header import Tensor
from ggufscope.formats.strings import ByteOrder
from ggufscope.model.model import Model
from ggufscope.model.problems import has_partial_blocks
from ggufscope.values.decode import has_decoder, swappable
from ggufscope.values.scales import SCALES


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

    Here shared bytes are an obstacle too: a small file could otherwise ask for endless work.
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
