"""The result of `dump`."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ggufscope.analysis.description.grouping import Group, compile_pattern, group_tensors
from ggufscope.analysis.description.summary import Summary, summarize
from ggufscope.formats.file_types import BASE_TYPES, BLOCK_SIZES, is_quantizable, is_stored_as
from ggufscope.formats.header import Field, Tensor, row_length
from ggufscope.model.model import Model


class Fallback(NamedTuple):
    """Matrices whose rows are not whole blocks of the labelled type."""

    wanted: str
    block_size: int
    tensor_count: int
    row_lengths: list[int]
    types: list[str]
    """What they have instead, commonest first."""


class Dump(NamedTuple):
    model: Model
    summary: Summary
    """Of the whole model, whatever `match` is."""
    match: str | None
    tensors: dict[int, Tensor]
    """Those that match, by their position in the model."""
    groups: tuple[Group, ...]
    fallback: Fallback | None

    @property
    def fields(self) -> tuple[Field, ...]:
        """Every key as gguf-dump lists them, and repeats too."""
        return (*self.model.header.preamble, *self.model.header.fields)


def dump(model: Model, match: str | None, patterns: Iterable[tuple[str, str]]) -> Dump:
    wanted = compile_pattern(match or "", "--match")
    tensors = {index: t for index, t in enumerate(model.tensors) if wanted.search(t.name)}
    summary, groups = summarize(model), group_tensors(tensors.values(), patterns)
    return Dump(model, summary, match, tensors, groups, _fallback(model, summary.file_type))


def _fallback(model: Model, label: str | None) -> Fallback | None:
    if not (wanted := BASE_TYPES.get(label or "")):
        return None
    size = BLOCK_SIZES[wanted]
    unfit = [t for t in model.tensors if row_length(t) % size and is_quantizable(t)]
    if not any(is_stored_as(wanted, tensor) for tensor in unfit):
        return None
    types = [name for name, _ in Counter(tensor.type for tensor in unfit).most_common()]
    return Fallback(wanted, size, len(unfit), sorted(set(map(row_length, unfit))), types)
