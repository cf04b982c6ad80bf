"""What the records of encoders are built from.

mtmd checks no shape as it loads a file. A wrong one stops it later, in the first operation that
cannot take it, so the shapes here are those that the graphs need.

`needs` says which tensors of a layer are used, with `w` for the weight and `b` for the bias. A
capital letter is one that llama.cpp fails without.
"""

import math
import operator
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from gguf import GGUFValueType

from ggufscope.architectures import caches, positions
from ggufscope.architectures.formula import (
    ANY_SIZE,
    NEVER,
    Dim,
    Formula,
    Has,
    Operand,
    Scope,
    Variable,
    choose,
    formula,
    larger,
)
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Stack, TensorSpec, Topic, Use

Tensors = tuple[TensorSpec, ...]
Record = Callable[[Container[str]], Spec]
"""Builds a record, given the names of the file's tensors."""

OUTPUT_WIDTH = Variable("output width")
"""Any size will do, until the projector meets a language model."""
KERNEL = Use.OTHER
"""The weights of a convolution, which cannot be quantized."""


@dataclass(frozen=True)
class Tolerant(Formula):
    """The right size of an axis on which llama.cpp runs some wrong sizes too."""

    size: Formula
    runs: Callable[[int, int], bool]
    """Given the size found, and the right one."""

    def evaluate(self, scope: Scope) -> Any:
        return self.size.evaluate(scope)

    def variables(self) -> Iterator[Variable]:
        return self.size.variables()


@dataclass(frozen=True)
class _Square(Tolerant):
    """The largest square that is not above the size."""

    def evaluate(self, scope: Scope) -> Any:
        return math.isqrt(self.size.evaluate(scope) or 0) ** 2


def broadcast(size: Operand) -> Formula:
    """ggml repeats an operand whose size divides the right one."""
    if isinstance(size, Tolerant):
        return size
    return Tolerant(formula(size), lambda found, right: found > 0 and right % found == 0)


def at_most(size: Operand) -> Formula:
    return Tolerant(formula(size), operator.lt)


def unchecked(size: Operand) -> Formula:
    return Tolerant(formula(size), lambda found, right: True)


EVERY_POSITION = Tolerant(formula(1), lambda found, _: found == 2)
"""An axis of a convolution's bias that is repeated along the input, whose length may be even."""


def key(name: str, default: Operand | None = None) -> Key:
    """A u32 key under `clip.`, which is required if it has no default."""
    return Key(f"clip.{name}", default=default, required=default is None, prefixed=False)


def array(name: str, *, required: bool = False) -> Key:
    return replace(key(name, 0), type=GGUFValueType.INT32, form=Form.LIST, required=required)


def must(holds: Formula, demand: str) -> Constraint:
    return Constraint(Topic.VALUES, holds, demand)


def should(holds: Formula, demand: str) -> Constraint:
    return Constraint(Topic.VALUES, holds, demand, advisory=True)


def positive(*keys: Key) -> tuple[Constraint, ...]:
    return tuple(must(one > 0, "it must be above 0") for one in keys)


def without(name: str) -> Constraint:
    return must(~Has(name, whole=True), f"this type of projector must not have {name}")


def tensor(name: str, use: Use, *dims: Operand, required: bool = True) -> Tensors:
    return (TensorSpec(name, tuple(map(formula, dims)), use, required),)


def values(name: str, *dims: Operand, required: bool = True) -> Tensors:
    """A tensor that is added to activations, or multiplied with them."""
    return tensor(name, Use.VALUES, *map(broadcast, dims), required=required)


def token(name: str, width: Operand) -> Tensors:
    """An embedding that is put among the others."""
    return tensor(name, Use.VALUES, width)


def unused(name: str) -> Tensors:
    """A tensor that must be there, and is not computed with."""
    return only_used(NEVER, tensor(name, Use.VALUES, ANY_SIZE))


def rows(name: str) -> Formula:
    """The output width of a linear layer."""
    return Dim(f"{name}.weight", 1)


def channels(name: str) -> Formula:
    """The output width of a convolution."""
    return Dim(f"{name}.weight", 3)


