"""A model's hyperparameters as llama.cpp reads them: stored, defaulted or invalid."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from gguf import GGUFValueType

from ggufscope.architectures import keys, spec_for
from ggufscope.architectures.formula import (
    LABELS,
    LAYER,
    VOCABULARY,
    Formula,
    Has,
    Scalar,
    Variable,
    formula,
)
from ggufscope.architectures.spec import MAX_LAYERS, Form, Key
from ggufscope.formats.header import Field, type_name
from ggufscope.model.model import Model

KeyOrigin = Literal["stored", "defaulted", "invalid"]
KeyFault = Literal["missing", "type", "length", "range"]

SECTION_COUNT = 4
_COUNT_ARRAYS = (GGUFValueType.INT32, GGUFValueType.UINT32, GGUFValueType.BOOL)


@dataclass(frozen=True, slots=True)
class Hyperparameter:
    """One key's value. A stored number can still be absurd: 0, 4 billion or NaN."""

    key: str
    """With its architecture prefix."""
    origin: KeyOrigin
    value: Scalar | None = None
    """Of an array, the first item. None if invalid, or if no default can be worked out."""
    items: tuple[int, ...] = ()
    """A stored array: one item for each block, or for each RoPE section."""
    fault: KeyFault | None = None
    problem: str = ""
    """What makes it invalid, as a clause that names the key."""

    def at(self, index: int) -> Scalar | None:
        """The value for one block, or for one RoPE section."""
        return self.items[index] if index < len(self.items) else self.value


class Hyperparameters:
    """Looks up the keys of `architectures.keys`; the model's spec overrides their defaults."""

    def __init__(self, model: Model, assumed: Mapping[str, Scalar] | None = None) -> None:
        self.model = model
        self.spec = spec_for(model.architecture)
        self._assumed = dict(assumed or {})
        self._found: dict[str, Hyperparameter] = {}

    def assuming(self, values: Mapping[str, Scalar]) -> "Hyperparameters":
        """As if the file stored these values, given by `Key.name`."""
        return Hyperparameters(self.model, self._assumed | dict(values))

    def __getitem__(self, key: Key) -> Hyperparameter:
        if key.name not in self._found:
            self._found[key.name] = self._read(self.declared(key))
        return self._found[key.name]

    def declared(self, key: Key) -> Key:
        """The key as this model's architecture declares it."""
        return self.spec.keys_by_name.get(key.name, key) if self.spec else key

    def integer(self, key: Key, layer: int = 0) -> int | None:
        value = self[key].at(layer)
        return value if isinstance(value, int) else None

    def real(self, key: Key) -> float | None:
        value = self[key].value
        return float(value) if isinstance(value, int | float) else None

    @property
    def layers(self) -> range | None:
        """The block numbers, never more than MAX_LAYERS; None if block_count is invalid."""
        count = self.integer(keys.BLOCKS)
        return None if count is None else range(count)

    def evaluate(self, size: Formula, layer: int = 0, prefix: str = "") -> Any:
        """The formula's value in one block, whose tensor names start with `prefix`; or None."""

        def scope(variable: Variable) -> Scalar | None:
            if isinstance(variable, Key):
                return self[variable].value
            if isinstance(variable, Has):
                tensor = self.model.tensors_by_name.get(prefix + variable.name)
                return tensor is not None and variable.stored_as in (None, tensor.type)
            return layer if variable is LAYER else self._count(variable)

        return size.evaluate(scope)

    def _count(self, variable: Variable) -> Scalar | None:
        if variable.name in self._assumed:
            return self._assumed[variable.name]
        if variable is LABELS:
            return len(self.model.strings(f"{self.model.architecture}.{LABELS.name}") or ()) or 1
        if self.model.string("tokenizer.ggml.model") in ("none", "no_vocab"):
            return self[keys.VOCAB_SIZE].value
        tokens = self.model.strings(VOCABULARY.name)
        return None if tokens is None else len(tokens)

    def _read(self, key: Key) -> Hyperparameter:
        name = key.full_name(self.model.architecture or "")
        if key.name in self._assumed:
            return Hyperparameter(name, "stored", self._assumed[key.name])
        field = self.model.fields.get(name)
        read = self.evaluate(key.read_when)
        if field is None and key.required and read:
            return _invalid(name, "missing", "is missing")
        if field is None and key.required and read is None:
            return Hyperparameter(name, "defaulted")
        if field is None or read is False or (key.form is Form.PERIOD and field.items is not None):
            return self._default(key, name)
        if field.items is not None and key.form is not Form.SCALAR:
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
        name, items = field.key, field.value
        if not isinstance(items, np.ndarray) or field.types[1] not in _COUNT_ARRAYS:
            return _invalid(name, "type", f"is {field.type_text}, not an array of i32 or u32")
        per_layer = key.form is Form.PER_LAYER
        length = self.integer(keys.BLOCKS) if per_layer else SECTION_COUNT
        if len(items) != length and (length is not None or not 0 < len(items) <= MAX_LAYERS):
            needed = "one for each block" if length is None else str(length)
            source = " (block_count)" if per_layer and length is not None else ""
            return _invalid(name, "length", f"has {len(items):,} entries, not {needed}{source}")
        counts = tuple(map(int, items))
        if per_layer and min(counts, default=0) < 0:
            return _invalid(name, "range", f"has a negative entry, {min(counts)}")
        return Hyperparameter(name, "stored", next(iter(counts), 0), counts)


def _invalid(name: str, fault: KeyFault, what: str) -> Hyperparameter:
    return Hyperparameter(name, "invalid", fault=fault, problem=f"{name} {what}")
