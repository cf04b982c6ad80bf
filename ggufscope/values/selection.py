"""Whole tensors, one expert or chosen rows, as numpy arrays."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ggufscope.errors import UsageError
from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model
from ggufscope.values.data import Stored, stored
from ggufscope.values.decode import Numbers, decoded_dtype
from ggufscope.values.workers import ordered_map


def read_values(
    model: Model, tensor: Tensor, rows: Sequence[int] | None = None, expert: int | None = None
) -> Numbers:
    """Decoded values in numpy order; with `rows`, one row for each id, in the order given."""
    data = select(model, tensor, expert)
    if rows is not None:
        return read_rows(data, rows)
    return np.require(data.read(0, data.size), requirements="W").reshape(data.shape)


def select(model: Model, tensor: Tensor, expert: int | None = None) -> Stored:
    data = stored(model, tensor)
    if expert is None:
        return data
    if len(data.shape) < 3:
        raise UsageError(
            f"{tensor.name} has no experts",
            remedy="Experts are the slowest axis of a tensor with three dimensions.",
        )
    _require_index("expert", expert, data.shape[0])
    return data.part(expert)


def row_layout(shape: tuple[int, ...]) -> tuple[int, int]:
    """How many rows, counted through all the slower axes, and how long each is."""
    return math.prod(shape[:-1]), math.prod(shape[-1:])


def read_rows(data: Stored, rows: Sequence[int]) -> Numbers:
    """Reads no other row, reads neighbours together, and only goes forwards."""
    count, length = row_layout(data.shape)
    for row in rows:
        _require_index("row", row, count)
    distinct = sorted(set(map(int, rows)))
    runs = _runs(distinct, max(1, data.span // max(1, length)))
    parts = list(
        ordered_map(
            lambda run: data.read(run.start * length, run.stop * length),
            runs,
            threads=None if data.source.remote else 1,
        )
    )
    found = np.concatenate(parts or [np.empty(0, decoded_dtype(data.kind))])
    place = {row: index for index, row in enumerate(distinct)}
    return found.reshape(len(distinct), length)[[place[row] for row in rows]]


def _runs(rows: list[int], longest: int) -> Iterator[range]:
    first = 0
    for index, row in enumerate(rows, 1):
        if index == len(rows) or rows[index] != row + 1 or index - first == longest:
            yield range(rows[first], row + 1)
            first = index


def _require_index(what: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        remedy = f"Choose from 0 to {count - 1}." if count else "There is nothing to choose."
        raise UsageError(f"{what} {index} is out of range", remedy=remedy)