def _part(name: str, letter: str, needs: str, use: Use, *dims: Operand) -> Tensors:
    full = f"{name}.{'weight' if letter == 'w' else 'bias'}"
    return tensor(full, use, *dims, required=letter not in needs) if letter in needs.lower() else ()


def bias(name: str, needs: str, *dims: Operand) -> Tensors:
    return _part(name, "b", needs, Use.VALUES, *map(broadcast, dims))


def norm(name: str, width: Operand, needs: str = "wb") -> Tensors:
    return _part(name, "w", needs, Use.VALUES, broadcast(width)) + bias(name, needs, width)


def linear(name: str, width: Operand, out: Operand = ANY_SIZE, needs: str = "Wb") -> Tensors:
    return _part(name, "w", needs, Use.MATRIX, width, out) + bias(name, needs, rows(name))


def mlp(up: str, down: str, width: Operand, needs: str, out: Operand = OUTPUT_WIDTH) -> Tensors:
    return linear(up, width, needs=needs) + linear(down, rows(up), out, needs)


def glu(up: str, gate: str, down: str, width: Operand, needs: str = "W") -> Tensors:
    return mlp(up, down, width, needs) + linear(gate, width, rows(up), needs)


def conv(
    name: str, size: Operand, width: Operand, out: Operand = ANY_SIZE, needs: str = "W"
) -> Tensors:
    """A square convolution, whose bias is a vector."""
    return _part(name, "w", needs, KERNEL, size, size, width, out) + bias(
        name, needs, channels(name)
    )


def depthwise(name: str, size: Operand, width: Operand, needs: str = "W") -> Tensors:
    return conv(name, size, 1, broadcast(width)) + bias(name, needs, width)


def at_least(name: str, least: Operand) -> Formula:
    """The rows of a tensor that may have more than are used."""
    return larger(Dim(name, 1), least)


def table(name: str, width: Operand, least: Operand, use: Use = Use.TABLE) -> Tensors:
    """Position embeddings, of which the first rows are used."""
    return tensor(name, use, broadcast(width), at_least(name, least))


def grid(name: str, width: Operand) -> Tensors:
    """Position embeddings for a square, which are interpolated to the size of each image."""
    return tensor(name, Use.VALUES, width, _Square(Dim(name, 1), operator.eq))


def when(condition: Formula, tensors: Tensors) -> Tensors:
    return tuple(replace(one, when=one.when & condition) for one in tensors)


def only_used(condition: Formula, tensors: Tensors) -> Tensors:
    """Tensors that are always loaded, and computed with only if the condition holds."""
    return tuple(replace(one, computed=condition, inspected=condition) for one in tensors)


def misread(tensors: Tensors, stored_as: str | None = None) -> Tensors:
    """Tensors whose type does not stop llama.cpp: whatever it is, or if it is this one."""
    return tuple(replace(one, computed=~Has(one.name, stored_as)) for one in tensors)


def expected(tensors: Tensors) -> Tensors:
    """Tensors that every real file has, though llama.cpp runs without them."""
    return tuple(replace(one, required=False, expected=True) for one in tensors)


def attention(prefix: str, out: str, width: Operand, needs: str) -> Tensors:
    projections = (linear(prefix + name, width, width, needs) for name in (*"qkv", out))
    return tuple(one for layer in projections for one in layer)


