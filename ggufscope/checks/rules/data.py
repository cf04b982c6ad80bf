"""Rules on the tensor data. They share one scan, or for a remote file one sample."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from ggufscope.checks.damage.outliers import (
    FAR_ERROR,
    MAJORITY,
    FarPeak,
    Shift,
    Vector,
    boundary_vectors,
    far_peaks,
    shifts,
)
from ggufscope.checks.damage.sample import VECTORS, Sample, Window, sample_model
from ggufscope.checks.damage.zeros import (
    EMBEDDING,
    Piece,
    TokenRows,
    Zeros,
    classify,
    indexed_by_token,
    row_bytes,
    template_tokens,
    zero_tokens,
)
from ggufscope.checks.loader.validation import vocabulary_of
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Severity, Skipped, Subject, rule
from ggufscope.errors import SourceError
from ggufscope.formats.ggml_types import tensor_type
from ggufscope.formats.header import Tensor, row_length
from ggufscope.model.model import Kind
from ggufscope.model.tokenizer import chat_templates
from ggufscope.text import byte_size, listing, plural
from ggufscope.values.scan import ModelScan, Scan, scan_model

_OVERFLOW = (
    "F16 ends at 65504, so a large value overflows: convert with --outtype bf16 or f32. "
    "`ggufscope diff` against the checkpoint shows whether the source has it too."
)
_COPY_AGAIN = (
    "Compare the file with its source, by `--checksums FILE_OR_REPO`. If they agree, the tool that "
    "wrote it is at fault: convert or quantize again."
)
_SHIFTED = "This probably follows from the shifted data; see the rule `data-shifted`."


_TOKEN_MATRICES = (EMBEDDING, "output.weight")


def _sample(subject: Subject) -> Sample | None:
    """None unless the file is remote, and the user asked for neither all of its data nor none."""
    if subject.settings.data is not None or not subject.model.source.remote:
        return None
    vectors = {vector.tensor.name for vector in subject.shared(_boundary_vectors)[-VECTORS:]}
    try:
        return sample_model(subject.model, vectors, _TOKEN_MATRICES)
    except SourceError as error:
        return Sample([], ModelScan([], {}, {}), [], [], error.cause)


def _scan(subject: Subject) -> ModelScan:
    if sample := subject.shared(_sample):
        return sample.scan
    if subject.settings.data is False:
        return ModelScan([], {}, {})
    vectors = {vector.tensor.name for vector in subject.shared(_boundary_vectors)}
    return scan_model(subject.model, subject.progress, vectors, _TOKEN_MATRICES)


def _boundary_vectors(subject: Subject) -> list[Vector]:
    return [] if subject.model.kind is Kind.IMATRIX else boundary_vectors(subject.model)


def _shifts(subject: Subject) -> list[Shift]:
    return shifts(subject.model, subject.shared(_boundary_vectors), subject.shared(_scan).kept)


def _token_rows(subject: Subject, name: str) -> TokenRows | None:
    """Which rows of the embedding or the output matrix are zero, if any were read."""
    if sample := subject.shared(_sample):
        parts = [(w.start // row_bytes(w.tensor), s) for w, s in sample.windows if w.whole_rows]
    else:
        parts = [(0, scan) for scan in subject.shared(_scan).scans]
    ids, zero = [], []
    for first, scan in parts:
        if scan.tensor.name == name and scan.nonzero_rows is not None:
            ids.append(first + np.arange(len(scan.nonzero_rows)))
            zero.append(~scan.nonzero_rows)
    return TokenRows(np.concatenate(ids), np.concatenate(zero)) if ids else None


def _has_lost_data(subject: Subject, name: str) -> bool:
    """Whether the tensor is reported as zero throughout, or as part of a range of zeros."""
    zeros, sample = subject.shared(_zeros), subject.shared(_sample)
    ranges: list[list[Window]] | list[list[Piece]] = sample.zero_ranges if sample else zeros.damaged
    lost = [*zeros.tensors, *(part.tensor for parts in ranges for part in parts)]
    return any(tensor.name == name for tensor in lost)


def _zeros(subject: Subject) -> Zeros:
    if sample := subject.shared(_sample):
        return Zeros([], sample.zero_tensors, [])
    return classify(subject.model, subject.shared(_scan).scans)


def _not_scanned(subject: Subject) -> Iterator[Skipped]:
    if (sample := subject.shared(_sample)) and sample.failure:
        reason = f"the data could not be sampled ({sample.failure}); --no-data waives that"
        yield Skipped(reason, unverified=True)
    elif sample:
        yield Skipped("the data of a remote file is only sampled; --data scans all of it")
    elif waiver := subject.settings.why_no_data(subject.model.source):
        yield Skipped(waiver)
    elif subject.model.partial:
        yield Skipped("the data of the missing shards was not scanned", unverified=True)
    left_out: dict[str, list[str]] = defaultdict(list)
    for name, unreadable in subject.shared(_scan).left_out.items():
        left_out[unreadable.in_general].append(name)
    for reason, names in left_out.items():
        yield Skipped(
            f"{plural(len(names), 'tensor')} not scanned, as {reason}: {listing(names, 3)}",
            unverified=True,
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
    model's whole output. Every value and every scale is looked at, except that a remote file is
    sampled unless `--data` is given."""
    yield from _not_scanned(subject)
    scans = subject.shared(_scan).scans
    bad = [(scan, scan.first_bad_block) for scan in scans if scan.first_bad_block is not None]
    if bad:
        overflowed = any(scan.inf and scan.tensor.type == "F16" for scan, _ in bad)
        first, block = bad[0]
        yield Hit(
            listing([_non_finite_case(*case) for case in bad], 8, "; "),
            _SHIFTED if subject.shared(_shifts) else _OVERFLOW if overflowed else "",
            tensors=tuple(scan.tensor.name for scan, _ in bad),
            offset=first.tensor.data_offset + block * tensor_type(first.tensor.type_id).block_bytes,
        )


