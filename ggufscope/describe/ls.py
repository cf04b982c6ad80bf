"""`ls`: a line of facts for each model, with checksums on request."""

import hashlib
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from gguf import Keys

from ggufscope.describe.memory.weights import totals, totals_by_type
from ggufscope.describe.summary import file_bytes, without_folders
from ggufscope.errors import FormatError, GGUFScopeError
from ggufscope.formats.ggml_types import file_type_label
from ggufscope.formats.header import SHORT_ARRAY, Tensor, plain, value_text
from ggufscope.formats.identify import OldImatrixError
from ggufscope.model.discovery import distinct_models, find_models
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress, no_progress
from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
    Column,
    Document,
    Facts,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    bits,
    code,
    joined,
    spans,
)
from ggufscope.render.escape import visible
from ggufscope.render.json import json_text
from ggufscope.sources.base import Source
from ggufscope.sources.checksums import file_chunks, sha256_of
from ggufscope.sources.names import OLLAMA, display_name, has_gguf_suffix, is_remote, scheme
from ggufscope.sources.ollama import names_by_blob
from ggufscope.sources.resolve import open_source
from ggufscope.sources.threads import REMOTE_THREADS, thread_map
from ggufscope.text import byte_size, encode, listing, short_count, shorten

# Half of a SHA-256, so that nobody takes it for a file's.
_DIGITS = 32


@dataclass(frozen=True, slots=True)
class FileHash:
    source: str
    sha256: str


@dataclass(frozen=True, slots=True)
class Hashes:
    files: tuple[FileHash, ...]
    weights: str | None
    """None if the bytes of some tensor are missing, or not known for certain."""


def hashes_of(model: Model, progress: Progress = no_progress) -> Hashes:
    """Read each file once."""
    tensors = sorted(model.tensors, key=lambda t: (t.shard, t.data_offset, t.nbytes))
    tensors = tensors if _is_whole(model, tensors) else []
    by_shard: dict[int, list[Tensor]] = {number: [] for number in model.shards}
    for tensor in tensors:
        by_shard[tensor.shard].append(tensor)
    files, by_name = [], {}
    for number, shard in model.shards.items():
        sha256, of_tensors = _hash_file(shard.source, by_shard[number], progress)
        files.append(FileHash(shard.source.name, sha256))
        by_name.update(of_tensors)
    return Hashes(tuple(files), _weights_digest(tensors, by_name) if tensors else None)


def _is_whole(model: Model, in_order: list[Tensor]) -> bool:
    """Whether every tensor is there once, with bytes of its own and of a known length."""
    overlap = any(
        a.shard == b.shard and a.data_offset + a.nbytes > b.data_offset
        for a, b in pairwise(in_order)
    )
    unsure = any(tensor.size_estimated or not model.has_data(tensor) for tensor in in_order)
    return not (overlap or unsure or model.partial or len(model.tensors_by_name) < len(in_order))


def _hash_file(
    source: Source, in_order: Iterable[Tensor], progress: Progress
) -> tuple[str, dict[str, bytes]]:
    """Return the SHA-256 of the file, and that of each tensor's bytes."""
    whole, waiting = hashlib.sha256(), deque((t, hashlib.sha256()) for t in in_order)
    done, start = {}, 0
    for chunk in file_chunks(source, progress):
        whole.update(chunk)
        while waiting:
            tensor, digest = waiting[0]
            first, end = tensor.data_offset - start, tensor.data_offset + tensor.nbytes - start
            digest.update(memoryview(chunk)[max(0, first) : end])
            if end > len(chunk):
                break
            done[tensor.name] = waiting.popleft()[1].digest()
        start += len(chunk)
    return whole.hexdigest(), done | {tensor.name: empty.digest() for tensor, empty in waiting}


def _weights_digest(tensors: Iterable[Tensor], by_name: dict[str, bytes]) -> str:
    """Hash a line for each tensor, in order of name. People store these, so the form is fixed."""
    digest = hashlib.sha256()
    for tensor in sorted(tensors, key=lambda tensor: encode(tensor.name)):
        dims = "x".join(map(str, true_dims(tensor)))
        line = f"{by_name[tensor.name].hex()} {tensor.type_id} {dims} {tensor.name}\n"
        digest.update(encode(line))
    return digest.hexdigest()[:_DIGITS]