@dataclass(frozen=True)
class Encoder:
    """The keys and the transformer block of a vision or an audio encoder."""

    sense: str
    common_keys: tuple[Key, ...] = ()

    @property
    def embedding_length(self) -> Key:
        return key(f"{self.sense}.embedding_length")

    @property
    def width(self) -> Formula:
        """Most audio graphs use the key only for the size of a head, which is rounded down."""
        stored = self.embedding_length
        return stored if self.sense == "vision" else stored // self.heads * self.heads

    @property
    def heads(self) -> Key:
        return key(f"{self.sense}.attention.head_count")

    @property
    def blocks(self) -> Key:
        return key(f"{self.sense}.block_count")

    @property
    def whole_heads(self) -> Constraint:
        return must(self.heads.divides(self.embedding_length), "the heads must divide the width")

    def outer_norm(self, name: str) -> Tensors:
        name = f"{self.sense[0]}.{name}"
        return when(Has(f"{name}.weight"), norm(name, self.width))

    @property
    def outer_norms(self) -> Tensors:
        return self.outer_norm("pre_ln") + self.outer_norm("post_ln")

    def separate_qkv(self, needs: str = "Wb") -> Tensors:
        return attention("attn_", "out", self.width, needs)[: -len(needs)]

    def fused_qkv(self, needs: str = "Wb") -> Tensors:
        return linear("attn_qkv", self.width, unchecked(3 * self.width), needs)

    @property
    def either_qkv(self) -> Tensors:
        fused = Has("attn_qkv.weight")
        return when(fused, self.fused_qkv()) + when(~fused, self.separate_qkv())

    def feed_forward(self, up: str = "ffn_up", down: str = "ffn_down") -> Tensors:
        gate = when(Has("ffn_gate.weight"), linear("ffn_gate", self.width, rows(up)))
        return mlp(up, down, self.width, "Wb", broadcast(self.width)) + gate

    @property
    def swappable_feed_forward(self) -> Tensors:
        """Older files have `ffn_up` and `ffn_down` exchanged, which llama.cpp undoes."""
        up, down = (Dim(f"ffn_{name}.weight").equals(self.width) for name in ("up", "down"))
        swapped = choose(Has("ffn_down.weight"), down, ~up)
        usual, older = self.feed_forward(), self.feed_forward("ffn_down", "ffn_up")
        return when(~swapped, usual) + when(swapped, older)

    def block(self, qkv: Tensors | None = None, ffn: Tensors | None = None) -> Tensors:
        norms = (
            expected(norm(name, self.width, "w")) + bias(name, "b", self.width)
            for name in ("ln1", "ln2")
        )
        return (
            *(one for pair in norms for one in pair),
            *(self.either_qkv if qkv is None else qkv),
            *linear("attn_out", self.width, self.width),
            *(self.feed_forward() if ffn is None else ffn),
        )

    def scaled_block(self, *names: str) -> Tensors:
        """A block with these further norms or layer scales."""
        return self.block() + tuple(one for name in names for one in norm(name, self.width, "w"))

    def spec(
        self,
        tensors: Tensors,
        block: Tensors,
        *demands: Constraint | Key,
        stacks: Iterable[Stack] = (),
    ) -> Spec:
        """`demands` are constraints, and the keys that no formula names."""
        own = Stack(f"{self.sense[0]}.blk", self.blocks, block)
        return Spec(
            name="clip",
            keys=(*self.common_keys, *(one for one in demands if isinstance(one, Key))),
            tensors=tensors,
            stacks=(own, *stacks) if block else (),
            constraints=(
                *positive(self.embedding_length),
                (must if block else should)(self.heads > 0, "it must be above 0"),
                must(~(_flag("use_gelu") & _flag("use_silu")), "only one of the two may be true"),
                *(one for one in demands if isinstance(one, Constraint)),
            ),
            position=positions.NONE,
            cache=caches.NONE,
        )


def _flag(name: str) -> Key:
    return replace(key(name, False), type=GGUFValueType.BOOL)


MINICPMV_VERSION = replace(key("minicpmv_version", 0), type=GGUFValueType.INT32)
MINICPMV_QUERY_NUM = key("minicpmv_query_num", 0)
FEATURE_LAYER = array("vision.feature_layer")
_READ_BY_BOTH = (
    FEATURE_LAYER,
    array("vision.image_grid_pinpoints"),
    replace(key("vision.mm_patch_merge_type", ""), type=GGUFValueType.STRING),
)
VISION = Encoder("vision", (*_READ_BY_BOTH, MINICPMV_VERSION, MINICPMV_QUERY_NUM))
AUDIO = Encoder("audio", _READ_BY_BOTH)
PATCH_SIZE, IMAGE_SIZE = key("vision.patch_size"), key("vision.image_size")
