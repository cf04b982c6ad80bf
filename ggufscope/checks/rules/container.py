"""Rules on the file itself: what ggml's reader rejects, and sets of shards."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gguf import GGUFValueType

from ggufscope.architectures import diffusion
from ggufscope.checks.loader.validation import for_other_runtime
from ggufscope.checks.loader.wording import NO_SIZE
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Severity, Skipped, Subject, rule
from ggufscope.formats.header import Field, Header, plain
from ggufscope.formats.identify import COPY_AS_BINARY, text_damage
from ggufscope.formats.reader import ALIGNMENT_KEY
from ggufscope.model.edits import Edit
from ggufscope.model.problems import RECONVERT
from ggufscope.model.shards import Shard, next_gguf
from ggufscope.model.state_dict import is_diffusion
from ggufscope.text import encode, listing, plural, shorten

GGML_MAX_NAME = 64
GGML_MAX_DIMS = 4
_INT64_MAX = 2**63 - 1
_AGAIN = "Download or convert the file again."
_SAME_RUN = "Use all the files of one llama-gguf-split run, in one folder."
# With any of these, where each tensor should start is not known.
_UNKNOWN_LAYOUT = {"unknown-type", "partial-block", "tensor-overlap", "invalid-alignment"}


def _problems(subject: Subject, code: str, keys: Iterable[str] = ()) -> Iterator[Hit]:
    """What reading has found already."""
    for problem in subject.model.problems:
        if problem.code == code:
            yield Hit(problem.message, problem.remedy, tensors=problem.tensors, keys=tuple(keys))


def _fields(subject: Subject) -> Iterator[Field]:
    return (field for shard in subject.model.shards.values() for field in shard.header.fields)


def _of_a_set(subject: Subject, code: str) -> Iterable[Outcome]:
    whole = subject.model.shard_count == 1
    return list(_problems(subject, code)) or [NOT_APPLICABLE] * whole


def _shards(subject: Subject) -> Iterator[tuple[Shard, str]]:
    """Each shard, with the words that locate a message in it."""
    for shard in subject.model.shards.values():
        yield shard, f"{shard.source.filename}: " if subject.model.shard_count > 1 else ""


def _layout_unknown(subject: Subject) -> list[Skipped]:
    causes = sorted(_UNKNOWN_LAYOUT & {problem.code for problem in subject.model.problems})
    return [Skipped(f"the layout of the data is in doubt: see {causes[0]}")] if causes else []


def _padded(size: int, header: Header) -> int:
    return size + -size % header.alignment


def _for_llama_cpp(subject: Subject, cases: list[str], names: list[str]) -> Iterator[Hit]:
    """ggml's limits do not bind the runtimes of diffusion models."""
    if not cases:
        return
    if for_other_runtime(subject.model):
        hint = "Nothing to do, unless llama.cpp is to read this file."
        yield Hit(listing(cases, 3, "; "), hint, "note", tuple(names))
    else:
        yield Hit(listing(cases, 3, "; "), tensors=tuple(names))


@rule("unreadable", "error", hint=_AGAIN)
def unreadable(subject: Subject) -> Iterator[Hit]:
    """The file is not a GGUF, or its header is cut short, damaged, past a limit or of an unknown
    version. No other rule can run then, so this is reported even if it was not selected. Only a
    note for an importance matrix in the older `.dat` format."""
    return iter(())  # a subject has been read; the pipeline reports the files that were not


@rule("truncated", "error", hint=_AGAIN)
def truncated(subject: Subject) -> Iterator[Outcome]:
    """The file ends before its tensor data does."""
    if subject.model.source.size is None:
        yield Skipped(NO_SIZE)
    yield from _problems(subject, "truncated")


@rule("missing-shard", "error", hint=_SAME_RUN)
def missing_shard(subject: Subject) -> Iterable[Outcome]:
    """A file of a split model is absent or unreadable, or cannot be found because of its name; or
    the shards were joined with `cat`."""
    return _of_a_set(subject, "missing-shard")


@rule("shard-mismatch", "error", hint=_SAME_RUN)
def shard_mismatch(subject: Subject) -> Iterable[Outcome]:
    """The `split.*` keys disagree with the file names, or with the tensors in the set."""
    return _of_a_set(subject, "shard-mismatch")


