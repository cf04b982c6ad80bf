"""The records that describe an architecture as llama.cpp loads it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from functools import cached_property
from types import MappingProxyType

from gguf import GGUFValueType

from ggufscope.architectures.formula import ALWAYS, NEVER, Formula, Operand, Variable

LLAMA_CPP_BUILD = "b9222"
"""The build that the specs and name lists were checked against."""
MAX_LAYERS = 512
"""llama.cpp keeps per-layer values in arrays of this size (LLAMA_MAX_LAYERS)."""
MAX_EXPERTS = 512
"""LLAMA_MAX_EXPERTS in the build above. Later builds allow more."""


class Form(Enum):
    """Whether a key may hold an array."""

    SCALAR = auto()
    PER_LAYER = auto()  # one value for all blocks, or an array with one for each
    SECTIONS = auto()  # one value for all axes, or an array with one for each
    PERIOD = auto()  # one value; llama.cpp passes over an array and keeps its default


@dataclass(frozen=True)
class Key(Variable):
    """A metadata key, named without its architecture prefix.

    In a formula it stands for the value that llama.cpp uses; for an array, that of block 0.
    """

    type: GGUFValueType = GGUFValueType.UINT32
    default: Operand | None = None
    required: bool = False
    form: Form = Form.SCALAR
    read_when: Formula = ALWAYS
    prefixed: bool = True
    maximum: int | None = None
    enforced: bool = True  # otherwise llama.cpp loads the file however wrong the key is

    def full_name(self, architecture: str) -> str:
        return f"{architecture}.{self.name}" if self.prefixed else self.name

    def needed(self) -> Key:
        """The same key, for an architecture that cannot do without it."""
        return replace(self, required=True)

    def defaulting_to(self, default: Operand) -> Key:
        return replace(self, default=default)

    def only_when(self, condition: Formula) -> Key:
        """The same key, which llama.cpp does not look at unless `condition` holds."""
        return replace(self, read_when=condition)


class Use(Enum):
    """What the runtime does with a tensor, which decides the storage types that it can have."""

    MATRIX = auto()  # multiplied with activations
    TABLE = auto()  # looked up by row
    VALUES = auto()  # read as plain floats: norms, biases, convolution kernels


@dataclass(frozen=True)
class Tensor:
    """A tensor that llama.cpp asks for. `dims` is in GGUF order."""

    name: str
    dims: tuple[Formula, ...]
    use: Use
    required: bool = True
    when: Formula = ALWAYS  # otherwise llama.cpp does not ask for it, and refuses a file with it
    computed: Formula = ALWAYS  # otherwise it is loaded and left alone, so any type will do
    inspected: Formula = ALWAYS  # otherwise it is only counted, so any shape will do too

    @property
    def is_scale(self) -> bool:
        return self.name.endswith((".scale", ".input_scale"))


@dataclass(frozen=True)
class Stack:
    """A run of numbered blocks: `PREFIX.0.*` to `PREFIX.(count - 1).*`."""

    prefix: str
    count: Key
    tensors: tuple[Tensor, ...]


class Topic(Enum):
    """What a constraint is about; each topic is reported under its own rule."""

    HEADS = auto()
    EXPERTS = auto()
    ROTARY = auto()
    VALUES = auto()


@dataclass(frozen=True)
class Constraint:
    """A relation between keys. Unless it is `advisory`, llama.cpp fails without it."""

    topic: Topic
    holds: Formula
    demand: str
    advisory: bool = False


class Position(StrEnum):
    """How a token's position reaches the model."""

    NORMAL = "normal"  # RoPE on channels 2i and 2i + 1
    NEOX = "neox"  # RoPE on channels i and i + n_dims / 2
    MROPE = "mrope"  # NeoX pairs, with a run of pairs for each position axis
    IMROPE = "imrope"  # NeoX pairs, with the position axes taking turns
    LEARNED = "learned"
    BUCKETS = "buckets"
    NONE = "none"


class Cache(StrEnum):
    """What llama.cpp keeps between tokens."""

    FULL = "full"
    SLIDING = "sliding"  # as FULL when the window is 0
    MLA = "mla"  # as FULL in older files, which have no attention.key_length_mla
    RECURRENT = "recurrent"
    HYBRID = "hybrid"
    NONE = "none"
    ENCODER_DECODER = "encoder-decoder"


@dataclass(frozen=True)
class Spec:
    """One architecture. Formulas that mention LAYER describe one block at a time.

    The default window, period and base of sliding layers are the defaults of their keys.
    """

    name: str
    keys: tuple[Key, ...]  # a later key replaces an earlier one of the same name
    tensors: tuple[Tensor, ...]
    stacks: tuple[Stack, ...]
    constraints: tuple[Constraint, ...]
    position: Position
    cache: Cache = Cache.FULL
    position_with_sections: Position | None = None  # when the first two sections are positive
    rotates: Formula = ALWAYS  # whether a RoPE `position` is applied at all
    sliding: Formula = NEVER  # whether a block attends through a window
    sliding_rope_scaled: bool = True  # whether rope.scaling.* also applies to such blocks
    recurrent: Formula = NEVER  # whether a block keeps a state, and no keys and values
    predicts: Formula = NEVER  # whether a block is for multi-token prediction, and caches nothing

    @cached_property
    def keys_by_name(self) -> Mapping[str, Key]:
        return MappingProxyType({key.name: key for key in self.keys})
