"""One pass over every byte of tensor data, for numbers that are not finite and runs of zeros."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufscope.formats.ggml_types import tensor_type
from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model
from ggufscope.progress import Progress
from ggufscope.values.data import threads_for
from ggufscope.values.obstacles import Obstacle, in_file_order
from ggufscope.values.scales import SCALES, FloatFormat
from ggufscope.values.workers import ordered_map

# With smaller chunks, the threads spend their time handing each other the interpreter lock.
_CHUNK_BYTES = 4 * 2**20
_REMOTE_CHUNK_BYTES = 8 * 2**20
_JOB_BYTES = 32 * 2**20
WORD = 8
SHORTEST_ZERO_RUN = 2048
"""Shorter runs are recorded only at the ends of a tensor. Runs are found to the nearest word."""


@dataclass(slots=True)
class Scan:
    """What a tensor, or a part of one, holds."""

    tensor: Tensor
    nan: int = 0
    inf: int = 0
    first_bad_block: int | None = None
    all_zero: bool = True
    """Every value decodes to zero."""
    zero_runs: list[range] = field(default_factory=list)
    """Of bytes, from the tensor's start."""

    def extend(self, following: "Scan") -> None:
        self.nan += following.nan
        self.inf += following.inf
        if self.first_bad_block is None:
            self.first_bad_block = following.first_bad_block
        self.all_zero &= following.all_zero
        for run in following.zero_runs:
            if self.zero_runs and self.zero_runs[-1].stop == run.start:
                self.zero_runs[-1] = range(self.zero_runs[-1].start, run.stop)
            else:
                self.zero_runs.append(run)


class ModelScan(NamedTuple):
    scans: list[Scan]
    """In file order."""
    left_out: dict[str, Obstacle]
    """The tensors that could not be scanned, by name."""


class _Job(NamedTuple):
    tensor: Tensor
    span: range
    """Of bytes, stepping by one chunk."""


def scan_model(model: Model, progress: Progress) -> ModelScan:
    tensors, left_out = _scannable(model)
    total, done = sum(tensor.nbytes for tensor in tensors), 0
    jobs = [job for tensor in tensors for job in _jobs(tensor, model.source.remote)]
    threads = threads_for(model)
    scans: list[Scan] = []
    with closing(ordered_map(lambda job: _scan_job(model, job), jobs, threads)) as parts:
        for job, part in zip(jobs, parts, strict=True):
            if job.span.start:
                scans[-1].extend(part)
            else:
                scans.append(part)
            done += job.span.stop - job.span.start
            progress(done, total)
    return ModelScan(scans, left_out)


def _scannable(model: Model) -> tuple[list[Tensor], dict[str, Obstacle]]:
    checked = list(in_file_order(model, (t for t in model.tensors if t.elements), decoding=False))
    left_out = {tensor.name: found for tensor, found in checked if found}
    return [tensor for tensor, found in checked if not found], left_out


def _jobs(tensor: Tensor, remote: bool) -> Iterator[_Job]:
    unit = WORD * tensor_type(tensor.type_id).block_bytes
    chunk = (_REMOTE_CHUNK_BYTES if remote else _CHUNK_BYTES) // unit * unit
    step = chunk if remote else _JOB_BYTES // chunk * chunk
    for start in range(0, tensor.nbytes, step):
        yield _Job(tensor, range(start, min(start + step, tensor.nbytes), chunk))


def _scan_job(model: Model, job: _Job) -> Scan:
    tensor, span = job
    shard = model.shard_of(tensor)
    kind, scales = tensor_type(tensor.type_id), SCALES[tensor.type]
    words = np.empty(-(-min(span.step, span.stop - span.start) // WORD), np.uint64)
    whole = Scan(tensor)
    for start in span:
        size = min(span.step, span.stop - start)
        used = words[: -(-size // WORD)]
        used[-1] = 0  # the data may end inside the last word
        data = used.view(np.uint8)[:size]
        shard.source.read_into(tensor.data_offset + start, data.data)
        part = Scan(tensor, zero_runs=_zero_runs(used, start, size))
        if scales is None:
            part.all_zero = part.zero_runs == [range(start, start + size)]
        else:
            bits = scales.bits(data, kind, shard.header.byte_order)
            _inspect(part, bits, scales.encoding, start // kind.block_bytes)
        whole.extend(part)
    return whole


def _inspect(part: Scan, bits: NDArray[Any], encoding: FloatFormat, first_block: int) -> None:
    """Two maxima clear a sound chunk: unsigned for its negative numbers, signed for the rest."""
    negative = int(bits.max()) & encoding.magnitude
    positive = int(bits.view(f"i{encoding.width}").max())
    part.all_zero = max(negative, positive) == 0
    if max(negative, positive) < encoding.non_finite:
        return
    magnitudes = bits & bits.dtype.type(encoding.magnitude)
    bad = magnitudes >= bits.dtype.type(encoding.non_finite)
    part.nan = int(np.count_nonzero(magnitudes >= bits.dtype.type(encoding.nan)))
    part.inf = int(np.count_nonzero(bad)) - part.nan
    part.first_bad_block = first_block + int(bad.argmax()) // bits.shape[1]


def _zero_runs(words: NDArray[np.uint64], start: int, size: int) -> list[range]:
    """A run long enough to matter covers one of the words probed, so most chunks stop there."""
    shortest = SHORTEST_ZERO_RUN // WORD
    if words[-1] and words[::shortest].all():
        return []
    edges = np.flatnonzero(np.diff(words == 0, prepend=False, append=False)).reshape(-1, 2)
    first, last = edges.T
    kept = edges[(last - first >= shortest) | (first == 0) | (last == len(words))]
    return [range(start + a * WORD, start + min(b * WORD, size)) for a, b in kept.tolist()]