def true_dims(tensor: Tensor) -> tuple[int, ...]:
    """Return the dims without last axes of length 1, which llama.cpp drops when it writes."""
    dims = tensor.dims
    while dims[-1:] == (1,):
        dims = dims[:-1]
    return dims


# Only the search for strings runs without the interpreter lock, so more would only cost memory.
_LOCAL_THREADS = 2
# A name is whatever the file says, and may be megabytes long.
_LONGEST_NAME = 200
_STEPS = 1000
"""Of the progress bar, for each model that is hashed."""

_UNKNOWN = "-"
# The full title, the one for a terminal, and whether the column holds numbers.
_COLUMNS = (
    ("Model", "Model", False),
    ("Kind", "Kind", False),
    ("Architecture", "Arch", False),
    ("Parameters", "Params", True),
    ("Quantization", "Quant", False),
    ("Bits per weight", "Bits", True),
    ("Context", "Context", True),
    ("Size", "Size", True),
)
_UNITS = {"Params": " params", "Bits": " bits", "Context": " context"}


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
    keys: dict[str, Any] = field(default_factory=dict)
    """The values of the keys that were asked for. None for one that the file lacks."""
    hashes: tuple[FileHash, ...] = ()
    """Each file's SHA-256, if that was asked for."""
    weights_digest: str | None = None


@dataclass(frozen=True, slots=True)
class Listing:
    rows: list[Row]
    failures: list[GGUFScopeError]
    """What could not be reached at all, and so has no row."""
    files: list[Path | None]


def list_models(
    sources: Sequence[str],
    progress: Progress = no_progress,
    keys: Sequence[str] = (),
    hashes: bool = False,
) -> Listing:
    """Read each model's header, and with `hashes` all of its bytes."""
    listing = Listing([], [], [])
    found: list[str] = []
    for source in sources:
        try:
            found += find_models(source)
        except GGUFScopeError as error:
            listing.failures.append(error)
    names, named = distinct_models(found), set(sources)
    store_names = cache(names_by_blob)

    shares = dict.fromkeys(names, 0.0)
    """How much of each model has been hashed."""

    def hashing(name: str) -> Progress:
        def advance(done: int, total: int) -> None:
            shares[name] = max(shares[name], done / total)
            progress(int(_STEPS * sum(shares.values())), _STEPS * len(names))

        return advance

    def read(name: str) -> Row | GGUFScopeError:
        try:
            with Model.open(name, rereadable=hashes) as model:
                listing.files.extend(shard.source.path for shard in model.shards.values())
                values = {key: _value(model, key) for key in keys}
                used_by = _ollama_names(model, store_names)
                row = replace(_row(model), ollama_names=used_by, keys=values)
                if not hashes:
                    return row
                found = hashes_of(model, hashing(name))
                return replace(row, hashes=found.files, weights_digest=found.weights)
        except GGUFScopeError as error:
            # A copy, since the error's traceback holds all that was read of the header.
            fault = GGUFScopeError(error.cause, source=error.source, remedy=error.remedy)
            if not isinstance(error, FormatError) and (name in named or is_remote(name)):
                return fault
            listing.files.append(None if is_remote(name) else Path(name))
            row = replace(_damaged_row(name, error), keys=dict.fromkeys(keys))
        try:
            return replace(row, hashes=_hash_of_damaged(name, hashing(name))) if hashes else row
        except GGUFScopeError as error:
            return error

    threads = REMOTE_THREADS if any(map(is_remote, names)) else _LOCAL_THREADS
    for done, outcome in enumerate(thread_map(read, names, threads), 1):
        if isinstance(outcome, Row):
            listing.rows.append(outcome)
        else:
            listing.failures.append(outcome)
        if not hashes:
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


