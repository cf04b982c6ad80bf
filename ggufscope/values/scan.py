"""Scans tensor data, whole or sampled, for NaN and infinity, zeros and peaks.

A tensor is cut into parts, and neighbouring parts, of any tensors, are read as one batch. Each part
gives the largest float in each of its SEGMENTS segments, and nearly all else follows from those.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufscope.formats.ggml_types import TensorType, tensor_type
from ggufscope.formats.header import Tensor, row_length
from ggufscope.model.model import Model
from ggufscope.progress import Progress
from ggufscope.values.data import LONGEST_GAP, UnreadableReason, in_file_order, threads_for
from ggufscope.values.scales import SCALES, SEGMENTS, Scales, segment_peaks
from ggufscope.values.workers import ordered_map

WORD = 8
SHORTEST_ZERO_RUN = 2048
"""Shorter runs are recorded only at the ends of a tensor. Runs are found to the nearest word."""

# Parts are the same from every source, since a tensor's level depends on them.
_PART_BYTES = 2**20
# With smaller batches, the threads spend their time handing each other the interpreter lock.
_BATCH_BYTES = 4 * 2**20
_REMOTE_BATCH_BYTES = 8 * 2**20
_MOST_PARTS = 512


@dataclass(slots=True)
class Scan:
    """What a tensor holds. Its floats are its values, or for a quantized type its scales."""

    tensor: Tensor
    nan: int = 0
    inf: int = 0
    first_bad_block: int | None = None
    all_zero: bool = True
    """Every value decodes to zero."""
    zero_runs: Sequence[range] = ()
    """Of bytes, from the tensor's start."""
    peak: float = 0.0
    """The largest magnitude among its floats; 0 if any of them is not finite."""
    peak_byte: int = 0
    """Where that lies, from the tensor's start."""
    level: float = 0.0
    """The magnitude that three quarters of its segments stay within; 0 if it has too few floats."""
    nonzero_rows: NDArray[np.bool_] | None = field(default=None, compare=False)
    """For each row, whether any value is not zero. Only for the tensors in `by_row`."""


class ModelScan(NamedTuple):
    scans: list[Scan]
    """In file order."""
    left_out: dict[str, UnreadableReason]
    """The tensors that could not be scanned, by name."""
    kept: dict[str, bytes]
    """The data of the tensors in `keep`."""


class _Part(NamedTuple):
    scan: Scan
    kind: TensorType
    start: int
    """In bytes, from the tensor's start."""
    size: int
    offset: int
    """From the file's start."""


@dataclass(slots=True)
class _Batch:
    """Parts that are read at once, and then what they hold, by their number."""

    parts: list[_Part]
    peaks: dict[int, tuple[list[int], int]] = field(default_factory=dict)
    """As `segment_peaks` gives them."""
    non_finite: dict[int, tuple[int, int, int]] = field(default_factory=dict)
    """NaNs, infinities, and which float is the first of them."""
    zero_runs: dict[int, list[range]] = field(default_factory=dict)
    kept: list[tuple[str, bytes]] = field(default_factory=list)


def scannable(model: Model) -> tuple[list[Tensor], dict[str, UnreadableReason]]:
    """The tensors that can be scanned, in file order, and the reason for each other one."""
    checked = list(in_file_order(model, (t for t in model.tensors if t.elements), decoding=False))
    left_out = {tensor.name: reason for tensor, reason in checked if reason}
    return [tensor for tensor, reason in checked if not reason], left_out


def scan_model(
    model: Model, progress: Progress, keep: Collection[str] = (), by_row: Collection[str] = ()
) -> ModelScan:
    """Scan all the data. `keep` and `by_row` name tensors, since a pipe cannot be read again."""
    tensors, left_out = scannable(model)
    return scan_tensors(model, tensors, progress, keep, by_row)._replace(left_out=left_out)


