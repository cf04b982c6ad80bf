"""Sound GGUF files, for hypothesis."""

import struct

import gguf
from hypothesis import strategies as st

from tests.support.builder import CODES, File, Quant, Type, Typed, array, hole, u32


def _scalars(value_type):
    if value_type == Type.STRING:
        return st.text(max_size=70)
    if value_type == Type.BOOL:
        return st.booleans()
    code = CODES[value_type]
    bits = 8 * struct.calcsize(code)
    if code in "fd":
        return st.floats(width=bits, allow_nan=False, allow_infinity=False)
    lowest = -(2 ** (bits - 1)) if code.islower() else 0
    return st.integers(lowest, lowest + 2**bits - 1)


@st.composite
def values(draw):
    value_type = draw(st.sampled_from([Type.STRING, *CODES]))
    if draw(st.booleans()):
        return array(value_type, draw(st.lists(_scalars(value_type), max_size=9)))
    return Typed(value_type, draw(_scalars(value_type)))


@st.composite
def tensors(draw):
    # The gguf package has the wrong size for Q8_1.
    kind = draw(st.sampled_from([kind for kind in Quant if kind != Quant.Q8_1]))
    blocks, *rest = draw(st.lists(st.integers(1, 3), min_size=1, max_size=4))
    return hole([blocks * gguf.GGML_QUANT_SIZES[kind][0], *rest], kind)


_PARTS = ["blk", "enc", "dec", "v", "mm", "0", "1", "10", "007", "weight", "base", "x", "Base", ""]
names = st.text(max_size=20) | st.lists(st.sampled_from(_PARTS), max_size=5).map(".".join)


@st.composite
def files(draw):
    alignment = draw(st.sampled_from([32, 8, 256]))
    keys = draw(st.dictionaries(st.text(max_size=20), values(), max_size=6))
    return File(
        keys | {"general.alignment": u32(alignment)},
        draw(st.dictionaries(names, tensors(), max_size=6)),
        version=draw(st.sampled_from([2, 3])),
        order=draw(st.sampled_from("<>")),
        alignment=alignment,
    )
