"""Tensor storage types: the gguf package's table, with additions and one correction."""

from enum import Enum
from typing import NamedTuple

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, LlamaFileType


class Standing(Enum):
    """How a type id relates to llama.cpp."""

    CURRENT = "current"
    RETIRED = "retired"
    FORK = "fork"
    UNKNOWN = "unknown"


class TensorType(NamedTuple):
    """A storage type. Only a current one has a known layout; the others have zero sizes."""

    id: int
    name: str
    standing: Standing = Standing.CURRENT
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
    int(member): TensorType(int(member), member.name, Standing.CURRENT, *sizes)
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
        return TensorType(type_id, unnamed, Standing.FORK, note=note)
    if type_id in _RETIRED:
        name, successor = _RETIRED[type_id]
        note = f"{name}, which llama.cpp has retired in favour of {successor}"
        if type_id in _REUSED:
            name, note = unnamed, f"either {note}, or {_REUSED[type_id]}"
        return TensorType(type_id, name, Standing.RETIRED, note=note)
    if name := _FORK.get(type_id, ""):
        note = f"{name} in the ik_llama.cpp fork"
        return TensorType(type_id, name, Standing.FORK, note=note)
    if any(type_id in ids for ids in _FORK_RANGES):
        note = "in a range that the ik_llama.cpp fork uses"
        return TensorType(type_id, unnamed, Standing.FORK, note=note)
    return TensorType(type_id, unnamed, Standing.UNKNOWN, note="not a known type")


def file_type_label(file_type: int) -> str:
    """The name for a value of general.file_type, such as `Q4_K_M`."""
    number = file_type & ~_GUESSED_FILE_TYPE
    try:
        name = LlamaFileType(number).name
    except ValueError:
        return _NEW_FILE_TYPES.get(number, f"file type {file_type}")
    return name.removeprefix("MOSTLY_").removeprefix("ALL_")
