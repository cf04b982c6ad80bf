"""Formulas over a model's sizes, kept as data so that a finding can name the keys behind one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from ggufscope.architectures.builds import MAX_LAYERS

Scalar = int | float | bool | str


class Scope(Protocol):
    """Gives the value of a variable, or None when the file does not tell."""

    def __call__(self, variable: Variable, /) -> Scalar | None: ...

    def at(self, layer: int, /) -> Scope:
        """The same file, seen from another block."""


class Formula:
    """A size or a condition, written with Python's operators: `HEADS * KEY_LENGTH`.

    A formula that depends on an unknown value, or divides by zero, evaluates to None.
    """

    def evaluate(self, scope: Scope) -> Any:
        raise NotImplementedError

    def variables(self) -> Iterator[Variable]:
        """Yield every variable that the formula mentions."""
        return iter(())

    def __bool__(self) -> bool:
        raise TypeError("a formula has no truth value: evaluate it, or combine it with & | ~")

    def __add__(self, other: Operand) -> Formula:
        return _apply(operator.add, self, other)

    def __sub__(self, other: Operand) -> Formula:
        return _apply(operator.sub, self, other)

    def __mul__(self, other: Operand) -> Formula:
        return _apply(operator.mul, self, other)

    def __radd__(self, other: int) -> Formula:
        return _apply(operator.add, other, self)

    def __rsub__(self, other: int) -> Formula:
        return _apply(operator.sub, other, self)

    def __rmul__(self, other: int) -> Formula:
        return _apply(operator.mul, other, self)

    def __floordiv__(self, other: Operand) -> Formula:
        return _apply(operator.floordiv, self, other)

    def __mod__(self, other: Operand) -> Formula:
        return _apply(operator.mod, self, other)

    def __lt__(self, other: Operand) -> Formula:
        return _apply(operator.lt, self, other)

    def __le__(self, other: Operand) -> Formula:
        return _apply(operator.le, self, other)

    def __gt__(self, other: Operand) -> Formula:
        return _apply(operator.gt, self, other)

    def __ge__(self, other: Operand) -> Formula:
        return _apply(operator.ge, self, other)

    def __and__(self, other: Formula) -> Formula:
        return choose(self, other, False)

    def __or__(self, other: Formula) -> Formula:
        return choose(self, True, other)

    def __invert__(self) -> Formula:
        return _apply(operator.not_, self)

    def equals(self, other: Operand) -> Formula:
        return _apply(operator.eq, self, other)

    def divides(self, other: Formula) -> Formula:
        return (other % self).equals(0)

    def otherwise(self, fallback: Operand) -> Formula:
        """This size, or `fallback` when it is 0, which is how llama.cpp marks an unset size."""
        return choose(self > 0, self, fallback)

    def at(self, layer: Operand) -> Formula:
        """This formula in one block. Of a key that holds an array, that entry."""
        return _InBlock(self, formula(layer))

    def supposing(self, variables: tuple[Variable, ...], value: Scalar) -> Formula:
        """This formula, as if each of the variables had this value."""
        return _Supposition(self, variables, value)

    def summed(self, blocks: Operand) -> Formula:
        """The total over the first `blocks` blocks. A condition counts 1 where it holds."""
        return _Fold(self, formula(blocks), sum)

    def largest(self, blocks: Operand) -> Formula:
        """The largest value in the first `blocks` blocks; 0 if there are none."""
        return _Fold(self, formula(blocks), partial(max, default=0))


Operand = Formula | Scalar


@dataclass(frozen=True)
class Constant(Formula):
    value: Scalar

    def evaluate(self, scope: Scope) -> Scalar:
        return self.value


@dataclass(frozen=True)
class Variable(Formula):
    """Something that the file decides."""

    name: str

    def evaluate(self, scope: Scope) -> Scalar | None:
        return scope(self)

    def variables(self) -> Iterator[Variable]:
        yield self


@dataclass(frozen=True)
class Has(Variable):
    """Whether the file holds this tensor. Inside a block, the name is relative to the block."""

    stored_as: str | None = None  # and if so, in this storage type
    whole: bool = False  # the name is the whole one, even inside a block


@dataclass(frozen=True)
class Dim(Variable):
    """A size that llama.cpp takes from a tensor, named as for `Has`; 0 if there is none."""

    axis: int = 0
    whole: bool = False


@dataclass(frozen=True)
class _InBlock(Formula):
    inner: Formula
    layer: Formula

    def evaluate(self, scope: Scope) -> Any:
        layer = self.layer.evaluate(scope)
        return None if layer is None or layer < 0 else self.inner.evaluate(scope.at(layer))

    def variables(self) -> Iterator[Variable]:
        yield from self.inner.variables()
        yield from self.layer.variables()


@dataclass(frozen=True)
class _Supposition(Formula):
    inner: Formula
    supposed: tuple[Variable, ...]
    value: Scalar

    def evaluate(self, scope: Scope) -> Any:
        return self.inner.evaluate(_SupposedScope(scope, self))

    def variables(self) -> Iterator[Variable]:
        return (variable for variable in self.inner.variables() if variable not in self.supposed)


@dataclass(frozen=True)
class _SupposedScope:
    actual: Scope
    supposition: _Supposition

    def __call__(self, variable: Variable, /) -> Scalar | None:
        supposed = variable in self.supposition.supposed
        return self.supposition.value if supposed else self.actual(variable)

    def at(self, layer: int, /) -> Scope:
        return self.actual.at(layer)


@dataclass(frozen=True)
class _Fold(Formula):
    inner: Formula
    blocks: Formula
    combine: Callable[[list[Any]], Any]

    def evaluate(self, scope: Scope) -> Any:
        if (blocks := self.blocks.evaluate(scope)) is None or blocks > MAX_LAYERS:
            return None
        values = [self.inner.evaluate(scope.at(layer)) for layer in range(blocks)]
        return None if None in values else self.combine(values)

    def variables(self) -> Iterator[Variable]:
        yield from self.inner.variables()
        yield from self.blocks.variables()


@dataclass(frozen=True)
class _Operation(Formula):
    function: Callable[..., Scalar]
    operands: tuple[Formula, ...]

    def evaluate(self, scope: Scope) -> Scalar | None:
        values = [operand.evaluate(scope) for operand in self.operands]
        try:
            return None if None in values else self.function(*values)
        except ZeroDivisionError:
            return None

    def variables(self) -> Iterator[Variable]:
        for operand in self.operands:
            yield from operand.variables()


@dataclass(frozen=True)
class _Choice(Formula):
    condition: Formula
    then: Formula
    orelse: Formula

    def evaluate(self, scope: Scope) -> Any:
        holds = self.condition.evaluate(scope)
        return None if holds is None else (self.then if holds else self.orelse).evaluate(scope)

    def variables(self) -> Iterator[Variable]:
        for part in (self.condition, self.then, self.orelse):
            yield from part.variables()


def formula(operand: Operand) -> Formula:
    """Wrap a plain value; leave a formula as it is."""
    return operand if isinstance(operand, Formula) else Constant(operand)


def choose(condition: Formula, then: Operand, orelse: Operand) -> Formula:
    """`then if condition else orelse`, as a formula."""
    return _Choice(condition, formula(then), formula(orelse))


def larger(one: Operand, other: Operand) -> Formula:
    return _apply(max, one, other)


def smaller(one: Operand, other: Operand) -> Formula:
    return _apply(min, one, other)


def _apply(function: Callable[..., Scalar], *operands: Operand) -> Formula:
    return _Operation(function, tuple(map(formula, operands)))


ALWAYS: Formula = Constant(True)
NEVER: Formula = Constant(False)

CURRENT = Variable("current build")
"""True, except while asking what the older of the two builds would say."""
ANY_SIZE = Variable("any size")
"""For an axis that llama.cpp takes as it finds it."""
LAYER = Variable("layer")
"""The number of the block at hand, from 0."""
VOCABULARY = Variable("tokenizer.ggml.tokens")
"""The length of the token list. llama.cpp sizes tensors by it, and not by `vocab_size`."""
LABELS = Variable("classifier.output_labels")
"""The number of a classifier's labels; 1 when it names none."""