def scan_tensors(
    model: Model,
    tensors: Sequence[Tensor],
    progress: Progress,
    keep: Collection[str] = (),
    by_row: Collection[str] = (),
) -> ModelScan:
    """Scan these tensors, or slices of them, which must be scannable and in file order."""
    result = ModelScan([Scan(tensor) for tensor in tensors], {}, {})
    for scan in result.scans:
        if scan.tensor.name in by_row:
            scan.nonzero_rows = np.zeros(scan.tensor.elements // row_length(scan.tensor), bool)
    total, done = sum(scan.tensor.nbytes for scan in result.scans), 0
    batches = _batches(result.scans, _REMOTE_BATCH_BYTES if model.source.remote else _BATCH_BYTES)
    gatherer = _Gatherer()
    read = ordered_map(lambda batch: _read(model, batch, keep), batches, threads_for(model))
    with closing(read):
        for batch in read:
            gatherer.add(batch)
            for name, data in batch.kept:
                result.kept[name] = result.kept.get(name, b"") + data
            done += sum(part.size for part in batch.parts)
            progress(done, total)
    return result


def _batches(scans: list[Scan], most_bytes: int) -> Iterator[_Batch]:
    parts: list[_Part] = []
    shard = reached = 0
    for scan in scans:
        tensor, kind = scan.tensor, tensor_type(scan.tensor.type_id)
        step = _PART_BYTES - _PART_BYTES % (WORD * kind.block_bytes)
        for start in range(0, tensor.nbytes, step):
            size, offset = min(step, tensor.nbytes - start), tensor.data_offset + start
            if parts and (
                offset + size - parts[0].offset > most_bytes
                or offset - reached > LONGEST_GAP
                or tensor.shard != shard
                or len(parts) == _MOST_PARTS
            ):
                yield _Batch(parts)
                parts = []
            parts.append(_Part(scan, kind, start, size, offset))
            shard, reached = tensor.shard, offset + size
    if parts:
        yield _Batch(parts)


def _read(model: Model, batch: _Batch, keep: Collection[str]) -> _Batch:
    first, last = batch.parts[0], batch.parts[-1]
    shard = model.shard_of(first.scan.tensor)
    whole = np.empty(last.offset + last.size - first.offset, np.uint8)
    view = whole.data
    shard.source.read_into(first.offset, view)
    # A run of zeros that is long enough to matter covers one of these words.
    probed = whole[: len(whole) // WORD * WORD].view(np.uint64)[:: SHORTEST_ZERO_RUN // WORD // 2]
    any_long_run = not probed.all()
    for number, part in enumerate(batch.parts):
        scan, low = part.scan, part.offset - first.offset
        high = low + part.size
        numbers = data = whole[low:high]
        if any_long_run or not _ends_filled(view[low:high]):
            batch.zero_runs[number] = _zero_runs(data, part.start)
        if scan.tensor.name in keep:
            batch.kept.append((scan.tensor.name, data.tobytes()))
        if scales := SCALES[part.kind.name]:
            numbers = scales.magnitudes(data, part.kind, shard.header.byte_order)
            maxima, _ = batch.peaks[number] = segment_peaks(numbers)
            if max(maxima) >= scales.encoding.non_finite:
                batch.non_finite[number] = _non_finite(numbers, scales)
        if scan.nonzero_rows is not None:
            scan.nonzero_rows[_nonzero_rows(part, numbers)] = True
    return batch


def _nonzero_rows(part: _Part, numbers: NDArray[Any]) -> NDArray[np.intp]:
    """The rows with a nonzero value, from the part's floats, or its bytes if it has no floats."""
    kind, scales = part.kind, SCALES[part.kind.name]
    per_block = scales.per_block if scales else kind.block_bytes
    per_row = row_length(part.scan.tensor) // kind.block_size * per_block
    first, inside = divmod(part.start // kind.block_bytes * per_block, per_row)
    starts = np.arange(-inside, len(numbers), per_row).clip(0)
    # Nearly every row shows at its first number that it is not zero.
    filled = numbers[starts]
    return first + np.flatnonzero(filled if filled.all() else np.maximum.reduceat(numbers, starts))


def _ends_filled(data: memoryview) -> bool:
    """Whether neither the first word nor the last is zero."""
    return any(data[:WORD]) and any(data[-(len(data) % WORD or WORD) :])


def _non_finite(magnitudes: NDArray[Any], scales: Scales) -> tuple[int, int, int]:
    bad = magnitudes >= scales.encoding.non_finite
    nan = int(np.count_nonzero(magnitudes >= scales.encoding.nan))
    return nan, int(np.count_nonzero(bad)) - nan, int(bad.argmax())


def _zero_runs(data: NDArray[np.uint8], start: int) -> list[range]:
    size = len(data)
    if size % WORD:
        data = np.concatenate([data, np.zeros(-size % WORD, np.uint8)])
    words, shortest = data.view(np.uint64), SHORTEST_ZERO_RUN // WORD
    if words[-1] and words[::shortest].all():
        return []
    edges = np.flatnonzero(np.diff(words == 0, prepend=False, append=False)).reshape(-1, 2)
    first, last = edges.T
    kept = edges[(last - first >= shortest) | (first == 0) | (last == len(words))]
    return [range(start + a * WORD, start + min(b * WORD, size)) for a, b in kept.tolist()]


class _Gatherer:
    """Fills in each tensor's Scan as its parts pass, in order."""

    def __init__(self) -> None:
        self._peak = 0
        self._maxima: list[int] = []
        self._zero_runs: list[range] = []

    def add(self, batch: _Batch) -> None:
        for number, (scan, kind, start, size, _) in enumerate(batch.parts):
            for run in batch.zero_runs.get(number, ()):
                joins = self._zero_runs and self._zero_runs[-1].stop == run.start
                first = self._zero_runs.pop().start if joins else run.start
                self._zero_runs.append(range(first, run.stop))
            if scales := SCALES[kind.name]:
                maxima, place = batch.peaks[number]
                # A short last part would weigh as much as a whole one.
                self._maxima += maxima[:: max(1, _PART_BYTES // size) if start else 1]
                if (peak := max(maxima)) > self._peak:
                    self._peak, scan.peak_byte = peak, start + scales.byte_of(place, kind)
                if number in batch.non_finite:
                    nan, inf, first = batch.non_finite[number]
                    scan.nan, scan.inf = scan.nan + nan, scan.inf + inf
                    if scan.first_bad_block is None:
                        scan.first_bad_block = start // kind.block_bytes + first // scales.per_block
            if start + size == scan.tensor.nbytes:
                self._finish(scan, kind, scales)

    def _finish(self, scan: Scan, kind: TensorType, scales: Scales | None) -> None:
        scan.zero_runs = tuple(self._zero_runs)
        if scales is None:
            scan.all_zero = scan.zero_runs == (range(scan.tensor.nbytes),)
        else:
            scan.all_zero = not self._peak
            if scan.first_bad_block is None:
                scan.peak = scales.encoding.value(self._peak)
                if scan.tensor.nbytes >= SEGMENTS * kind.block_bytes:
                    self._maxima.sort()
                    scan.level = scales.encoding.value(self._maxima[len(self._maxima) * 3 // 4 - 1])
        self._peak, self._maxima, self._zero_runs = 0, [], []
