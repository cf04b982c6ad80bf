"""The library's `open`, `find` and `memory`. `ggufscope/__init__.py` lists the public names."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self, TypeVar, get_args

from numpy.typing import NDArray

from ggufscope.architectures.builds import MAX_CONTEXT
from ggufscope.describe.grouping import Group, group_tensors
from ggufscope.describe.memory.cache import MAX_SEQUENCES, CacheType
from ggufscope.describe.memory.estimate import GpuRequest, MemoryResult, estimate_memory, vram_size
from ggufscope.describe.rope.explanation import RopeResult, explain_model, rope_result
from ggufscope.describe.summary import Summary, summarize
from ggufscope.errors import UsageError
from ggufscope.formats.header import Field, Tensor, plain
from ggufscope.model.discovery import find_models
from ggufscope.model.model import Model
from ggufscope.model.problems import Problem
from ggufscope.sizes import parse_size, read_count
from ggufscope.values.data import read_values
from ggufscope.values.statistics import Statistics, tensor_statistics

_Record = TypeVar("_Record")


class _Records(tuple[_Record, ...]):
    """A tuple that a notebook shows as one table."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        # Here and below: `notebook` would slow `open` down, as it loads `check` and `diff`.
        from ggufscope.notebook import records_html

        return records_html(self)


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

    def _repr_html_(self) -> str:
        from ggufscope.notebook import metadata_html

        return metadata_html(self._fields)


class ModelFile:
    """A GGUF file, or a whole set of shards. Get one from `ggufscope.open`."""

    def __init__(self, model: Model, groups: Mapping[str, str]) -> None:
        self._model = model
        self.metadata: Mapping[str, Any] = _Metadata(model.fields)
        """Plain Python values by key, in file order. An array is decoded when first asked for."""
        self.tensors: tuple[Tensor, ...] = _Records(model.tensors)
        """In file order, shard after shard."""
        self.groups: tuple[Group, ...] = _Records(group_tensors(model.tensors, groups))
        """Every tensor is in exactly one."""

    @cached_property
    def summary(self) -> Summary:
        return summarize(self._model)

    @property
    def problems(self) -> tuple[Problem, ...]:
        """What is wrong with the container. `ggufscope.check` looks much further."""
        return _Records(self._model.problems)

    def tensor(self, name: str) -> Tensor:
        """The tensor of that name. Raises GGUFScopeError if there is none."""
        return self._model.tensor(name)

    def values(
        self, name: str, *, rows: Iterable[int] | None = None, expert: int | None = None
    ) -> NDArray[Any]:
        """A tensor's decoded values in numpy order: float32, but for F64 and the integer types.

        `expert` picks one slice of the slowest axis, and `rows` one row for each index. Only what
        is picked is read.
        """
        indexes = None if rows is None else [operator.index(row) for row in rows]
        return read_values(self._model, self.tensor(name), indexes, expert)

    def statistics(self, name: str) -> Statistics:
        """Computed in chunks, so that a tensor of any size will do."""
        return tensor_statistics(self._model, self.tensor(name))

    def rope(self, *, context: int | str | None = None) -> RopeResult:
        """How llama.cpp will encode position. `context` picks between LongRoPE's factors."""
        return rope_result(explain_model(self._model, _context(context), {}))

    def close(self) -> None:
        """Release a remote source's connections. A local file is never held open."""
        self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ModelFile {self._model.source.name!r}, {len(self.tensors)} tensors>"

    def _repr_html_(self) -> str:
        from ggufscope.notebook import model_html

        return model_html(self._model)


def open(source: str | os.PathLike[str], *, groups: Mapping[str, str] | None = None) -> ModelFile:
    """Read a model's headers. Raises GGUFScopeError if that cannot be done.

    `groups` maps titles to regular expressions, for tensor groups of your own.
    """
    return ModelFile(Model.open(source), groups or {})


def find(source: str | os.PathLike[str]) -> list[str]:
    """The models in a folder, a Hub repo or `ollama://`, as names for `open` and `check`.

    A set of shards is named once. Any other source gives itself.
    """
    return list(find_models(source))


def memory(
    source: str | os.PathLike[str],
    *,
    context: int | str | None = None,
    cache_type: str = "f16",
    sequences: int = 1,
    vram: int | str | None = None,
    fit: int | str | None = None,
) -> MemoryResult:
    """What `ggufscope memory` gives.

    `context` is for each sequence, as in 8192 or "8k", and by default the trained one. `vram` and
    `fit` are bytes, or sizes such as "8GiB"; the result's fields of those names have the answers.
    """
    kinds: dict[str, CacheType] = {name: name for name in get_args(CacheType)}
    if (kind := kinds.get(cache_type.lower())) is None:
        remedy = f"Choose from {', '.join(kinds)}."
        raise UsageError(f"cache_type cannot be {cache_type!r}", remedy=remedy)
    context, sequences = _context(context), _count("sequences", sequences, MAX_SEQUENCES)
    gpu = None if vram is None else GpuRequest(vram=vram_size(vram, "vram"))
    budget = None if fit is None else parse_size(str(fit), "fit")
    with Model.open(source) as model:
        return estimate_memory(
            model, context=context, cache_type=kind, sequences=sequences, budget=budget, gpu=gpu
        )


def _context(context: int | str | None) -> int | None:
    return None if context is None else _count("context", context, MAX_CONTEXT)


def _count(name: str, given: int | str, most: int) -> int:
    count = read_count(given) if isinstance(given, str) else operator.index(given)
    if count is None or not 1 <= count <= most:
        remedy = f"Give a count from 1 to {most:,}."
        raise UsageError(f"{name} cannot be {given!r}", remedy=remedy)
    return count
