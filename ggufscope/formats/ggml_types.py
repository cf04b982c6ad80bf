"""Tensor storage types, the layouts of other programs' types, and file types such as Q4_K_M."""

import re
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, LlamaFileType

from ggufscope.formats.header import Tensor, row_length

NOT_FOR_WEIGHTS = frozenset({"I8", "I16", "I32", "I64", "F64", "Q8_1", "Q8_K"})
"""ggml has no product or row lookup for these. Q8_1 and Q8_K exist only for activations."""


class TypeStatus(Enum):
    """How a type id relates to llama.cpp."""

    CURRENT = "current"
    RETIRED = "retired"
    FORK = "fork"
    UNKNOWN = "unknown"


class TensorType(NamedTuple):
    """A storage type. Only a current one has a known layout; the others have zero sizes."""

    id: int
    name: str
    status: TypeStatus = TypeStatus.CURRENT
    block_size: int = 0
    """Values per block."""
    block_bytes: int = 0
    note: str = ""
    """What is known about an id that is not current."""

    @property
    def known(self) -> bool:
        return self.block_size > 0


# gguf 0.19 still gives Q8_1 two float32 scales; ggml-common.h has two float16.
_CORRECTED_SIZES = {GGMLQuantizationType.Q8_1: (32, 36)}

NEW_TYPES = (
    TensorType(42, "Q2_0", block_size=64, block_bytes=18),
    TensorType(43, "F8_E4M3", block_size=1, block_bytes=1),
)
"""What the current llama.cpp has, and neither gguf 0.19 nor the older build."""
_NEW_FILE_TYPES = {41: "Q2_0", 42: "F8_E4M3"}

# Ids that ggml.h has dropped, each with the type to use instead.
_RETIRED = {
    4: ("Q4_2", "Q4_0"),
    5: ("Q4_3", "Q4_1"),
    31: ("Q4_0_4_4", "Q4_0"),
    32: ("Q4_0_4_8", "Q4_0"),
    33: ("Q4_0_8_8", "Q4_0"),
    36: ("IQ4_NL_4_4", "IQ4_NL"),
    37: ("IQ4_NL_4_8", "IQ4_NL"),
    38: ("IQ4_NL_8_8", "IQ4_NL"),
}
_REUSED = {36: "I2_S in BitNet"}
# From ik_llama.cpp's ggml.h. Other forks may use the same ids for other things.
_FORK = {
    133: "Q6_0",
    134: "IQ1_BN",
    135: "IQ2_BN",
    137: "IQ2_K",
    138: "IQ3_K",
    139: "IQ4_K",
    140: "IQ5_K",
    141: "IQ6_K",
    144: "IQ4_KS",
    145: "IQ2_KS",
    146: "IQ4_KSS",
    152: "IQ5_KS",
    153: "IQ2_KT",
    154: "IQ3_KT",
    155: "IQ4_KT",
    156: "IQ3_KS",
    157: "IQ2_KL",
    158: "IQ1_KT",
}
_FORK_RANGES = (range(97, 100), range(133, 169), range(202, 400))

_CURRENT = {
    int(member): TensorType(int(member), member.name, TypeStatus.CURRENT, *sizes)
    for member, sizes in (GGML_QUANT_SIZES | _CORRECTED_SIZES).items()
} | {kind.id: kind for kind in NEW_TYPES}

# llama.cpp sets this bit of general.file_type when it had to guess the type.
_GUESSED_FILE_TYPE = 1024


def tensor_type(type_id: int, foreign: bool = False) -> TensorType:
    """The type with this id. Every id gives one, so that an unknown type survives and prints.

    `foreign` says that the tensor does not have llama.cpp's layout for the id.
    """
    current = _CURRENT.get(type_id)
    if current and not foreign:
        return current
    unnamed = f"TYPE_{type_id}"
    if current:
        note = f"{current.name} in llama.cpp, and something else in a fork"
        return TensorType(type_id, unnamed, TypeStatus.FORK, note=note)
    if type_id in _RETIRED:
        name, successor = _RETIRED[type_id]
        note = f"{name}, which llama.cpp has retired in favour of {successor}"
        if type_id in _REUSED:
            name, note = unnamed, f"either {note}, or {_REUSED[type_id]}"
        return TensorType(type_id, name, TypeStatus.RETIRED, note=note)
    if name := _FORK.get(type_id, ""):
        note = f"{name} in the ik_llama.cpp fork"
        return TensorType(type_id, name, TypeStatus.FORK, note=note)
    if any(type_id in ids for ids in _FORK_RANGES):
        note = "in a range that the ik_llama.cpp fork uses"
        return TensorType(type_id, unnamed, TypeStatus.FORK, note=note)
    return TensorType(type_id, unnamed, TypeStatus.UNKNOWN, note="not a known type")


def file_type_label(file_type: int) -> str:
    """The name for a value of general.file_type, such as `Q4_K_M`."""
    number = file_type & ~_GUESSED_FILE_TYPE
    try:
        name = LlamaFileType(number).name
    except ValueError:
        return _NEW_FILE_TYPES.get(number, f"file type {file_type}")
    return name.removeprefix("MOSTLY_").removeprefix("ALL_")


