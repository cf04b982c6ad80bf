"""Samples a remote model's data in a few small reads, to find damage to large parts of it."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import NamedTuple

from ggufscope.checks.damage.zeros import indexed_by_token, needs_values, row_bytes
from ggufscope.formats.ggml_types import tensor_type
from ggufscope.formats.header import Tensor, row_length
from ggufscope.model.model import Model
from ggufscope.progress import no_progress
from ggufscope.values.scan import ModelScan, Scan, scan_tensors, scannable

# At most 48 + 6 + 2 * 4 = 62 reads.
_WINDOWS = 48
VECTORS = 6
"""The norms and biases to read whole, from the file's end, which show shifted data."""
_SUSPECTS = 4
_WINDOW_BYTES = 2**15


class Window(NamedTuple):
    """Consecutive blocks of a tensor: whole rows, unless one row is larger than a window."""

    tensor: Tensor
    start: int
    """In bytes, from the tensor's start."""
    size: int

    @property
    def as_tensor(self) -> Tensor:
        kind = tensor_type(self.tensor.type_id)
        elements = self.size // kind.block_bytes * kind.block_size
        length = row_length(self.tensor)
        dims = (length, elements // length) if self.whole_rows else (elements,)
        offset = self.tensor.data_offset + self.start
        return replace(self.tensor, dims=dims, nbytes=self.size, data_offset=offset)

    @property
    def whole_rows(self) -> bool:
        return row_bytes(self.tensor) <= _WINDOW_BYTES


@dataclass(frozen=True, slots=True)
class Sample:
    windows: list[tuple[Window, Scan]]
    """In file order."""
    scan: ModelScan
    """With a Scan only for each tensor in which NaN or infinity was seen."""
    zero_ranges: list[list[Window]]
    """Consecutive windows of zeros that run through several tensors."""
    zero_tensors: list[Tensor]
    """Those that are zero at both ends and in every window between, outside such a range."""
    failure: str = ""
    """Why nothing could be read, as from a server that ignores ranges."""


def sample_model(model: Model, vectors: Collection[str], by_row: Collection[str]) -> Sample:
    """Read evenly spaced windows of the weights, and the named vectors whole."""
    tensors, left_out = scannable(model)
    windows = _read(model, _spread([t for t in tensors if needs_values(t)] or tensors), by_row)
    ranges: list[list[Window]] = []
    suspects: list[Tensor] = []
    for zero, group in groupby(windows, lambda pair: pair[1].all_zero):
        run = [window for window, _ in group if needs_values(window.tensor)] if zero else []
        weights = dict.fromkeys(w.tensor for w in run if not indexed_by_token(w.tensor))
        if len(weights) > 1:
            ranges.append(run)
        else:
            suspects += dict.fromkeys(window.tensor for window in run)
    # Padding and pruning leave zero rows too, so one tensor's zeros count only if they fill it.
    filled = {window.tensor for window, scan in windows if not scan.all_zero}
    zero_tensors = [
        tensor
        for tensor in [t for t in suspects if t not in filled][:_SUSPECTS]
        if all(scan.all_zero for _, scan in _read(model, _ends(tensor)))
    ]
    kept = scan_tensors(model, [t for t in tensors if t.name in vectors], no_progress, vectors).kept
    return Sample(windows, ModelScan(_non_finite(windows), left_out, kept), ranges, zero_tensors)


def _window(tensor: Tensor, byte: int) -> Window:
    """The window that has this byte, on a grid so that two windows never overlap."""
    unit = row_bytes(tensor)
    unit = unit if unit <= _WINDOW_BYTES else tensor_type(tensor.type_id).block_bytes
    size = _WINDOW_BYTES // unit * unit
    start = byte // size * size
    return Window(tensor, start, min(size, tensor.nbytes - start))


def _ends(tensor: Tensor) -> Collection[Window]:
    return dict.fromkeys([_window(tensor, 0), _window(tensor, tensor.nbytes - 1)])


def _spread(tensors: Sequence[Tensor]) -> Collection[Window]:
    """Windows at equal steps through the tensors' bytes, from the first byte to the last."""
    starts = [0, *accumulate(tensor.nbytes for tensor in tensors)]
    places = [n * (starts[-1] - 1) // (_WINDOWS - 1) for n in range(_WINDOWS if tensors else 0)]
    numbers = (bisect_right(starts, place) - 1 for place in places)
    return dict.fromkeys(
        _window(tensors[n], place - starts[n]) for n, place in zip(numbers, places, strict=True)
    )


def _read(
    model: Model, windows: Collection[Window], by_row: Collection[str] = ()
) -> list[tuple[Window, Scan]]:
    slices = [window.as_tensor for window in windows]
    scans = scan_tensors(model, slices, no_progress, by_row=by_row).scans
    return list(zip(windows, scans, strict=True))


def _non_finite(windows: list[tuple[Window, Scan]]) -> list[Scan]:
    found: dict[str, Scan] = {}
    for (tensor, start, _), scan in windows:
        if scan.first_bad_block is not None:
            block = start // tensor_type(tensor.type_id).block_bytes + scan.first_bad_block
            total = found.setdefault(tensor.name, Scan(tensor, 0, 0, block, all_zero=False))
            total.nan, total.inf = total.nan + scan.nan, total.inf + scan.inf
    return list(found.values())
