"""A Hugging Face checkpoint: its tensors, wherever they are sharded, and its config."""

import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from ggufscope.errors import FormatError, MissingSourceError, SourceError, UsageError
from ggufscope.formats.safetensors import Entry, is_safetensors, read_entries, read_json
from ggufscope.model.model import Model
from ggufscope.sources.base import Folder, Source
from ggufscope.sources.folder import open_folder
from ggufscope.sources.resolve import open_source
from ggufscope.text import listing, shorten
from ggufscope.values.workers import ordered_map

_CONFIG = "config.json"
_INDEX = "model.safetensors.index.json"
# The name comes from a file in the checkpoint, and must not lead outside it.
_IN_SUBFOLDER = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_PICKLE_NAME = re.compile(r"model.*\.bin$|\.(pt|pth|ckpt|pkl)$")
_PICKLE_START = re.compile(rb"PK\x03\x04|\x80[\x02-\x05]")


@dataclass(slots=True)
class Checkpoint:
    name: str
    _opener: Callable[[str], Source]
    _closing: ExitStack
    filenames: list[str] = field(default_factory=list)
    """At the top of its folder. Empty for a lone file, whose neighbours cannot be listed."""
    tensors: dict[str, tuple[Source, Entry]] = field(default_factory=dict)
    config: dict[str, Any] | None = None
    sources: list[Source] = field(default_factory=list)
    """Every file that was read."""

    def open(self, filename: str) -> Source | None:
        """Another of its files, or None if there is none. A folder also has `FOLDER/FILE`."""
        if "/" in filename:
            reachable = bool(self.filenames and _IN_SUBFOLDER.fullmatch(filename))
        else:
            reachable = filename in self.filenames or not self.filenames
        if not reachable:
            return None
        try:
            source = self._opener(filename)
            self._closing.callback(source.close)
            if not self.filenames or "/" in filename:
                source.read_up_to(0, 1)  # a remote file may be found absent only now
        except MissingSourceError:
            return None
        self.sources.append(source)
        return source

    def json(self, filename: str) -> dict[str, Any] | None:
        source = self.open(filename)
        return read_json(source) if source else None


def open_either(name: str, closing: ExitStack) -> Model | Checkpoint:
    """Whichever the name holds. A pipe is spooled, since a diff reads in any order."""
    if folder := open_folder(name):
        closing.callback(folder.close)
        if checkpoint := _from_folder(folder, closing):
            return checkpoint
    source = open_source(name, rereadable=True)
    closing.callback(source.close)
    start = source.read_up_to(0, 16)
    if is_safetensors(start):
        return _from_file(source, closing)
    if _PICKLE_START.match(start):
        raise _pickle_refusal(source.name)
    return closing.enter_context(Model(source))


def _from_folder(folder: Folder, closing: ExitStack) -> Checkpoint | None:
    """None for a folder of GGUF files, which names a model if it is a repo with only one."""
    names = folder.filenames()
    checkpoint = Checkpoint(folder.name, folder.open, closing, names)

    def opened(filename: str) -> Source:
        checkpoint.sources.append(source := folder.open(filename))
        closing.callback(source.close)
        return source

    if _INDEX in names:
        parts = _indexed_parts(opened(_INDEX), names)
    else:
        every = [name for name in names if name.endswith(".safetensors")]
        parts = [name for name in every if name.startswith("model")] or every
    if not parts:
        if any(map(_PICKLE_NAME.search, names)):
            raise _pickle_refusal(folder.name)
        if any(name.endswith(".gguf") for name in names):
            return None
        remedy = "Name a GGUF file, a safetensors file or a Hugging Face checkpoint's folder."
        raise UsageError("it holds no safetensors files", source=folder.name, remedy=remedy)
    _add_tensors(checkpoint, [opened(name) for name in parts])
    checkpoint.config = checkpoint.json(_CONFIG)
    return checkpoint


def _from_file(source: Source, closing: ExitStack) -> Checkpoint:
    checkpoint = Checkpoint(source.name, source.sibling, closing, sources=[source])
    _add_tensors(checkpoint, [source])
    with suppress(SourceError):  # the report says when there is no config
        checkpoint.config = checkpoint.json(_CONFIG)
    return checkpoint


def _indexed_parts(index: Source, names: list[str]) -> list[str]:
    """Only files that the folder lists, so that an index cannot lead outside it."""
    places = read_json(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(p, str) for p in places.values()):
        remedy = "Download or save the checkpoint again."
        raise FormatError("it has no valid weight_map", source=index.name, remedy=remedy)
    parts = sorted(set(places.values()))
    if absent := sorted(set(parts) - set(names)):
        raise MissingSourceError(
            f"it names files that are not in its folder: {listing([*map(shorten, absent)], 3)}",
            source=index.name,
            remedy="Download the whole checkpoint.",
        )
    return parts


def _add_tensors(checkpoint: Checkpoint, sources: list[Source]) -> None:
    for source, entries in zip(sources, ordered_map(read_entries, sources), strict=True):
        for entry in entries:
            if other := checkpoint.tensors.get(entry.name):
                raise FormatError(
                    f"{shorten(entry.name)} is in both {other[0].filename} and {source.filename}",
                    source=checkpoint.name,
                    remedy="Keep one checkpoint in a folder, or name one safetensors file.",
                )
            checkpoint.tensors[entry.name] = (source, entry)


def _pickle_refusal(name: str) -> UsageError:
    return UsageError(
        "this is a pickle checkpoint, which cannot be read without running code from it",
        source=name,
        remedy="If you trust it, load it with transformers and call save_pretrained(), "
        "which writes safetensors.",
    )
