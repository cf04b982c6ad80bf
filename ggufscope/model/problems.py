"""What is wrong with a file whose header could still be read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gguf import GGUFValueType

from ggufscope.formats.ggml_types import Standing, tensor_type
from ggufscope.formats.header import Field, Header, Tensor, row_length
from ggufscope.formats.prefix import join_remedy
from ggufscope.formats.preview import value_text
from ggufscope.formats.reader import ALIGNMENT_KEY, valid_alignment
from ggufscope.sources.base import Source
from ggufscope.text import listing, plural, shorten

RECONVERT = "Convert the model again; the tool that wrote this file has a fault."
_TYPE_REMEDIES = {
    Standing.RETIRED: "Quantize the model again with a current llama.cpp.",
    Standing.NEWER: "Use a llama.cpp new enough to have this type.",
    Standing.FORK: "Run it with that fork, or quantize it again with llama.cpp.",
    Standing.UNKNOWN: "Run it with the program that made it, or quantize it again with llama.cpp.",
}


@dataclass(frozen=True, slots=True)
class Problem:
    """One fault that reading found. Messages name files without their folder."""

    code: str
    """The name of the `check` rule that reports it."""
    message: str
    remedy: str
    tensors: tuple[str, ...] = ()


def file_problems(source: Source, header: Header) -> Iterator[Problem]:
    """The problems that one file shows by itself."""
    yield from _truncation(source, header)
    yield from _duplicate_keys(header.fields)
    yield from _unloadable_values(header)
    yield from _unknown_types(header.tensors)
    yield from _partial_blocks(header.tensors)
    yield from _overlaps(header.tensors)
    if header.byte_order == "big":
        yield Problem(
            "big-endian",
            "the file is big-endian, so llama.cpp loads it only on a big-endian host",
            "For other hosts, convert it with gguf-convert-endian.",
        )


def duplicate_tensors(tensors: Iterable[Tensor]) -> Iterator[Problem]:
    by_name: dict[str, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        by_name[tensor.name].append(tensor)
    repeated = {name: len(same) for name, same in by_name.items() if len(same) > 1}
    if repeated:
        counts = [f"{shorten(name)} ({count} times)" for name, count in repeated.items()]
        message = f"tensor names repeat: {listing(counts)}"
        yield Problem("duplicate-tensor", message, RECONVERT, tuple(repeated))


def _truncation(source: Source, header: Header) -> Iterator[Problem]:
    if source.size is None:
        return
    cut = [t for t in header.tensors if t.data_offset + t.nbytes > source.size and t.elements]
    if cut:
        needed = max(t.data_offset + t.nbytes for t in cut)
        first = min(cut, key=lambda t: t.data_offset)
        yield Problem(
            "truncated",
            f"the file is incomplete: {source.size:,} of {needed:,} bytes; data is missing "
            f"from {plural(len(cut), 'tensor')}, starting with {shorten(first.name)}",
            join_remedy(source.filename) or "Download or convert it again.",
            tuple(t.name for t in cut),
        )


def _duplicate_keys(fields: Iterable[Field]) -> Iterator[Problem]:
    by_key: dict[str, list[Field]] = defaultdict(list)
    for field in fields:
        by_key[field.key].append(field)
    repeats = [
        f"{shorten(key)} is stored {len(same)} times: "
        + listing([f"{_glimpse(field)} at byte {field.offset:,}" for field in same])
        for key, same in by_key.items()
        if len(same) > 1
    ]
    if repeats:
        yield Problem("duplicate-key", f"{listing(repeats)}; the first is used here", RECONVERT)


def _glimpse(field: Field) -> str:
    return value_text(field) if field.items is None else field.type_text


def _unloadable_values(header: Header) -> Iterator[Problem]:
    field = header.field(ALIGNMENT_KEY)
    if field and not valid_alignment(field):
        yield Problem(
            "invalid-alignment",
            f"{ALIGNMENT_KEY} is {field.type_text} {_glimpse(field)}, not a u32 power of two; "
            f"offsets here assume {header.alignment}",
            RECONVERT,
        )
    nested = [shorten(f.key) for f in header.fields if GGUFValueType.ARRAY in f.types[1:]]
    if nested:
        message = f"llama.cpp cannot read arrays of arrays: {listing(nested)}"
        yield Problem("nested-array", message, "Store each as a flat array, or drop the key.")


def _unknown_types(tensors: Iterable[Tensor]) -> Iterator[Problem]:
    by_type: dict[int, list[str]] = defaultdict(list)
    for tensor in tensors:
        if tensor.size_estimated:
            by_type[tensor.type_id].append(tensor.name)
    for type_id, names in by_type.items():
        kind = tensor_type(type_id)
        yield Problem(
            "unknown-type",
            f"type id {type_id} is {kind.note}; sizes are estimated from offsets for "
            f"{plural(len(names), 'tensor')}: {listing(names, 3)}",
            _TYPE_REMEDIES[kind.standing],
            tuple(names),
        )


def has_partial_blocks(tensor: Tensor) -> bool:
    kind = tensor_type(tensor.type_id)
    return kind.known and row_length(tensor) % kind.block_size != 0


def _partial_blocks(tensors: Iterable[Tensor]) -> Iterator[Problem]:
    partial = [tensor for tensor in tensors if has_partial_blocks(tensor)]
    if partial:
        cases = [
            f"{t.name} has rows of {row_length(t)}, "
            f"not a multiple of {t.type}'s block of {tensor_type(t.type_id).block_size}"
            for t in partial
        ]
        remedy = "Store it in a type whose block size divides the row length."
        yield Problem("partial-block", listing(cases, 3), remedy, tuple(t.name for t in partial))


def _overlaps(tensors: Iterable[Tensor]) -> Iterator[Problem]:
    cases, names = [], []
    furthest, end = "", 0
    for tensor in sorted((t for t in tensors if t.nbytes), key=lambda t: t.data_offset):
        if (shared := min(end - tensor.data_offset, tensor.nbytes)) > 0:
            cases.append(f"{furthest} overlaps {tensor.name} by {plural(shared, 'byte')}")
            names += [furthest, tensor.name]
        if tensor.data_offset + tensor.nbytes > end:
            furthest, end = tensor.name, tensor.data_offset + tensor.nbytes
    if cases:
        yield Problem("tensor-overlap", listing(cases, 3), RECONVERT, tuple(dict.fromkeys(names)))
