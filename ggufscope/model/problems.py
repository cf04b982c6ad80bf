"""What is wrong with a file whose header could still be read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gguf import GGUFValueType

from ggufscope.formats.ggml_types import (
    CONFLICTING_TYPE_IDS,
    TypeStatus,
    fitting_layouts,
    lacks_row_scales,
    tensor_type,
)
from ggufscope.formats.header import Field, Header, Tensor, row_length, value_text
from ggufscope.formats.identify import COPY_AS_BINARY, join_remedy, text_damage
from ggufscope.formats.reader import ALIGNMENT_KEY, valid_alignment
from ggufscope.sources.base import Source
from ggufscope.text import listing, plural, shorten

RECONVERT = "Convert the model again; the tool that wrote this file has a fault."
_TYPE_REMEDIES = {
    TypeStatus.RETIRED: "Quantize the model again with a current llama.cpp.",
    TypeStatus.FORK: "Run it with that fork, or quantize it again with llama.cpp.",
    TypeStatus.UNKNOWN: (
        "Run it with the program that made it, or quantize it again with llama.cpp."
    ),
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
    yield from _with_cause(source, _truncation(source, header))
    yield from _duplicate_keys(header.fields)
    yield from _unloadable_values(header)
    yield from _unknown_types(header)
    yield from _partial_blocks(header.tensors)
    yield from _with_cause(source, _overlaps(header.tensors))
    yield from _cut_rows(header)
    if header.byte_order == "big":
        yield Problem(
            "big-endian",
            "the file is big-endian, so llama.cpp loads it only on a big-endian host",
            "For other hosts, convert it with gguf-convert-endian.",
        )


def duplicate_tensors(tensors: Iterable[Tensor]) -> Iterator[Problem]:
    names = Counter([tensor.name for tensor in tensors])
    repeated = {name: count for name, count in names.items() if count > 1}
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


def _with_cause(source: Source, problems: Iterable[Problem]) -> Iterator[Problem]:
    for problem in problems:
        if damage := text_damage(source):
            yield replace(problem, message=f"{damage}; {problem.message}", remedy=COPY_AS_BINARY)
        else:
            yield problem


def _duplicate_keys(fields: Iterable[Field]) -> Iterator[Problem]:
    by_key: dict[str, list[Field]] = defaultdict(list)
    for field in fields:
        by_key[field.key].append(field)
    repeats = [
        f"{shorten(key)} is stored {len(same)} times: "
        + listing([f"{_preview(field)} at byte {field.offset:,}" for field in same])
        for key, same in by_key.items()
        if len(same) > 1
    ]
    if repeats:
        yield Problem("duplicate-key", f"{listing(repeats)}; the first is used here", RECONVERT)


def _preview(field: Field) -> str:
    return value_text(field) if field.items is None else field.type_text


def _unloadable_values(header: Header) -> Iterator[Problem]:
    field = header.field(ALIGNMENT_KEY)
    if field and not valid_alignment(field):
        yield Problem(
            "invalid-alignment",
            f"{ALIGNMENT_KEY} is {field.type_text} {_preview(field)}, not a u32 power of two; "
            f"offsets here assume {header.alignment}",
            RECONVERT,
        )
    nested = [shorten(f.key) for f in header.fields if GGUFValueType.ARRAY in f.types[1:]]
    if nested:
        message = f"llama.cpp cannot read arrays of arrays: {listing(nested)}"
        yield Problem("nested-array", message, "Store each as a flat array, or drop the key.")


def _unknown_types(header: Header) -> Iterator[Problem]:
    by_type: dict[int, list[Tensor]] = defaultdict(list)
    for tensor in header.tensors:
        if tensor.size_estimated:
            by_type[tensor.type_id].append(tensor)
    for type_id, tensors in by_type.items():
        names = [tensor.name for tensor in tensors]
        fit = (
            f"the offsets fit {_fit(tensors, header.alignment)}; "
            if type_id in CONFLICTING_TYPE_IDS
            else ""
        )
        kind = tensor_type(type_id, foreign=True)
        yield Problem(
            "unknown-type",
            f"type id {type_id} is {kind.note}; {fit}sizes are estimated from "
            f"offsets for {plural(len(names), 'tensor')}: {listing(names, 3)}",
            _TYPE_REMEDIES[_status_of(tensors, header.alignment)],
            tuple(names),
        )


def _fit(tensors: Sequence[Tensor], alignment: int) -> str:
    fitting = fitting_layouts(tensors, alignment)
    yes = " and ".join(layout.title for layout in fitting)
    no = " nor ".join(
        layout.title for layout in CONFLICTING_TYPE_IDS[tensors[0].type_id] if layout not in fitting
    )
    if yes and no:
        return f"{yes}, not {no}"
    return f"both {yes}" if yes else f"neither {no}"


def _status_of(tensors: Sequence[Tensor], alignment: int) -> TypeStatus:
    """Return the status of an unknown type. If two programs use its id, the offsets decide."""
    fitting = fitting_layouts(tensors, alignment)
    return fitting[0].status if fitting else tensor_type(tensors[0].type_id, True).status


def _cut_rows(header: Header) -> Iterator[Problem]:
    last = max((tensor.data_offset for tensor in header.tensors), default=0)
    estimated = (t for t in header.tensors if t.size_estimated and t.data_offset < last)
    if cut := [tensor for tensor in estimated if lacks_row_scales(tensor, header.alignment)]:
        yield Problem(
            "tensor-overlap",
            f"no room was left for the scale that starts each row, so the next tensor is "
            f"overlapped by {listing([f'{t.name} ({t.type})' for t in cut], 3)}",
            "A tool that does not know these types rewrote the file, and cut their last rows. "
            "Quantize it again; edit metadata only with a current gguf-py of ik_llama.cpp.",
            tuple(tensor.name for tensor in cut),
        )


def has_partial_blocks(tensor: Tensor) -> bool:
    kind = tensor_type(tensor.type_id, tensor.size_estimated)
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