@rule("big-endian", "error", hint="Convert it with gguf-convert-endian, unless it is for IBM Z.")
def big_endian(subject: Subject) -> Iterator[Hit]:
    """The file is big-endian, and llama.cpp loads only files in its host's byte order. On a
    big-endian host it is a warning."""
    for hit in _problems(subject, "big-endian"):
        yield replace(hit, severity="warning" if sys.byteorder == "big" else "error")


@rule(
    "duplicate-key",
    "error",
    hint="Keep the right value with `ggufscope fix --set KEY=VALUE`, which drops the repeats.",
)
def duplicate_key(subject: Subject) -> Iterator[Hit]:
    """A key is stored more than once."""
    copies = defaultdict(list)
    for shard, _ in _shards(subject):
        for field in shard.header.fields:
            copies[field.key, shard.number].append(field)
    repeated = {key: fields for (key, _), fields in copies.items() if fields[1:]}
    edits = tuple(
        Edit.set(key, first.types[-1], plain(first.value))
        for key, (first, *rest) in repeated.items()
        if GGUFValueType.ARRAY not in first.types[1:]
        and all(
            (other.types, plain(other.value)) == (first.types, plain(first.value)) for other in rest
        )
    )
    for hit in _problems(subject, "duplicate-key", sorted(repeated)):
        yield replace(hit, hint="", edits=edits)


@rule("empty-key", "error", hint="Drop it with `ggufscope fix --remove=`, or convert again.")
def empty_key(subject: Subject) -> Iterator[Hit]:
    """A key has no name."""
    for shard, where in _shards(subject):
        if field := shard.header.field(""):
            message = f"{where}the key at byte {field.offset:,} has an empty name"
            yield Hit(message, offset=field.offset, shard=shard.number)


@rule(
    "nested-array",
    "error",
    hint="Store it as a flat array, or drop it with `ggufscope fix --remove KEY`.",
)
def nested_array(subject: Subject) -> Iterator[Hit]:
    """A value is an array of arrays. The format allows that, but ggml's reader does not."""
    nested = [field.key for field in _fields(subject) if GGUFValueType.ARRAY in field.types[1:]]
    return (replace(hit, hint="") for hit in _problems(subject, "nested-array", nested))


@rule("invalid-alignment", "error", hint=RECONVERT)
def invalid_alignment(subject: Subject) -> Iterator[Hit]:
    """`general.alignment` is not a u32 power of two."""
    return _problems(subject, "invalid-alignment", [ALIGNMENT_KEY])


@rule("duplicate-tensor", "error", hint=RECONVERT)
def duplicate_tensor(subject: Subject) -> Iterator[Hit]:
    """Two tensors have the same name, in one file or across shards."""
    return _problems(subject, "duplicate-tensor")


@rule("tensor-name", "error", hint="Give the tensor a shorter name when converting.")
def tensor_name(subject: Subject) -> Iterator[Hit]:
    """A tensor's name takes 64 bytes or more. Only a note in a file for another runtime, and in a
    diffusion model only from 128 bytes."""
    names = [t.name for t in subject.model.tensors if len(encode(t.name)) >= GGML_MAX_NAME]
    if names and is_diffusion(subject.model):
        return _past_diffusion_tools(names)
    cases = [
        f"the name {shorten(name, 80)} takes {len(encode(name))} bytes, "
        f"and ggml allows {GGML_MAX_NAME - 1}"
        for name in names
    ]
    return _for_llama_cpp(subject, cases, names)


def _past_diffusion_tools(names: list[str]) -> Iterator[Hit]:
    if long := [name for name in names if len(encode(name)) > diffusion.MAX_NAME_BYTES]:
        message = (
            f"the quantizers of {diffusion.COMFYUI} and {diffusion.SD_CPP} allow names of "
            f"{diffusion.MAX_NAME_BYTES} bytes, and {shorten(long[0], 80)} takes "
            f"{len(encode(long[0]))}"
        )
        yield Hit(message, "Nothing to do, unless it is to be quantized.", "note", tuple(long))


