"""Rules on the tensor data. They share one scan."""

from collections import defaultdict
from collections.abc import Iterator

from ggufscope.checks.damage.zeros import Piece, Zeros, classify
from ggufscope.checks.rule import Hit, Outcome, Severity, Skipped, rule
from ggufscope.checks.subject import Subject
from ggufscope.formats.ggml_types import tensor_type
from ggufscope.formats.header import Tensor, row_length
from ggufscope.model.kind import Kind
from ggufscope.text import byte_size, listing, plural
from ggufscope.values.scan import ModelScan, Scan, scan_model

_OVERFLOW = (
    "F16 ends at 65504, so a large value overflows: convert with --outtype bf16 or f32. "
    "`ggufscope diff` against the checkpoint shows whether the source has it too."
)


def _scan(subject: Subject) -> ModelScan:
    if subject.settings.why_no_data(subject.model.source):
        return ModelScan([], {}, {})
    return scan_model(subject.model, subject.progress)


def _zeros(subject: Subject) -> Zeros:
    return classify(subject.model, subject.shared(_scan).scans)


def _not_scanned(subject: Subject) -> Iterator[Skipped]:
    if reason := subject.settings.why_no_data(subject.model.source):
        yield Skipped(reason)
    elif subject.model.partial:
        yield Skipped("the data of the missing shards was not scanned")
    left_out: dict[str, list[str]] = defaultdict(list)
    for name, obstacle in subject.shared(_scan).left_out.items():
        left_out[obstacle.in_general].append(name)
    for reason, names in left_out.items():
        yield Skipped(
            f"{plural(len(names), 'tensor')} not scanned, as {reason}: {listing(names, 3)}"
        )


def _row(tensor: Tensor, row: int) -> str:
    if len(tensor.dims) == 3:
        slab = "expert" if "_exps" in tensor.name else "slice"
        return f"row {row % tensor.dims[1]} of {slab} {row // tensor.dims[1]}"
    return f"row {row}"


def _non_finite_case(scan: Scan, block: int) -> str:
    tensor, block_size = scan.tensor, tensor_type(scan.tensor.type_id).block_size
    row, column = divmod(block * block_size, row_length(tensor))
    counts = [
        f"{count:,} {name}" for name, count in (("NaN", scan.nan), ("Inf", scan.inf)) if count
    ]
    noun = ("value" if block_size == 1 else "block scale") + "s" * (scan.nan + scan.inf > 1)
    return (
        f"{tensor.name} ({tensor.type}) has {' and '.join(counts)} {noun}, "
        f"first in {_row(tensor, row)} at column {column}"
    )


@rule(
    "non-finite",
    "error",
    hint="Check the file that this one was made from, and any importance matrix; "
    "then convert or quantize again.",
)
def non_finite(subject: Subject) -> Iterator[Outcome]:
    """A float tensor or a quantized block's scale holds NaN or infinity, which spreads to the
    model's whole output. Every value and every scale is looked at."""
    yield from _not_scanned(subject)
    scans = subject.shared(_scan).scans
    bad = [(scan, scan.first_bad_block) for scan in scans if scan.first_bad_block is not None]
    if bad:
        overflowed = any(scan.inf and scan.tensor.type == "F16" for scan, _ in bad)
        yield Hit(
            listing([_non_finite_case(*case) for case in bad], 8, "; "),
            _OVERFLOW if overflowed else "",
            tensors=tuple(scan.tensor.name for scan, _ in bad),
        )


@rule(
    "zero-weights",
    "error",
    hint="Compare with the checkpoint (`ggufscope diff`) and convert again. "
    "If the zeros are meant, ignore this rule.",
)
def zero_weights(subject: Subject) -> Iterator[Outcome]:
    """A weight matrix or a norm is zero throughout. Biases, token types and some embedding rows
    may be zero. A long run of zero rows is a warning, and so is a zero weight in a file that is
    not a language model."""
    yield from _not_scanned(subject)
    zeros = subject.shared(_zeros)
    if names := tuple(tensor.name for tensor in zeros.tensors):
        severity: Severity = "error" if subject.model.kind is Kind.MODEL else "warning"
        yield Hit(f"every value is zero in {listing(names)}", severity=severity, tensors=names)
    if zeros.rows:
        cases = [
            f"{piece.tensor.name} has {plural(len(piece.rows), 'zero row')} "
            f"from {_row(piece.tensor, piece.rows.start)}"
            for piece in zeros.rows
        ]
        names = tuple(dict.fromkeys(piece.tensor.name for piece in zeros.rows))
        yield Hit(listing(cases, 3, "; "), severity="warning", tensors=names)


def _stretch_case(subject: Subject, pieces: list[Piece]) -> str:
    first, last = pieces[0], pieces[-1]
    start, stop = first.in_file.start, last.in_file.stop
    filename = subject.model.shard_of(first.tensor).source.filename
    where = f" of {filename}" if subject.model.shard_count > 1 else ""
    reach = f", through {len(pieces):,} tensors to {last.tensor.name}" if len(pieces) > 1 else ""
    return (
        f"{byte_size(stop - start)} of zeros lie at bytes {start:,} to {stop:,}{where}, from "
        f"{_row(first.tensor, first.run.start // first.row_bytes)} of {first.tensor.name}{reach}"
    )


@rule("zero-filled", "error", hint="Download or copy the file again, and compare its checksum.")
def zero_filled(subject: Subject) -> Iterator[Outcome]:
    """A stretch of the file is zeros where weights should be, as an interrupted download leaves
    in a file that was allocated in advance. It is told from zeros that are meant because it does
    not keep to the rows of one tensor."""
    yield from _not_scanned(subject)
    if stretches := subject.shared(_zeros).stretches:
        names = dict.fromkeys(piece.tensor.name for pieces in stretches for piece in pieces)
        cases = [_stretch_case(subject, pieces) for pieces in stretches]
        yield Hit(listing(cases, 3, "; "), tensors=tuple(names))
