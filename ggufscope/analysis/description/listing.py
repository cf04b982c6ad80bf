"""The result of `ls`: a line of facts for each model, and nothing kept of its header."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from gguf import Keys

from ggufscope.analysis.description.summary import file_bytes, totals, totals_by_type
from ggufscope.errors import FormatError, GGUFScopeError
from ggufscope.formats.ggml_types import file_type_label
from ggufscope.formats.identify import OldImatrixError
from ggufscope.model.discovery import distinct_models, find_models
from ggufscope.model.kind import Kind
from ggufscope.model.model import Model
from ggufscope.progress import Progress, no_progress
from ggufscope.sources.names import display_name, is_remote
from ggufscope.sources.ollama import names_by_blob
from ggufscope.sources.threads import REMOTE_THREADS, thread_map
from ggufscope.text import shorten

# Only the search for strings runs without the interpreter lock, so more would only cost memory.
_LOCAL_THREADS = 2
# A name is whatever the file says, and may be megabytes long.
_LONGEST_NAME = 200


@dataclass(frozen=True, slots=True)
class RowProblem:
    code: str
    message: str
    remedy: str


@dataclass(frozen=True, slots=True)
class Row:
    """One model. Of a file whose header cannot be read, only the problem is known."""

    source: str
    name: str | None = None
    ollama_names: tuple[str, ...] = ()
    """The models of Ollama's store that use this file."""
    kind: Kind | None = None
    architecture: str | None = None
    elements: int | None = None
    file_type: str | None = None
    """The label that the file gives itself."""
    main_type: str | None = None
    """The storage type that takes the most bytes."""
    bits_per_weight: float | None = None
    context_length: int | None = None
    file_bytes: int | None = None
    shard_count: int | None = None
    partial: bool = False
    estimated: bool = False
    problems: tuple[RowProblem, ...] = ()


@dataclass(frozen=True, slots=True)
class Listing:
    rows: list[Row]
    failures: list[GGUFScopeError]
    """What could not be reached at all, and so has no row."""
    files: list[Path | None]


def list_models(sources: Sequence[str], progress: Progress = no_progress) -> Listing:
    listing = Listing([], [], [])
    found: list[str] = []
    for source in sources:
        try:
            found += find_models(source)
        except GGUFScopeError as error:
            listing.failures.append(error)
    names, named = distinct_models(found), set(sources)
    store_names = cache(names_by_blob)

    def read(name: str) -> Row | GGUFScopeError:
        try:
            with Model.open(name) as model:
                listing.files.extend(shard.source.path for shard in model.shards.values())
                return replace(_row(model), ollama_names=_ollama_names(model, store_names))
        except GGUFScopeError as error:
            # A copy, since the error's traceback holds all that was read of the header.
            fault = GGUFScopeError(error.cause, source=error.source, remedy=error.remedy)
            if not isinstance(error, FormatError) and (name in named or is_remote(name)):
                return fault
            listing.files.append(None if is_remote(name) else Path(name))
            return _damaged_row(name, error)

    threads = REMOTE_THREADS if any(map(is_remote, names)) else _LOCAL_THREADS
    for done, outcome in enumerate(thread_map(read, names, threads), 1):
        if isinstance(outcome, Row):
            listing.rows.append(outcome)
        else:
            listing.failures.append(outcome)
        progress(done, len(names))
    return listing


def _row(model: Model) -> Row:
    whole = totals(model.tensors)
    file_type = model.integer(Keys.General.FILE_TYPE)
    name, architecture = model.string(Keys.General.NAME), model.architecture
    return Row(
        source=model.source.name,
        name=name and shorten(name, _LONGEST_NAME),
        kind=model.kind.reported,
        architecture=architecture and shorten(architecture, _LONGEST_NAME),
        elements=whole.elements,
        file_type=None if file_type is None else file_type_label(file_type),
        main_type=next(iter(totals_by_type(model.tensors)), None),
        bits_per_weight=whole.bits_per_weight,
        context_length=model.integer(Keys.LLM.CONTEXT_LENGTH.format(arch=architecture)),
        file_bytes=file_bytes(model),
        shard_count=model.shard_count,
        partial=model.partial,
        estimated=any(tensor.size_estimated for tensor in model.tensors),
        problems=tuple(RowProblem(p.code, p.message, p.remedy) for p in model.problems),
    )


def _damaged_row(name: str, error: GGUFScopeError) -> Row:
    if isinstance(error, OldImatrixError):
        return Row(display_name(name), kind=Kind.IMATRIX)
    return Row(display_name(name), problems=(RowProblem("unreadable", error.cause, error.remedy),))


def _ollama_names(
    model: Model, store_names: Callable[[Path], dict[str, list[str]]]
) -> tuple[str, ...]:
    blob = model.source.path and Path(os.path.realpath(model.source.path))
    if not blob or blob.parent.name != "blobs":
        return ()
    return tuple(store_names(blob.parents[1]).get(blob.name, ()))
