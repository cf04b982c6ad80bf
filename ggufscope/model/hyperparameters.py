"""A model's hyperparameters as llama.cpp reads them, and the one evaluator of formulas."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from gguf import GGUFValueType

from ggufscope.architectures import keys, spec_for
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.formula import (
    CURRENT,
    LABELS,
    LAYER,
    VOCABULARY,
    Dim,
    Formula,
    Has,
    Scalar,
    Variable,
    formula,
)
from ggufscope.architectures.keys import Form, Key, Length
from ggufscope.architectures.spec import Spec
from ggufscope.formats.header import Field, type_name
from ggufscope.formats.strings import StringArray
from ggufscope.model.model import Kind, Model
from ggufscope.text import shorten

KeyOrigin = Literal["stored", "defaulted", "invalid"]
KeyFault = Literal["missing", "type", "length", "range"]

SECTION_COUNT = 4
_COUNT_ARRAYS = (GGUFValueType.INT32, GGUFValueType.UINT32, GGUFValueType.BOOL)


class UnknownValueError(Exception):
    """A value cannot be worked out from the file. The message is a clause that says why."""


@dataclass(frozen=True, slots=True)
class Hyperparameter:
    """One key's value. A stored number can still be absurd: 0, 4 billion or NaN."""

    key: str
    """With its architecture prefix."""
    origin: KeyOrigin
    value: Scalar | None = None
    """Of an array, the first item. None if invalid, or if no default can be worked out."""
    items: tuple[Any, ...] = ()
    """A stored array of numbers: most have one item for each block."""
    fault: KeyFault | None = None
    problem: str = ""
    """What makes it invalid, as a clause that names the key."""

    def at(self, index: int) -> Scalar | None:
        """The value for one block, or for one RoPE section."""
        return self.items[index] if index < len(self.items) else self.value