class BlockLayout(NamedTuple):
    block_size: int
    block_bytes: int
    title: str = ""
    status: TypeStatus = TypeStatus.FORK
    tensor_bytes: int = 0
    """Stored once, after the blocks."""

    def size(self, tensor: Tensor) -> int:
        return tensor.elements // self.block_size * self.block_bytes + self.tensor_bytes

    def fits(self, tensor: Tensor, alignment: int) -> bool:
        """`nbytes` is the gap to whatever follows the tensor, and so includes any padding."""
        whole = row_length(tensor) % self.block_size == 0
        return whole and 0 <= tensor.nbytes - self.size(tensor) < alignment


# Ids that two programs use for different things.
CONFLICTING_TYPE_IDS = {
    36: (
        BlockLayout(32, 18, "IQ4_NL_4_4", TypeStatus.RETIRED),
        BlockLayout(4, 1, "BitNet's I2_S", tensor_bytes=32),
    ),
    42: (
        BlockLayout(64, 18, "ggml's Q2_0 (64 values in 18 bytes)", TypeStatus.CURRENT),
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


def fitting_layouts(tensors: Sequence[Tensor], alignment: int) -> list[BlockLayout]:
    """Return the layouts of a conflicting type id that the offsets of these tensors fit."""
    # The last tensor's gap runs to the end of the file, which may be unknown or cut.
    sure = sorted(tensors, key=lambda tensor: tensor.data_offset)[:-1] or tensors
    layouts = CONFLICTING_TYPE_IDS.get(tensors[0].type_id, ())
    return [layout for layout in layouts if all(layout.fits(tensor, alignment) for tensor in sure)]


def has_foreign_layout(tensors: Sequence[Tensor], alignment: int) -> bool:
    """Whether their offsets fit another program's use of the id, and not llama.cpp's."""
    fitting = fitting_layouts(tensors, alignment)
    return bool(fitting) and all(layout.status is not TypeStatus.CURRENT for layout in fitting)


def lacks_row_scales(tensor: Tensor, alignment: int) -> bool:
    """Whether it has room for its blocks, and none for the scales of its rows."""
    layout = _SCALED_BY_ROW.get(tensor.type_id)
    if not (layout and tensor.elements and layout.fits(tensor, alignment)):
        return False
    rows = tensor.elements // row_length(tensor)
    return tensor.nbytes < layout.size(tensor) + rows * _LEAST_SCALE_BYTES


_NAMED_AFTER_A_TYPE = (
    "F32 F16 BF16 Q8_0 Q6_K Q5_1 Q5_0 Q4_1 Q4_0 IQ4_NL IQ4_XS IQ3_S IQ3_XXS Q2_K IQ2_XS IQ2_XXS "
    "IQ1_M IQ1_S TQ2_0 TQ1_0 Q1_0"
)
BASE_TYPES = {name: name for name in _NAMED_AFTER_A_TYPE.split()} | {
    "Q5_K_M": "Q5_K",
    "Q5_K_S": "Q5_K",
    "Q4_K_M": "Q4_K",
    "Q4_K_S": "Q4_K",
    "Q3_K_L": "Q3_K",
    "Q3_K_M": "Q3_K",
    "Q3_K_S": "Q3_K",
    "Q2_K_S": "Q2_K",
    "IQ3_M": "IQ3_S",
    "IQ3_XS": "IQ3_S",
    "IQ2_M": "IQ2_S",
    "IQ2_S": "IQ2_XS",
    "MXFP4_MOE": "MXFP4",
}
"""Every label that llama-quantize takes, with the type that most matrices get."""
FLOAT_TYPES = ("F32", "F16", "BF16")
BLOCK_SIZES = {member.name: values for member, (values, _) in GGML_QUANT_SIZES.items()}

_FALLBACKS = {
    **{name: "IQ4_NL" for name in BLOCK_SIZES if name.startswith("IQ") and name != "IQ4_NL"},
    **dict.fromkeys(("Q2_K", "Q3_K", "TQ1_0", "TQ2_0"), "Q4_0"),
    "Q4_K": "Q5_0",
    "Q5_K": "Q5_1",
    "Q6_K": "Q8_0",
}
# Left for `re` to compile when first needed.
_LEFT_ALONE = (
    r"^(?:position_embd|token_types)\.weight\Z"
    r"|(?:_norm|ffn_gate_inp|shortconv\.conv|attn_rel_b)\.weight"
    r"|time_mix_(?:first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight"
    r"|altup|laurel|per_layer_model_proj|ssm_conv1d"
    r"|\.(?:position_embd|rel_pos|patch_embd|patch_merger)|sam\.(?:pos_embd|neck\.|net_)"
)


def is_quantizable(tensor: Tensor) -> bool:
    """Whether llama-quantize chooses its type. Any other tensor is copied."""
    matrix = any(size > 1 for size in tensor.dims[1:])
    return matrix and tensor.name.endswith("weight") and not re.search(_LEFT_ALONE, tensor.name)


def stored_type(wanted: str, tensor: Tensor) -> str | None:
    """`wanted`, or its fallback if the rows are not whole blocks. None if llama-quantize stops."""
    row = row_length(tensor)
    if row % BLOCK_SIZES[wanted] == 0:
        return wanted
    fallback = _FALLBACKS.get(wanted)
    return "F16" if fallback and row % BLOCK_SIZES[fallback] else fallback


def is_stored_as(wanted: str, tensor: Tensor) -> bool:
    """Whether the tensor has that type, or the fallback that some build or converter gives it."""
    stored = stored_type(wanted, tensor) or "F16"
    # Older builds sent Q2_K and Q3_K to IQ4_NL.
    return tensor.type == stored or (wanted != stored == "Q4_0" and tensor.type == "IQ4_NL")
