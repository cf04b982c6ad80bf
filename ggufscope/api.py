"""The library. `ggufscope/__init__.py` exports these names, and they are its whole promise."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

from ggufscope.analysis.grouping import Group, group_tensors
from ggufscope.analysis.summary import Summary, summarize
from ggufscope.errors import GGUFScopeError
from ggufscope.formats.header import Field, Tensor, plain
from ggufscope.model.model import Model
from ggufscope.model.problems import Problem

__all__ = ["GGUFScopeError", "Group", "ModelFile", "Problem", "Summary", "Tensor", "open"]


class _Metadata(Mapping[str, Any]):
    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields
        self._decoded: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._decoded:
            self._decoded[key] = plain(self._fields[key].value)
        return self._decoded[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"<metadata with the keys {', '.join(self)}>"


class ModelFile:
    """A GGUF file, or a whole set of shards. Get one from `ggufscope.open`."""

    def __init__(self, model: Model, groups: Mapping[str, str]) -> None:
        self._model = model
        self.metadata: Mapping[str, Any] = _Metadata(model.fields)
        """Plain Python values by key, in file order. An array is decoded when first asked for."""
        self.tensors: tuple[Tensor, ...] = model.tensors
        """In file order, shard after shard."""
        self.groups: tuple[Group, ...] = group_tensors(model.tensors, groups)
        """Every tensor is in exactly one."""

    @cached_property
    def summary(self) -> Summary:
        return summarize(self._model)

    @property
    def problems(self) -> tuple[Problem, ...]:
        """What is wrong with the container. `ggufscope.check` looks much further."""
        return self._model.problems

    def tensor(self, name: str) -> Tensor:
        """The tensor of that name. Raises GGUFScopeError if there is none."""
        return self._model.tensor(name)

    def close(self) -> None:
        """Release a remote source's connections. A local file is never held open."""
        self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ModelFile {self._model.source.name!r}, {len(self.tensors)} tensors>"


def open(source: str | os.PathLike[str], *, groups: Mapping[str, str] | None = None) -> ModelFile:
    """Read a model's headers. Raises GGUFScopeError if that cannot be done.

    `groups` maps titles to regular expressions, for tensor groups of your own.
    """
    return ModelFile(Model.open(source), groups or {})