@rule("tensor-dims", "error", hint="Reshape the tensor when converting.")
def tensor_dims(subject: Subject) -> Iterator[Hit]:
    """A tensor has more than 4 dimensions, or more elements than ggml can count. Only a note in
    a file for another runtime. The runtimes of diffusion models take 5."""
    cases, names = [], []
    five = any(len(tensor.dims) == GGML_MAX_DIMS + 1 for tensor in subject.model.tensors)
    most = GGML_MAX_DIMS + (five and is_diffusion(subject.model))
    for tensor in subject.model.tensors:
        if len(tensor.dims) > most:
            fault = f"{len(tensor.dims)} dimensions, and ggml allows {GGML_MAX_DIMS}"
        elif max((tensor.elements, *tensor.dims)) > _INT64_MAX:
            fault = "sizes that overflow a 64-bit count"
        else:
            continue
        cases.append(f"{shorten(tensor.name, 80)} has {fault}")
        names.append(tensor.name)
    return _for_llama_cpp(subject, cases, names)


@rule("unknown-type", "error", hint="Quantize the model again with a current llama.cpp.")
def unknown_type(subject: Subject) -> Iterator[Hit]:
    """A tensor's storage type is retired, belongs to a fork, or is not known at all."""
    for hit in _problems(subject, "unknown-type"):
        yield Hit(hit.message, hit.hint, tensors=hit.tensors, unknown=True)


@rule("partial-block", "error", hint="Store it in a type whose block size divides the row length.")
def partial_block(subject: Subject) -> Iterator[Hit]:
    """A quantized tensor's rows are not a whole number of blocks."""
    return _problems(subject, "partial-block")


@rule("tensor-overlap", "error", hint=RECONVERT)
def tensor_overlap(subject: Subject) -> Iterator[Hit]:
    """Two tensors share bytes."""
    return _problems(subject, "tensor-overlap")


@rule("tensor-offset", "error", hint=RECONVERT)
def tensor_offset(subject: Subject) -> Iterator[Outcome]:
    """A tensor's data does not start where the previous tensor's ends, after padding. ggml allows
    no gap, no misalignment, and no order but that of the tensor table."""
    if skipped := _layout_unknown(subject):
        yield from skipped
        return
    for shard, where in _shards(subject):
        cases, names, expected = [], [], shard.header.data_offset
        for tensor in shard.header.tensors:
            if step := tensor.data_offset - expected:
                fault = f"after a gap of {plural(step, 'byte')}" if step > 0 else "out of order"
                cases.append(
                    f"{tensor.name} starts at byte {tensor.data_offset:,}, {fault}; "
                    f"expected {expected:,}"
                )
                names.append(tensor.name)
            expected = tensor.data_offset + _padded(tensor.nbytes, shard.header)
        if cases:
            yield Hit(where + listing(cases, 3, "; "), tensors=tuple(names))


@rule(
    "trailing-bytes",
    "warning",
    hint="Compare it with its source, by `ggufscope check --checksums`; a resumed download or "
    "joined files can leave these.",
)
def trailing_bytes(subject: Subject) -> Iterator[Outcome]:
    """The file goes on after its last tensor. llama.cpp ignores the rest. An error if it grew
    from being saved as text."""
    if skipped := _layout_unknown(subject):
        yield from skipped
        return
    for shard, where in _shards(subject):
        header, size = shard.header, shard.source.size
        ends = (tensor.data_offset + _padded(tensor.nbytes, header) for tensor in header.tensors)
        end = max(ends, default=header.data_offset)
        if size is None:
            yield Skipped(NO_SIZE)
        elif size > end:
            yield _beyond_the_end(subject, shard, where, end, size)


def _beyond_the_end(subject: Subject, shard: Shard, where: str, end: int, size: int) -> Outcome:
    message = f"the data ends at byte {end:,}, and the file has {plural(size - end, 'byte')} more"
    hint = ""
    severity: Severity | None = None
    if (offset := next_gguf(shard.source, shard.header)) is not None:
        if subject.model.partial:
            return Skipped("another GGUF follows this one: see missing-shard")
        message += f"; another GGUF starts at byte {offset:,}, and llama.cpp ignores it"
        hint = "Keep them as separate files; only llama-gguf-split --merge can join shards."
    elif damage := text_damage(shard.source):
        message, hint, severity = f"{damage}; {message}", COPY_AS_BINARY, "error"
    return Hit(where + message, hint, severity, offset=end, shard=shard.number)
