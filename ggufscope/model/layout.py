"""A file's tensors, matched with those that its architecture expects."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.formula import VOCABULARY, Formula
from ggufscope.architectures.spec import Stack, TensorSpec
from ggufscope.formats.header import Tensor
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name

Dims = tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class ExpectedTensor:
    """A spec's entry in one block, and the file's tensor of that name."""

    entry: TensorSpec
    stack: str
    """Empty outside the blocks."""
    layer: int
    found: Tensor | None

    @property
    def prefix(self) -> str:
        return f"{self.stack}.{self.layer}." if self.stack else ""

    @property
    def name(self) -> str:
        return self.prefix + self.entry.name

    @property
    def kind(self) -> tuple[str, int]:
        """Identifies the entry, whichever block of the stack it is in."""
        return self.stack, id(self.entry)

    def evaluate(self, formula: Formula, hparams: Hyperparameters) -> bool | None:
        holds: bool | None = hparams.evaluate(formula, self.layer, self.stack)
        return holds

    def dims(self, hparams: Hyperparameters) -> Dims:
        """The dims that belong here, with None for a size that an invalid key hides."""
        return tuple(hparams.evaluate(size, self.layer, self.stack) for size in self.entry.dims)

    def fits(self, hparams: Hyperparameters) -> bool:
        """Whether the tensor has those dims. The vocabulary's axis has a rule of its own."""
        assert self.found
        dims = self.dims(hparams)
        if self.entry.reshaped:
            return None in dims or math.prod(size or 0 for size in dims) == self.found.elements
        if self.entry.dims[-1] is VOCABULARY:
            dims = (*dims[:-1], None)
        found = padded(self.found.dims, len(dims))
        return len(found) == len(dims) and all(
            size in (None, actual) for size, actual in zip(dims, found, strict=True)
        )


@dataclass(slots=True)
class Layout:
    """The expected tensors, grouped by how the file meets them."""

    fitting: list[ExpectedTensor] = field(default_factory=list)
    misshapen: list[ExpectedTensor] = field(default_factory=list)
    missing: list[ExpectedTensor] = field(default_factory=list)
    optional_absent: list[ExpectedTensor] = field(default_factory=list)
    unwanted: list[ExpectedTensor] = field(default_factory=list)
    """Present, and part of the architecture only with other hyperparameters."""
    accounted: set[str] = field(default_factory=set)
    """Names that are expected, or may be."""

    @property
    def faults(self) -> list[ExpectedTensor]:
        return self.misshapen + self.missing + self.unwanted


def padded(dims: tuple[int, ...], length: int) -> tuple[int, ...]:
    """Dims with trailing ones added or dropped to reach `length`, as ggml ignores those."""
    while len(dims) > length and dims[-1] == 1:
        dims = dims[:-1]
    return dims + (1,) * (length - len(dims))


def blocks_present(model: Model, prefix: str) -> dict[int, dict[str, Tensor]]:
    """A stack's tensors by block number, then by their name within the block."""
    blocks: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for tensor in model.tensors:
        name = parse_name(tensor.name)
        if name.stack == prefix and name.layer is not None:
            blocks[name.layer][name.part] = tensor
    return dict(sorted(blocks.items()))


def lay_out(hparams: Hyperparameters) -> Layout:
    """Match the file's tensors with the expected ones. Empty if the architecture has no spec."""
    layout = Layout()
    for expected in _expected_tensors(hparams):
        loaded = expected.evaluate(expected.entry.when, hparams)
        if expected.found is None:
            if loaded:
                (layout.missing if expected.entry.required else layout.optional_absent).append(
                    expected
                )
        elif loaded is False:
            layout.unwanted.append(expected)
        else:
            layout.accounted.add(expected.name)
            if loaded and expected.evaluate(expected.entry.inspected, hparams):
                (layout.fitting if expected.fits(hparams) else layout.misshapen).append(expected)
    layout.unwanted = [
        expected for expected in layout.unwanted if expected.name not in layout.accounted
    ]
    return layout


def _unloaded(stack: Stack) -> Iterable[TensorSpec]:
    return {entry.name: replace(entry, when=stack.loads) for entry in stack.tensors}.values()


def _expected_tensors(hparams: Hyperparameters) -> Iterator[ExpectedTensor]:
    if hparams.spec is None:
        return
    tensors = hparams.model.tensors_by_name
    for entry in hparams.spec.tensors:
        yield ExpectedTensor(entry, "", 0, tensors.get(entry.name))
    for stack in hparams.spec.stacks:
        count = hparams.integer(stack.count) or 0
        for layer in range(count):
            prefix = f"{stack.prefix}.{layer}."
            loaded = hparams.evaluate(stack.loads, layer) is not False
            for entry in stack.tensors if loaded else _unloaded(stack):
                yield ExpectedTensor(entry, stack.prefix, layer, tensors.get(prefix + entry.name))
        for layer in range(count, min(count + (hparams.evaluate(stack.repeated) or 0), MAX_LAYERS)):
            for entry in stack.tensors:
                if entry.is_scale and (
                    found := tensors.get(f"{stack.prefix}.{layer}.{entry.name}")
                ):
                    again = replace(entry, when=entry.when.at(stack.original))
                    yield ExpectedTensor(again, stack.prefix, layer, found)