def _in_file(subject: Subject, tensor: Tensor) -> str:
    split = subject.model.shard_count > 1
    return f" of {subject.model.shard_of(tensor).source.filename}" if split else ""


def _far_case(subject: Subject, peak: FarPeak) -> str:
    scan, tensor = peak.scan, peak.scan.tensor
    kind = tensor_type(tensor.type_id)
    row, column = divmod(scan.peak_byte // kind.block_bytes * kind.block_size, row_length(tensor))
    noun = "value" if kind.block_size == 1 else "block scale"
    usual = [f"most of the tensor stays within {scan.level:.3g}"] * (peak.level == scan.level)
    if peak.role_peak:
        usual.append(f"the same tensor in other blocks reaches about {peak.role_peak:.3g}")
    return (
        f"{tensor.name} ({tensor.type}) has a {noun} of size {scan.peak:.3g} in "
        f"{_row(tensor, row)} at column {column}, at byte {tensor.data_offset + scan.peak_byte:,}"
        f"{_in_file(subject, tensor)}, where {' and '.join(usual)}"
    )


# An importance matrix has sums of squares, which do span such ranges.
@rule("far-value", "error", kinds=set(Kind) - {Kind.IMATRIX}, hint=_COPY_AGAIN)
def far_value(subject: Subject) -> Iterator[Outcome]:
    """A weight or a block's scale is finite, but over 512 times the level of its tensor and far
    above its role's other blocks, as after a flipped bit or a range of garbage. Sound models reach
    about 30 times. It is a warning, and from 2,048 times an error."""

    yield from _not_scanned(subject)
    if subject.shared(_shifts):
        yield Skipped("the data is shifted from its offsets, so its values mean nothing")
    elif peaks := far_peaks(subject.shared(_scan).scans):
        worst = peaks[0]
        yield Hit(
            listing([_far_case(subject, peak) for peak in peaks], 3, "; "),
            severity="error" if worst.ratio >= FAR_ERROR else "warning",
            tensors=tuple(peak.scan.tensor.name for peak in peaks),
            offset=worst.scan.tensor.data_offset + worst.scan.peak_byte,
        )


@rule(
    "data-shifted",
    "error",
    kinds=set(Kind) - {Kind.IMATRIX},
    hint="Bytes were added or lost, or a tool rewrote the header and not the padding after it. "
    "Get the file again from before that step, or convert again.",
)
def data_shifted(subject: Subject) -> Iterator[Outcome]:
    """The tensor data does not lie where the header says, so the model loads and computes
    nonsense. It shows at the ends of the F32 norms and biases, which then hold a neighbour's
    bytes. A file that is F32 throughout cannot show it."""
    if len(subject.shared(_boundary_vectors)) < MAJORITY:
        yield NOT_APPLICABLE
        return
    yield from _not_scanned(subject)
    for shift in subject.shared(_shifts):
        first = shift.tensors[0]
        side, how = ("after", "begin") if shift.late else ("before", "end")
        where = f"lies about {shift.distance:,} bytes {side}" if shift.distance else ""
        yield Hit(
            f"the data{_in_file(subject, first)} {where or 'does not lie at'} its offsets: from "
            f"{first.name} at byte {first.data_offset:,} on, {len(shift.tensors)} of "
            f"{shift.asked} norms and biases {how} with bytes that are not their own",
            tensors=(first.name,),
        )


@rule(
    "untrained-token",
    "warning",
    kinds={Kind.MODEL},
    hint="Train the embedding of new tokens too (with LoRA, name it in modules_to_save), or use a "
    "template whose tokens the model knows.",
)
def untrained_token(subject: Subject) -> Iterator[Outcome]:
    """An added token that the chat template writes has an embedding of zeros, so it was never
    trained and the model cannot tell it from other such tokens."""
    embedding = subject.model.tensors_by_name.get(EMBEDDING)
    vocabulary = vocabulary_of(subject) if chat_templates(subject.model) else None
    if not (embedding and vocabulary) or (used := template_tokens(vocabulary)) == set():
        yield NOT_APPLICABLE
    elif used is None:
        yield Skipped("there are too many added tokens to look for in the chat template")
    elif subject.shared(_sample) or (rows := _token_rows(subject, EMBEDDING)) is None:
        yield from _not_scanned(subject)
    elif _has_lost_data(subject, EMBEDDING):
        yield Skipped(f"{EMBEDDING} has lost data, which another rule reports")
    elif empty := sorted(used.intersection(rows.ids[rows.zero].tolist())):
        yield Hit(
            f"the chat template uses {'token' if len(empty) == 1 else 'tokens'} "
            f"{listing([vocabulary.show(token) for token in empty])}, "
            f"whose row in {EMBEDDING} is all zeros",
            tensors=(EMBEDDING,),
            offset=embedding.data_offset + empty[0] * row_bytes(embedding),
        )


@rule(
    "zero-weights",
    "error",
    hint="Compare with the checkpoint (`ggufscope diff`) and convert again. "
    "If the zeros are meant, ignore this rule.",
)
def zero_weights(subject: Subject) -> Iterator[Outcome]:
    """A weight matrix or a norm is zero throughout, half of a matrix's rows are, or the embedding
    or output rows of ordinary tokens are. Biases, token types and the rows of padding and unused
    tokens may be zero, and a few rare tokens that were never trained get a note. A long run of zero
    rows is a warning, and so are zero weights in a file that is neither a language model nor a
    projector."""
    yield from _not_scanned(subject)
    zeros = subject.shared(_zeros)
    worst: Severity = "error" if subject.model.kind in (Kind.MODEL, Kind.PROJECTOR) else "warning"
    if names := tuple(tensor.name for tensor in zeros.tensors):
        seen = "sampled value" if subject.shared(_sample) else "value"
        yield Hit(f"every {seen} is zero in {listing(names)}", severity=worst, tensors=names)
    if zeros.rows:
        cases = [
            f"{piece.tensor.name} has {plural(len(piece.rows), 'zero row')} "
            f"from {_row(piece.tensor, piece.rows.start)}"
            for piece in zeros.rows
        ]
        sizes: Counter[Tensor] = Counter()
        for piece in zeros.rows:
            sizes[piece.tensor] += len(piece.rows) * piece.row_bytes
        half = any(2 * n >= t.nbytes and not indexed_by_token(t) for t, n in sizes.items())
        names = tuple(tensor.name for tensor in sizes)
        yield Hit(
            listing(cases, 3, "; "),
            severity=worst if half else "warning",
            tensors=names,
            about="rows",
            offset=zeros.rows[0].in_file.start,
        )
    for name in _TOKEN_MATRICES:
        yield from _zero_token_rows(subject, name)


def _zero_token_rows(subject: Subject, name: str) -> Iterator[Hit]:
    rows = _token_rows(subject, name)
    if rows is None or not rows.zero.any() or _has_lost_data(subject, name):
        return
    if (vocabulary := vocabulary_of(subject)) is None:
        return
    tokens, damaged = zero_tokens(vocabulary, rows)
    if tokens:
        tensor, least = subject.model.tensor(name), "at least " if subject.shared(_sample) else ""
        shown = ", ".join(map(vocabulary.show, tokens[:3])) + ", …" * (len(tokens) > 3)
        yield Hit(
            f"{name} has zero rows for {least}{plural(len(tokens), 'ordinary token')}: {shown}",
            "" if damaged else "A few rare tokens are untrained in many models.",
            "error" if damaged else "note",
            tensors=(name,),
            about="tokens",
            offset=tensor.data_offset + tokens[0] * row_bytes(tensor),
        )


def _range_case(subject: Subject, pieces: list[Piece]) -> str:
    first, last = pieces[0], pieces[-1]
    start, stop = first.in_file.start, last.in_file.stop
    where = _in_file(subject, first.tensor)
    reach = f", through {len(pieces):,} tensors to {last.tensor.name}" if len(pieces) > 1 else ""
    return (
        f"{byte_size(stop - start)} of zeros lie at bytes {start:,} to {stop:,}{where}, from "
        f"{_row(first.tensor, first.run.start // first.row_bytes)} of {first.tensor.name}{reach}"
    )


@rule(
    "zero-filled",
    "error",
    hint="Download or copy the file again, and verify it with `--checksums FILE_OR_REPO`.",
)
def zero_filled(subject: Subject) -> Iterator[Outcome]:
    """A range of the file is zeros where weights should be, as an interrupted download leaves in a
    file that was allocated in advance. It is told from zeros that are meant because it does not
    keep to the rows of one tensor."""
    yield from _not_scanned(subject)
    if damaged := subject.shared(_zeros).damaged:
        names = dict.fromkeys(piece.tensor.name for pieces in damaged for piece in pieces)
        cases = [_range_case(subject, pieces) for pieces in damaged]
        yield Hit(listing(cases, 3, "; "), tensors=tuple(names), offset=damaged[0][0].in_file.start)
    sample = subject.shared(_sample)
    if ranges := sample.zero_ranges if sample else []:
        cases = [
            f"all {len(run)} samples from {run[0].tensor.name} to {run[-1].tensor.name} are zeros"
            for run in ranges
        ]
        names = dict.fromkeys(window.tensor.name for run in ranges for window in run)
        offset = ranges[0][0].as_tensor.data_offset
        hint = (
            "Upload it again; `ggufscope ls --hash` compares copies. --data shows the whole range."
        )
        yield Hit(listing(cases, 3, "; "), hint, tensors=tuple(names), offset=offset)
