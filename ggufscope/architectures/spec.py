"""The record that describes an architecture as llama.cpp loads it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ggufscope.architectures import caches, positions
from ggufscope.architectures.formula import ALWAYS, LAYER, NEVER, Formula
from ggufscope.architectures.keys import Key

if TYPE_CHECKING:
    from ggufscope.architectures.conversion import Conversion

SCALE_ENDINGS = (".scale", "_scale")


class Use(Enum):
    """What the runtime does with a tensor, which decides the storage types that it can have."""

    MATRIX = auto()  # multiplied with activations
    TABLE = auto()  # looked up by row
    VALUES = auto()  # read as plain floats: norms, biases, convolution kernels
    OTHER = auto()  # indices and the like, whose type is not checked


@dataclass(frozen=True)
class TensorSpec:
    """A tensor that llama.cpp asks for. `dims` is in GGUF order."""

    name: str
    dims: tuple[Formula, ...]
    use: Use
    required: bool = True
    when: Formula = ALWAYS  # otherwise llama.cpp does not ask for it, and refuses a file with it
    computed: Formula = ALWAYS  # otherwise it is loaded and left alone, so any type will do
    inspected: Formula = ALWAYS  # otherwise it is only counted, so any shape will do too
    expected: bool = False  # of an optional tensor: llama.cpp runs without it, and gives nonsense
    reshaped: bool = False  # only the number of values must be right

    @property
    def is_scale(self) -> bool:
        return self.name.endswith(SCALE_ENDINGS)


@dataclass(frozen=True)
class Stack:
    """A run of numbered blocks: `PREFIX.0.*` to `PREFIX.(count - 1).*`."""

    prefix: str
    count: Key
    tensors: tuple[TensorSpec, ...]
    loads: Formula = ALWAYS  # otherwise llama.cpp asks for none of the block's tensors
    repeated: Formula = NEVER
    """How many numbers after the last block stand for further passes. llama.cpp takes scales
    under those numbers too."""
    original: Formula = LAYER  # the block that such a number runs


class Topic(Enum):
    """What a constraint is about; each topic is reported under its own rule."""

    HEADS = auto()
    EXPERTS = auto()
    ROTARY = auto()
    VALUES = auto()


@dataclass(frozen=True)
class Constraint:
    """A relation between keys, in every block. Unless `advisory`, llama.cpp fails without it."""

    topic: Topic
    holds: Formula
    demand: str
    advisory: bool = False
    applies: Formula = ALWAYS

    @cached_property
    def met(self) -> Formula:
        return self.holds if self.applies is ALWAYS else ~self.applies | self.holds


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """One architecture. Formulas describe one block at a time."""

    name: str
    keys: tuple[Key, ...]
    """A later key replaces an earlier one of its name. Keys in formulas need no entry here."""
    tensors: tuple[TensorSpec, ...]
    stacks: tuple[Stack, ...]
    constraints: tuple[Constraint, ...]
    position: positions.Positioning
    cache: caches.Caching
    by_block: tuple[Key, ...] = ()
    """Of the head counts and feed-forward lengths, those that size each block by its own entry.
    For the others llama.cpp takes the first entry."""
    conversion: Conversion | None = None
    """What llama.cpp's converter does to a checkpoint, if that is known."""
    is_70b: Formula = NEVER
    """Whether the loader calls the model "70B". llama-quantize then gives its values more bits."""
    falcon_quant_mix: bool = False
    """llama-quantize chooses types by its rules for Falcon."""
    outputs_scores: bool = False
    """The graph ends in one score per row, so rank pooling needs no `cls` tensor."""
    new: bool = False
    """The older of the two builds lacks this architecture."""
    refusal: str = ""
    """Why llama.cpp runs no file of this architecture, as a clause."""

    def variant(self, name: str, **changes: Any) -> Spec:
        """A copy for a similar architecture, without the conversion and the quantization rules."""
        own: dict[str, Any] = {
            "conversion": None,
            "is_70b": NEVER,
            "falcon_quant_mix": False,
            "new": False,
        }
        return replace(self, name=name, **(own | changes))

    @cached_property
    def all_tensors(self) -> tuple[TensorSpec, ...]:
        return (*self.tensors, *(tensor for stack in self.stacks for tensor in stack.tensors))

    @cached_property
    def keys_by_name(self) -> Mapping[str, Key]:
        """Every key that llama.cpp reads for this architecture."""
        found = {key.name: key for key in self.keys}
        for formula in self.formulas():
            for variable in formula.variables():
                if isinstance(variable, Key):
                    found.setdefault(variable.name, variable)
        return found

    def formulas(self) -> Iterator[Formula]:
        for tensor in self.all_tensors:
            yield from (*tensor.dims, tensor.when, tensor.computed, tensor.inspected)
        yield from (stack.count for stack in self.stacks)
        yield from (constraint.met for constraint in self.constraints)
        yield from (*self.cache.formulas, self.position.rotates, self.position.alibi)

    def applies(self, tensor: str) -> Formula:
        """Whether llama.cpp computes with this tensor, which is outside the blocks."""
        found = NEVER
        for entry in self.tensors:
            if entry.name == tensor:
                found |= entry.when & entry.computed
        return found


def unrunnable(name: str, reason: str, *, new: bool = False) -> Spec:
    """An architecture whose name llama.cpp knows, and which it cannot run."""
    return Spec(
        name=name,
        keys=(),
        tensors=(),
        stacks=(),
        constraints=(),
        position=positions.NONE,
        cache=caches.NONE,
        new=new,
        refusal=reason,
    )
