"""The result of `dump`."""

from collections.abc import Iterable
from typing import NamedTuple

from ggufscope.analysis.description.grouping import Group, compile_pattern, group_tensors
from ggufscope.analysis.description.summary import Summary, summarize
from ggufscope.formats.header import Field, Tensor
from ggufscope.model.model import Model


class Dump(NamedTuple):
    model: Model
    summary: Summary
    """Of the whole model, whatever `match` is."""
    match: str | None
    tensors: dict[int, Tensor]
    """Those that match, by their position in the model."""
    groups: tuple[Group, ...]

    @property
    def fields(self) -> tuple[Field, ...]:
        """Every key as gguf-dump lists them, and repeats too."""
        return (*self.model.header.preamble, *self.model.header.fields)


def dump(model: Model, match: str | None, patterns: Iterable[tuple[str, str]]) -> Dump:
    wanted = compile_pattern(match or "", "--match")
    tensors = {index: t for index, t in enumerate(model.tensors) if wanted.search(t.name)}
    return Dump(model, summarize(model), match, tensors, group_tensors(tensors.values(), patterns))
