"""Layouts of types that ggufscope does not decode, to hold against a file's offsets."""

from collections.abc import Sequence
from typing import NamedTuple

from ggufscope.formats.ggml_types import Standing
from ggufscope.formats.header import Tensor, row_length


class BlockLayout(NamedTuple):
    block_size: int
    block_bytes: int
    title: str = ""
    standing: Standing = Standing.FORK
    tensor_bytes: int = 0
    """Stored once, after the blocks."""

    def size(self, tensor: Tensor) -> int:
        return tensor.elements // self.block_size * self.block_bytes + self.tensor_bytes

    def fits(self, tensor: Tensor, alignment: int) -> bool:
        """`nbytes` is the gap to whatever follows the tensor, and so includes any padding."""
        whole = row_length(tensor) % self.block_size == 0
        return whole and 0 <= tensor.nbytes - self.size(tensor) < alignment


# Ids that two programs use for different things.
RIVALS = {
    36: (
        BlockLayout(32, 18, "IQ4_NL_4_4", Standing.RETIRED),
        BlockLayout(4, 1, "BitNet's I2_S", tensor_bytes=32),
    ),
    42: (
        BlockLayout(64, 18, "ggml's Q2_0 (64 values in 18 bytes)", Standing.CURRENT),
        BlockLayout(128, 34, "the Q2_0 of a fork (128 values in 34 bytes)"),
    ),
}

# Types of ik_llama.cpp that start each row with a scale, from its gguf-py/gguf/constants.py.
# That package long left the scales out of a tensor's size, and so cut what it rewrote.
_SCALED_BY_ROW = {
    134: BlockLayout(64, 13),
    135: BlockLayout(64, 16),
    144: BlockLayout(256, 136),
    145: BlockLayout(256, 70),
    146: BlockLayout(256, 128),
    152: BlockLayout(256, 168),
    153: BlockLayout(256, 68),
    154: BlockLayout(256, 100),
    155: BlockLayout(256, 128),
    156: BlockLayout(256, 102),
    157: BlockLayout(256, 86),
    158: BlockLayout(256, 56),
}
_LEAST_SCALE_BYTES = 2


def fitting_rivals(tensors: Sequence[Tensor], alignment: int) -> list[BlockLayout]:
    """Of the layouts that the id of these tensors has, those that all their offsets fit."""
    # The last tensor's gap runs to the end of the file, which may be unknown or cut.
    sure = sorted(tensors, key=lambda tensor: tensor.data_offset)[:-1] or tensors
    rivals = RIVALS.get(tensors[0].type_id, ())
    return [layout for layout in rivals if all(layout.fits(tensor, alignment) for tensor in sure)]


def in_a_rival_layout(tensors: Sequence[Tensor], alignment: int) -> bool:
    """Whether their offsets fit another program's use of the id, and not llama.cpp's."""
    fitting = fitting_rivals(tensors, alignment)
    return bool(fitting) and all(layout.standing is not Standing.CURRENT for layout in fitting)


def lacks_row_scales(tensor: Tensor, alignment: int) -> bool:
    """Whether it has room for its blocks, and none for the scales of its rows."""
    layout = _SCALED_BY_ROW.get(tensor.type_id)
    if not (layout and tensor.elements and layout.fits(tensor, alignment)):
        return False
    rows = tensor.elements // row_length(tensor)
    return tensor.nbytes < layout.size(tensor) + rows * _LEAST_SCALE_BYTES