def _value(model: Model, key: str) -> Any:
    """A leading `*` stands for the architecture. A long array gives its type, as `str[49152]`."""
    name = (model.architecture or "") + key[1:] if key.startswith("*.") else key
    if (found := model.fields.get(name)) is None:
        return None
    if found.items is not None and len(found.items) > SHORT_ARRAY:
        return found.type_text
    if isinstance(found.value, float) and math.isfinite(found.value):
        return float(value_text(found))  # 1e-05, and not the float32's every digit
    return plain(found.value)


def _damaged_row(name: str, error: GGUFScopeError) -> Row:
    if isinstance(error, OldImatrixError):
        return Row(display_name(name), kind=Kind.IMATRIX)
    return Row(display_name(name), problems=(RowProblem("unreadable", error.cause, error.remedy),))


def _hash_of_damaged(name: str, progress: Progress) -> tuple[FileHash, ...]:
    """Hash a file whose header cannot be read. A pipe has given its bytes already."""
    if not (scheme(name) or os.path.isfile(name)):  # noqa: PTH113 - Path.is_file can raise
        return ()
    with closing(open_source(name)) as source:
        return (FileHash(source.name, sha256_of(source, progress)),)


def _ollama_names(
    model: Model, store_names: Callable[[Path], dict[str, list[str]]]
) -> tuple[str, ...]:
    blob = model.source.path and Path(os.path.realpath(model.source.path))
    if not blob or blob.parent.name != "blobs":
        return ()
    return tuple(store_names(blob.parents[1]).get(blob.name, ()))


def ls_document(
    rows: Sequence[Row], sources: Sequence[str], *, for_card: bool, width: int | None = None
) -> Document:
    """A list for a model card has whole titles and no local path. `width` is the terminal's."""
    if not rows:
        return [Paragraph("No GGUF models were found.")]

    def label_of(source: str) -> str:
        if for_card:
            return _card_label(source, sources)
        return source if sources[1:] else relative_name(source, sources[0])

    labels = [label_of(row.source) for row in rows]
    if for_card:
        rows = [replace(row, name=row.name and without_folders(row.name)) for row in rows]
    columns = [Column(title if for_card else short, right) for title, short, right in _COLUMNS]
    columns += map(Column, rows[0].keys)
    cells = [
        [(code(label), *_remarks(row)), *_facts(row), *_key_cells(row, for_card)]
        for label, row in zip(labels, rows, strict=True)
    ]
    problems = [
        (code(label), f": {problem.message}. {problem.remedy}")
        for label, row in zip(labels, rows, strict=True)
        for problem in row.problems
    ]
    table = Table(columns, cells)
    blocks: list[Block] = _stacked(table) if width and _is_cramped(table, width) else [table]
    if any(row.partial or row.estimated for row in rows):
        blocks.append(Paragraph("A figure with ? is an estimate, or leaves out missing shards."))
    blocks += _hash_blocks(rows, label_of)
    if problems:
        return [Heading("Problems"), Bullets(problems), Heading("Models"), *blocks]
    return blocks


def _hash_blocks(rows: Sequence[Row], label_of: Callable[[str], str]) -> list[Block]:
    """The files' lines are those of sha256sum, so that `check --checksums` reads this report."""
    if not (files := [file for row in rows for file in row.hashes]):
        return []
    lines = (f"{file.sha256}  {visible(label_of(file.source))}" for file in files)
    digests = [
        (row.weights_digest or "none: tensors are absent or damaged", code(label_of(row.source)))
        for row in rows
    ]
    return [
        Heading("SHA-256 of each file"),
        CodeBlock("\n".join(lines)),
        Heading("Digest of the weights, which sharding and metadata do not change"),
        Facts(digests),
    ]


def ls_sheet(
    rows: Sequence[Row], keys: Sequence[str], hashes: bool = False
) -> tuple[list[str], list[list[str | int | float | None]]]:
    """The fields of the JSON, then each key. A list becomes its names, with spaces between."""
    columns = [f.name for f in fields(Row) if f.name not in ("keys", "hashes", "weights_digest")]
    lines = []
    for row in rows:
        values = {column: getattr(row, column) for column in columns} | {
            "ollama_names": " ".join(row.ollama_names),
            "partial": str(row.partial).lower(),
            "estimated": str(row.estimated).lower(),
            "problems": " ".join(dict.fromkeys(problem.code for problem in row.problems)),
        }
        if hashes:
            values["sha256"] = " ".join(file.sha256 for file in row.hashes)
            values["weights_digest"] = row.weights_digest
        asked = (json_text(v) if isinstance(v, bool | list) else v for v in row.keys.values())
        lines.append([*values.values(), *asked])
    return [*columns, *["sha256", "weights_digest"] * hashes, *dict.fromkeys(keys)], lines


