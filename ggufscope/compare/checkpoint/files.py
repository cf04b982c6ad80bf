"""A Hugging Face checkpoint: its tensors, wherever they are sharded, and its config."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ggufscope.errors import FormatError, MissingSourceError, SourceError, UsageError
from ggufscope.formats.safetensors import Entry, is_safetensors, read_entries, read_json
from ggufscope.model.model import Model
from ggufscope.sources.base import Folder, Source
from ggufscope.sources.local import LocalSource
from ggufscope.sources.resolve import open_folder, open_source
from ggufscope.text import listing, shorten
from ggufscope.values.workers import ordered_map

_CONFIG = "config.json"
_INDEX = "model.safetensors.index.json"
# The name comes from a file in the checkpoint, and must not lead outside it.
_IN_SUBFOLDER = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# diffusers keeps the same tensors in another precision beside the plain file.
_VARIANT = re.compile(r"\.(fp16|bf16|fp32|ema|non_ema)[.-]")
_WHOLE = "model.safetensors"
_ADAPTER_CONFIG, _ADAPTER = "adapter_config.json", "adapter_model.safetensors"
_PICKLE_INDEX = "pytorch_model.bin.index.json"
_PICKLE_NAME = re.compile(r"model.*\.bin$|\.(pt|pth|ckpt|pkl)$")
_TRAINER_STATE = re.compile(r"optimizer|scheduler|scaler|rng_state|training_args")
_PICKLE_START = re.compile(rb"PK\x03\x04|\x80[\x02-\x05]")

PickleReader = Callable[[Sequence[Path], str, ExitStack], Path]
"""Given PyTorch files and the checkpoint's name, returns a safetensors file of their tensors."""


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


def open_either(
    name: str, closing: ExitStack, pickles: PickleReader | None = None, adapter: bool = False
) -> Model | Checkpoint:
    """Open the GGUF or the checkpoint of that name. A pipe is spooled, to be read in any order.

    Of a folder with both a model and a LoRA, `adapter` takes the LoRA, as PEFT does.
    """
    if folder := open_folder(name):
        closing.callback(folder.close)
        if checkpoint := _from_folder(folder, closing, pickles, adapter):
            return checkpoint
    source = open_source(name, rereadable=True)
    closing.callback(source.close)
    start = source.read_up_to(0, 16)
    if not (is_safetensors(start) or _PICKLE_START.match(start)):
        return closing.enter_context(Model(source))
    checkpoint = Checkpoint(source.name, source.sibling, closing, sources=[source])
    readable = source if is_safetensors(start) else _unpickled(checkpoint, [source], pickles)
    _add_tensors(checkpoint, [readable])
    with suppress(SourceError):  # the report says when there is no config
        checkpoint.config = checkpoint.json(_CONFIG)
    return checkpoint


def _from_folder(
    folder: Folder, closing: ExitStack, pickles: PickleReader | None, adapter: bool
) -> Checkpoint | None:
    """Return None for a folder of GGUF files, which names a model if it is a repo with only one."""
    names = folder.filenames()
    checkpoint = Checkpoint(folder.name, folder.open, closing, names)

    def opened(filename: str) -> Source:
        checkpoint.sources.append(source := folder.open(filename))
        closing.callback(source.close)
        return source

    if adapter and {_ADAPTER_CONFIG, _ADAPTER} <= set(names):
        parts = [_ADAPTER]
    elif {_WHOLE, _INDEX} <= set(names):  # transformers passes over the index, as stale
        parts = [_WHOLE]
    elif _INDEX in names:
        parts = _indexed_parts(opened(_INDEX), names)
    else:
        every = [name for name in names if name.endswith(".safetensors")]
        plain = [name for name in every if not _VARIANT.search(name)] or every
        parts = [name for name in plain if name.startswith("model")] or plain
    if parts:
        _add_tensors(checkpoint, [opened(name) for name in parts])
    elif parts := _pickle_parts(names, opened):
        _add_tensors(checkpoint, [_unpickled(checkpoint, [*map(opened, parts)], pickles)])
    elif any(name.endswith(".gguf") for name in names):
        return None
    else:
        remedy = "Name a GGUF file, a safetensors file or a Hugging Face checkpoint's folder."
        raise UsageError("it holds no safetensors files", source=folder.name, remedy=remedy)
    checkpoint.config = checkpoint.json(_CONFIG)
    return checkpoint


def _pickle_parts(names: list[str], opened: Callable[[str], Source]) -> list[str]:
    if "pytorch_model.bin" in names:
        return ["pytorch_model.bin"]
    if _PICKLE_INDEX in names:
        return _indexed_parts(opened(_PICKLE_INDEX), names)
    found = [n for n in names if _PICKLE_NAME.search(n) and not _TRAINER_STATE.search(n)]
    if found[1:]:
        cause = f"its folder holds several pickle checkpoints: {listing(found, 3)}"
        raise UsageError(cause, source=opened(found[0]).name, remedy="Name one of them.")
    return found


def _unpickled(checkpoint: Checkpoint, files: list[Source], pickles: PickleReader | None) -> Source:
    paths = [file.path for file in files if file.path]
    if pickles is None or len(paths) < len(files):
        remedy = "Download it first." if pickles else "Compare with it by `ggufscope diff`."
        cause = "this is a pickle checkpoint, which only `diff` reads, and only from disk"
        raise UsageError(cause, source=checkpoint.name, remedy=remedy)
    return LocalSource(pickles(paths, checkpoint.name, checkpoint._closing), checkpoint.name)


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
