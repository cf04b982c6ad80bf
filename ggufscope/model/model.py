"""A model: its kind, and the keys and tensors of one file or of all the shards of a set."""

import os
from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from typing import Self

from gguf import Keys

from ggufscope.architectures.index import MODULES
from ggufscope.architectures.other_runtimes import OTHER_ARCHITECTURES
from ggufscope.errors import UsageError
from ggufscope.formats.header import Field, Tensor
from ggufscope.formats.strings import StringArray
from ggufscope.model.problems import Problem, duplicate_tensors, file_problems
from ggufscope.model.shards import Shard, read_shards
from ggufscope.sources.base import Source
from ggufscope.sources.resolve import open_source
from ggufscope.text import nearest


class Kind(StrEnum):
    MODEL = "model"
    VOCABULARY = "vocabulary"
    ADAPTER = "adapter"
    PROJECTOR = "projector"
    IMATRIX = "imatrix"
    CONTROL_VECTOR = "control-vector"
    FOREIGN = "foreign"  # for another runtime, as diffusion models are
    HEADLESS = "headless"  # a shard set without the first shard, which has the metadata

    @property
    def reported(self) -> "Kind":
        """As `dump` and `ls` name it."""
        return Kind.MODEL if self in (Kind.FOREIGN, Kind.HEADLESS) else self

    @property
    def has_tokenizer(self) -> bool:
        return self in (Kind.MODEL, Kind.VOCABULARY)

    @property
    def is_companion(self) -> bool:
        """Whether such a file goes with a model."""
        return self in (Kind.ADAPTER, Kind.PROJECTOR, Kind.IMATRIX, Kind.CONTROL_VECTOR)


_BY_TYPE = {
    "adapter": Kind.ADAPTER,
    "mmproj": Kind.PROJECTOR,
    "projector": Kind.PROJECTOR,
    "imatrix": Kind.IMATRIX,
}
_BY_SUFFIX = {
    (".weight.lora_a", ".weight.lora_b"): Kind.ADAPTER,
    (".in_sum2", ".counts"): Kind.IMATRIX,
}


def kind_of(model: "Model") -> Kind:
    """Return the kind that the file declares, or else the one that its contents show."""
    if 0 not in model.shards:
        return Kind.HEADLESS
    if declared := _BY_TYPE.get(model.string(Keys.General.TYPE) or ""):
        return declared
    if other_runtime := OTHER_ARCHITECTURES.get(model.architecture or ""):
        return Kind(other_runtime.kind)
    if not model.tensors and not model.partial and Keys.Tokenizer.LIST in model.fields:
        return Kind.VOCABULARY
    for suffixes, kind in _BY_SUFFIX.items():
        if 2 * sum(t.name.endswith(suffixes) for t in model.tensors) > len(model.tensors):
            return kind
    language_model = (
        Keys.Tokenizer.MODEL in model.fields
        or any(key.endswith(".block_count") for key in model.fields)
        or "token_embd.weight" in model.tensors_by_name
        or model.architecture in MODULES
    )
    return Kind.MODEL if language_model and not _is_encoder_decoder(model) else Kind.FOREIGN


def _is_encoder_decoder(model: "Model") -> bool:
    """Whether the tensors have PyTorch's names for one, and nothing names a llama.cpp model.

    Speech and translation models for other runtimes often borrow llama.cpp's keys.
    """
    counts = (key.rpartition(".") for key in model.fields)
    owners = [prefix for prefix, _, name in counts if name == "block_count"]
    if model.architecture is None or MODULES.keys() & {model.architecture, *owners}:
        return False
    parts = {part for tensor in model.tensors for part in tensor.name.split(".", 2)[:2]}
    return "blk" not in parts and not parts.isdisjoint(("encoder", "decoder"))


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