def _key_cells(row: Row, for_card: bool) -> Iterator[Text]:
    for value in row.keys.values():
        text = value if isinstance(value, str) else json_text(value)
        shown = shorten(without_folders(text) if for_card else text)
        yield _UNKNOWN if value is None else code(shown)


def _is_cramped(table: Table, width: int) -> bool:
    """Whether some name would be folded over more than two lines."""
    lines = [[column.title for column in table.columns], *table.rows]
    names, *facts = (
        max(sum(len(span.text) for span in spans(cell)) for cell in cells)
        for cells in zip(*lines, strict=True)
    )
    return names > 2 * (width - sum(fact + len("  ") for fact in facts))


def _stacked(table: Table) -> list[Block]:
    """Each name on a line of its own, above its facts."""
    blocks: list[Block] = []
    for name, *facts in table.rows:
        known = [
            (
                Span(f"{column.title}=" * (number >= len(_COLUMNS)), "dim"),
                *spans(fact),
                Span(_UNITS.get(column.title, ""), "dim"),
            )
            for number, (column, fact) in enumerate(zip(table.columns[1:], facts, strict=True), 1)
            if fact != _UNKNOWN
        ]
        blocks += [Heading(name), Paragraph(joined(known, "  ") or _UNKNOWN)]
    return blocks


def relative_name(source: str, collection: str) -> str:
    """A model's name within a folder or repo; its whole name if it is not in there."""
    root = display_name(collection)
    if root == OLLAMA:
        return source
    prefix = f"{root.rstrip('/')}/" if scheme(root) else f"{Path(root)}{os.sep}"
    return source.removeprefix(prefix) or source


def _card_label(source: str, sources: Sequence[str]) -> str:
    """A local file is named from the folder that was listed, or from its parent if several were."""
    if scheme(source):
        return source if sources[1:] else relative_name(source, sources[0])
    path = Path(source)
    for root in map(Path, sources):
        if root != path and path.is_relative_to(root):
            return (root.name * bool(sources[1:]) / path.relative_to(root)).as_posix()
    return path.name


def _remarks(row: Row) -> list[Span]:
    remarks = []
    others = [name for name in row.ollama_names if OLLAMA + name != row.source]
    if scheme(row.source) == "ollama":
        remarks += [Span(f"also {listing(others, 3)}", "dim")] if others else []
    elif others:
        remarks.append(Span(listing(others, 3), "dim"))
    elif row.name and not has_gguf_suffix(row.source):
        remarks.append(Span(shorten(row.name, 40), "dim"))
    if row.shard_count and row.shard_count > 1:
        remarks.append(Span(f"{row.shard_count:,} shards", "dim"))
    remarks += [Span(name, "bad") for name in dict.fromkeys(f.code for f in row.problems)]
    return [span for remark in remarks for span in (Span(" (", "dim"), remark, Span(")", "dim"))]


def _facts(row: Row) -> list[Text]:
    short = "?" if row.partial else ""
    unsure = "?" if row.bits_per_weight is not None and (row.partial or row.estimated) else ""
    return [
        row.kind or _UNKNOWN,
        code(shorten(row.architecture, 30)) if row.architecture else _UNKNOWN,
        short_count(row.elements) + short if row.elements else _UNKNOWN,
        row.file_type or (f"mostly {row.main_type}" if row.main_type else _UNKNOWN),
        bits(row.bits_per_weight) + unsure,
        _UNKNOWN if row.context_length is None else f"{row.context_length:,}",
        _UNKNOWN if row.file_bytes is None else byte_size(row.file_bytes) + short,
    ]