class Hyperparameters:
    """Looks up the keys of `architectures.keys`; the model's record overrides their defaults."""

    def __init__(
        self,
        model: Model,
        assumed: Mapping[str, Scalar] | None = None,
        first_only: frozenset[str] = frozenset(),
    ) -> None:
        self.model = model
        self.spec = spec_for(model.architecture)
        self._assumed = dict(assumed or {})
        self._first_only = first_only
        self._found: dict[str, Hyperparameter] = {}

    def assuming(self, values: Mapping[str, Scalar]) -> "Hyperparameters":
        """Return a copy that acts as if the file stored these values, given by `Key.name`."""
        return Hyperparameters(self.model, self._assumed | dict(values), self._first_only)

    def by_first_entry(self, arrays: Iterable[Key]) -> "Hyperparameters":
        """Return a copy that uses the first entry of these arrays for every block."""
        return Hyperparameters(self.model, self._assumed, frozenset(key.name for key in arrays))

    def __getitem__(self, key: Key) -> Hyperparameter:
        if key.name not in self._found:
            self._found[key.name] = self._read(self.declared(key))
        return self._found[key.name]

    def declared(self, key: Key) -> Key:
        """The key as this model's architecture declares it."""
        own = self.spec.keys_by_name.get(key.name, key) if self.spec else key
        return own.older if own.older is not None and CURRENT.name in self._assumed else own

    def runnable(self) -> Spec | None:
        """The record, if there is one. Raises UnknownValueError for another kind of file."""
        kind = self.model.kind
        if kind is Kind.HEADLESS:
            raise UnknownValueError("the first shard, which holds the metadata, is missing")
        if kind.is_companion:
            raise UnknownValueError(f"this {kind} file is not a language model")
        if not self.model.architecture:
            raise UnknownValueError("the file names no general.architecture")
        if self.spec and self.spec.refusal:
            name = shorten(self.spec.name)
            raise UnknownValueError(f"llama.cpp cannot run {name}: {self.spec.refusal}")
        return self.spec

    def integer(self, key: Key, layer: int = 0) -> int | None:
        value = self[key].at(layer)
        return value if isinstance(value, int) else None

    def real(self, key: Key) -> float | None:
        value = self[key].value
        return float(value) if isinstance(value, int | float) else None

    @property
    def layers(self) -> range | None:
        """The block numbers, never more than MAX_LAYERS; None if block_count is invalid."""
        count = self.integer(keys.BLOCK_COUNT)
        return None if count is None else range(count)

    def evaluate(self, size: Formula, layer: int = 0, stack: str = "") -> Any:
        """The formula's value in one block, or None. Tensors are sought in that stack's block."""
        return size.evaluate(_Block(self, layer, stack))

    def value(self, size: Formula, layer: int = 0) -> Any:
        """As `evaluate`, but raises UnknownValueError with the key that is at fault."""
        if (value := self.evaluate(size, layer)) is not None:
            return value
        names = (self[key].key for key in size.variables() if isinstance(key, Key))
        zero = f"one of {', '.join(dict.fromkeys(names))} is 0, and llama.cpp divides by it"
        raise UnknownValueError(next(self._problems(size), zero))

    def where(self, condition: Formula) -> tuple[int, ...]:
        """The blocks in which the condition holds. Raises UnknownValueError."""
        if not (count := self.value(keys.BLOCK_COUNT)):
            raise UnknownValueError(f"{self[keys.BLOCK_COUNT].key} is 0")
        return tuple(layer for layer in range(count) if self.value(condition, layer))

    def varies(self, size: Formula) -> bool:
        """Whether the formula may have another value in another block."""
        return any(
            variable is LAYER or (isinstance(variable, Key) and self[variable].items)
            for variable in size.variables()
        )

    def lookup(self, variable: Variable, layer: int, stack: str) -> Scalar | None:
        if isinstance(variable, Key):
            found = self[variable]
            return found.value if variable.name in self._first_only else found.at(layer)
        if isinstance(variable, Has | Dim):
            prefix = f"{stack}.{layer}." if stack and not variable.whole else ""
            tensor = self.model.tensors_by_name.get(prefix + variable.name)
            if isinstance(variable, Has):
                return tensor is not None and variable.stored_as in (None, tensor.type)
            return (*tensor.dims, 1, 1, 1, 1)[variable.axis] if tensor else 0
        if isinstance(variable, Length):
            found = self[variable.key]
            return None if found.fault else len(found.items)
        return layer if variable is LAYER else self._whole_file(variable)

    def _whole_file(self, variable: Variable) -> Scalar | None:
        if variable.name in self._assumed:
            return self._assumed[variable.name]
        if variable is LABELS:
            return len(self.model.strings(f"{self.model.architecture}.{LABELS.name}") or ()) or 1
        if variable is not VOCABULARY:
            return True if variable is CURRENT else None
        if self.model.string("tokenizer.ggml.model") in ("none", "no_vocab"):
            return self[keys.VOCAB_SIZE].value
        tokens = self.model.strings(VOCABULARY.name)
        return None if tokens is None else len(tokens)

    def _problems(self, size: Formula) -> Iterator[str]:
        """Yield the problems of the formula's keys, and of the keys that they default to."""
        for key in size.variables():
            if isinstance(key, Key) and self[key].value is None:
                declared = self.declared(key)
                if problem := self[key].problem:
                    yield problem
                yield from self._problems(declared.read_when)
                if isinstance(declared.default, Formula):
                    yield from self._problems(declared.default)

    def _read(self, key: Key) -> Hyperparameter:
        name = key.full_name(self.model.architecture or "")
        if key.name in self._assumed:
            return Hyperparameter(name, "stored", self._assumed[key.name])
        field = self.model.fields.get(name)
        read = self.evaluate(key.read_when)
        if field is None and key.required:
            needed = read and self.evaluate(key.required_when)
            if needed is None:
                return Hyperparameter(name, "defaulted")
            if needed:
                return _invalid(name, "missing", "is missing")
        if field is None or read is False or (key.form is Form.PERIOD and field.items is not None):
            return self._default(key, name)
        if key.form is Form.LIST or (field.items is not None and key.form is not Form.SCALAR):
            return self._array(key, field)
        if field.items is not None or field.type != key.type:
            return _invalid(name, "type", f"is {field.type_text}, not {type_name(key.type)}")
        assert isinstance(field.value, Scalar)
        if key.maximum and isinstance(field.value, int) and field.value > key.maximum:
            return _invalid(name, "range", f"is {field.value:,}; llama.cpp allows {key.maximum}")
        return Hyperparameter(name, "stored", field.value)

    def _default(self, key: Key, name: str) -> Hyperparameter:
        if isinstance(key.default, Key):
            other = self[key.default]
            return replace(other, key=name, origin="defaulted", fault=None, problem="")
        value = None if key.default is None else self.evaluate(formula(key.default))
        return Hyperparameter(name, "defaulted", value)

    def _array(self, key: Key, field: Field) -> Hyperparameter:
        name, items, real = field.key, field.value, key.type is GGUFValueType.FLOAT32
        if key.type is GGUFValueType.STRING:
            if isinstance(items, StringArray):
                return Hyperparameter(name, "stored", "", ("",) * len(items))  # only counted
            return _invalid(name, "type", f"is {field.type_text}, not an array of str")
        exact = real or key.type is GGUFValueType.UINT64
        accepted = (key.type,) if exact else _COUNT_ARRAYS
        if not isinstance(items, np.ndarray) or field.types[1] not in accepted:
            wanted = type_name(key.type) if exact else "i32 or u32"
            return _invalid(name, "type", f"is {field.type_text}, not an array of {wanted}")
        if key.form is Form.LIST:
            beyond = self._default(key, name).value or 0
            return Hyperparameter(name, "stored", beyond, _numbers(items, real))
        per_layer, counted = key.form is Form.PER_LAYER, key.entries is None
        entries = keys.BLOCK_COUNT if key.entries is None else key.entries
        length = self.evaluate(entries) if per_layer else SECTION_COUNT
        if len(items) != length and (length is not None or not 0 < len(items) <= MAX_LAYERS):
            needed = "one for each block" if length is None else str(length)
            source = " (block_count)" if per_layer and counted and length is not None else ""
            return _invalid(name, "length", f"has {len(items):,} entries, not {needed}{source}")
        values = _numbers(items, real)
        if per_layer and not real and min(values, default=0) < 0:
            return _invalid(name, "range", f"has a negative entry, {min(values)}")
        return Hyperparameter(name, "stored", next(iter(values), 0), values)


@dataclass(slots=True)
class _Block:
    """The scope in which a formula is evaluated."""

    hparams: Hyperparameters
    layer: int
    stack: str

    def __call__(self, variable: Variable, /) -> Scalar | None:
        return self.hparams.lookup(variable, self.layer, self.stack)

    def at(self, layer: int, /) -> "_Block":
        return _Block(self.hparams, layer, self.stack or "blk")


def _numbers(items: Any, real: bool) -> tuple[Any, ...]:
    return tuple(map(float if real else int, items.tolist()))


def _invalid(name: str, fault: KeyFault, what: str) -> Hyperparameter:
    return Hyperparameter(name, "invalid", fault=fault, problem=f"{name} {what}")
