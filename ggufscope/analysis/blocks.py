"""Works out formulas block by block, and names the key at fault when it cannot."""

from collections.abc import Iterator
from typing import Any

from ggufscope.architectures.formula import Formula, Variable
from ggufscope.architectures.keys import BLOCKS
from ggufscope.architectures.spec import Key
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Model

CELL_PADDING = 256
"""llama.cpp rounds each sequence's context up to a multiple of this."""
MAX_CONTEXT = 2**31 - CELL_PADDING
"""Positions are 32-bit signed integers in llama.cpp."""


class Unknowable(Exception):
    """The file does not tell. The text is a clause that says why."""


def padded(tokens: int) -> int:
    return -(-tokens // CELL_PADDING) * CELL_PADDING


def why_not_a_model(model: Model) -> str | None:
    """A clause, for a file whose keys cannot describe a language model."""
    if 0 not in model.shards:
        return "the first shard, which holds the metadata, is missing"
    if model.kind not in ("model", "vocabulary"):
        return f"this {model.kind} file is not a language model"
    return None if model.architecture else "the file names no general.architecture"


class Blocks:
    """A model's blocks. Every method raises Unknowable if a key that it needs is invalid."""

    def __init__(self, keys: Hyperparameters) -> None:
        self.model = keys.model
        self.keys = keys

    def value(self, formula: Formula, layer: int = 0) -> Any:
        """A per-layer key stands for its value in that block."""

        def scope(variable: Variable) -> Any:
            if isinstance(variable, Key):
                return self.keys[variable].at(layer)
            return self.keys.evaluate(variable, layer)

        if (value := formula.evaluate(scope)) is not None:
            return value
        names = (self.keys[key].key for key in formula.variables() if isinstance(key, Key))
        zero = f"one of {', '.join(dict.fromkeys(names))} is 0, and llama.cpp divides by it"
        raise Unknowable(next(self._problems(formula), zero))

    def where(self, condition: Formula) -> tuple[int, ...]:
        if not (count := self.value(BLOCKS)):
            raise Unknowable(f"{self.keys[BLOCKS].key} is 0")
        return tuple(layer for layer in range(count) if self.value(condition, layer))

    def _problems(self, formula: Formula) -> Iterator[str]:
        """Those of the formula's keys, and of the keys that they default to."""
        for key in formula.variables():
            if isinstance(key, Key) and self.keys[key].value is None:
                declared = self.keys.declared(key)
                if problem := self.keys[key].problem:
                    yield problem
                yield from self._problems(declared.read_when)
                if isinstance(declared.default, Formula):
                    yield from self._problems(declared.default)
