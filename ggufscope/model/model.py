"""A model: the keys and tensors of one file, or of all the shards of a set."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Self

from gguf import Keys

from ggufscope.errors import UsageError
from ggufscope.formats.header import Field, Tensor
from ggufscope.formats.strings import StringArray
from ggufscope.model.kind import Kind, kind_of
from ggufscope.model.problems import Problem, duplicate_tensors, file_problems
from ggufscope.model.shards import Shard, read_shards
from ggufscope.sources.base import Source
from ggufscope.sources.resolve import open_source
from ggufscope.text import nearest


class Model:
    """Headers are read on construction, tensor data only when asked for."""

    def __init__(self, source: Source) -> None:
        found = read_shards(source)
        source.finish()  # only now, so that a pipe which is no model fills no disk
        self.source = source
        """The file that was named, which may be any shard."""
        self.shards = {shard.number: shard for shard in found.shards}
        self.shard_count = found.count
        self.missing_shards = tuple(found.missing)
        self.header = found.shards[0].header
        """The first shard's header, which holds the metadata."""
        self.fields: dict[str, Field] = {}
        """By key, in file order. Of a repeated key, the first."""
        for field in self.header.fields:
            self.fields.setdefault(field.key, field)
        self.tensors = tuple(
            replace(tensor, shard=shard.number) if shard.number else tensor
            for shard in found.shards
            for tensor in shard.header.tensors
        )
        self._shard_problems = found.problems
        self._problems_by_size: dict[int | None, tuple[Problem, ...]] = {}

    @classmethod
    def open(cls, name: str | os.PathLike[str], rereadable: bool = False) -> Self:
        """With `rereadable`, a pipe is copied to a temporary file, to be read in any order."""
        source = open_source(name, rereadable)
        try:
            return cls(source)
        except BaseException:
            source.close()
            raise

    def close(self) -> None:
        for shard in self.shards.values():
            shard.source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def partial(self) -> bool:
        """Whether some shards were not read, so that totals fall short."""
        return len(self.shards) < self.shard_count

    @property
    def problems(self) -> tuple[Problem, ...]:
        """A pipe shows that it was cut short only once it has been read to its end."""
        if self.source.size not in self._problems_by_size:
            self._problems_by_size[self.source.size] = self._find_problems()
        return self._problems_by_size[self.source.size]

    def _find_problems(self) -> tuple[Problem, ...]:
        found = [*self._shard_problems, *duplicate_tensors(self.tensors)]
        for shard in self.shards.values():
            found += self._located(shard, file_problems(shard.source, shard.header))
        return tuple(found)

    @property
    def architecture(self) -> str | None:
        return self.string(Keys.General.ARCHITECTURE)

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self)

    def string(self, key: str) -> str | None:
        """The key's value, or None if it is absent or not a string."""
        field = self.fields.get(key)
        return field.value if field and isinstance(field.value, str) else None

    def integer(self, key: str) -> int | None:
        """The key's value, or None if it is absent or not an integer of some width."""
        field = self.fields.get(key)
        return field.value if field and type(field.value) is int else None

    def strings(self, key: str) -> StringArray | None:
        """The key's value, or None if it is absent or not an array of strings."""
        field = self.fields.get(key)
        return field.value if field and isinstance(field.value, StringArray) else None

    @cached_property
    def tensors_by_name(self) -> dict[str, Tensor]:
        """In file order. Of a repeated name, the first."""
        by_name: dict[str, Tensor] = {}
        for tensor in self.tensors:
            by_name.setdefault(tensor.name, tensor)
        return by_name

    def tensor(self, name: str) -> Tensor:
        """The tensor of that name. Raises UsageError, with the nearest names, if there is none."""
        if tensor := self.tensors_by_name.get(name):
            return tensor
        remedy = nearest(name, self.tensors_by_name) or "`ggufscope dump --full` lists them."
        if self.partial:
            remedy = f"It may be in a shard that is missing. {remedy}"
        raise UsageError(f"no tensor is named {name}", source=self.source.name, remedy=remedy)

    def shard_of(self, tensor: Tensor) -> Shard:
        return self.shards[tensor.shard]

    def has_data(self, tensor: Tensor) -> bool:
        """False if the file is known to end before the tensor does."""
        size = self.shard_of(tensor).source.size
        return size is None or not tensor.nbytes or tensor.data_offset + tensor.nbytes <= size

    def _located(self, shard: Shard, problems: Iterable[Problem]) -> Iterable[Problem]:
        if self.shard_count == 1:
            return problems
        return (replace(p, message=f"{shard.source.filename}: {p.message}") for p in problems)
