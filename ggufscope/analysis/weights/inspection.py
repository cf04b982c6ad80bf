"""One tensor, looked at closely, in a single pass over its data."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
from gguf import Keys

from ggufscope.errors import UsageError
from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.model.tokenizer import token_text
from ggufscope.progress import Progress, no_progress
from ggufscope.values import fast
from ggufscope.values.data import InMemory, Values, spans, threads_for
from ggufscope.values.decode import Numbers, decoded_dtype
from ggufscope.values.histogram import Histogram, histogram
from ggufscope.values.selection import read_rows, row_layout, select
from ggufscope.values.statistics import Statistics, measure, merge
from ggufscope.values.workers import ordered_map

# Chosen rows are held in memory, and in JSON each value costs about 100 bytes on its way out.
MAX_CHOSEN_VALUES = 2**24
MOST_PLACES = 10
MOST_ROWS = 100
_BY_TOKEN = ("token_embd.weight", "output.weight", "per_layer_token_embd.weight")


@dataclass(frozen=True, slots=True)
class Place:
    row: int
    column: int
    value: float


@dataclass(slots=True)
class NonFinite:
    """Where the NaN and infinite values are."""

    row_count: int = 0
    rows: list[int] = field(default_factory=list)
    """The first MOST_ROWS rows that hold any."""
    first: list[Place] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Preview:
    rows: list[int]
    columns: list[int]
    values: Numbers


@dataclass(frozen=True, slots=True)
class Inspection:
    """All but `tensor` is about the chosen expert or rows alone."""

    model: Model
    tensor: Tensor
    expert: int | None
    rows: Sequence[int] | None
    values: Numbers | None
    """The chosen rows, whole."""
    preview: Preview
    statistics: Statistics
    non_finite: NonFinite
    histogram: Histogram

    @property
    def by_token(self) -> bool:
        """Whether a row's number is a token's id."""
        named = parse_name(self.tensor.name).part in _BY_TOKEN and len(self.tensor.dims) == 2
        return named and bool(self.model.strings(Keys.Tokenizer.LIST))

    def token(self, row: int) -> str | None:
        return token_text(self.model, row) if self.by_token else None


def inspect_tensor(
    model: Model,
    tensor: Tensor,
    *,
    rows: Sequence[int] | None = None,
    expert: int | None = None,
    edge: int = 3,
    npy: BinaryIO | None = None,
    progress: Progress = no_progress,
) -> Inspection:
    """The decoded values are also written to `npy`, if it is given."""
    whole = select(model, tensor, expert)
    count, length = row_layout(whole.shape)
    if rows is not None and max(len(rows), 1) * length > MAX_CHOSEN_VALUES:
        raise UsageError(
            f"those rows hold more than {MAX_CHOSEN_VALUES:,} values",
            remedy="Choose fewer, or save the whole tensor with --npy.",
        )
    chosen = None if rows is None else read_rows(whole, rows)
    data: Values = whole if chosen is None else InMemory(chosen, chosen.shape)
    dtype = decoded_dtype(whole.kind)
    if npy:
        header = {"descr": dtype.str, "fortran_order": False, "shape": data.shape}
        np.lib.format.write_array_header_1_0(npy, header)

    shown = _edges(count, edge) if rows is None else list(range(len(rows)))
    columns = _edges(length, edge)
    survey = _Survey(length, [row * length + column for row in shown for column in columns], rows)
    fast.expect(data.size)
    for piece, found, counted in _measured(data, threads_for(model)):
        survey.add(piece, found, counted)
        if npy:
            npy.write(piece.tobytes())
        progress(survey.statistics.count, data.size)

    corners = np.array(survey.picked, dtype).reshape(len(shown), len(columns))
    preview = Preview(shown if rows is None else list(rows), columns, corners)
    results = (survey.statistics, survey.non_finite, survey.histogram)
    return Inspection(model, tensor, expert, rows, chosen, preview, *results)


def _edges(count: int, edge: int) -> list[int]:
    return [*range(min(edge, count)), *range(max(edge, count - edge), count)]


def _measured(data: Values, threads: int | None) -> Iterator[tuple[Numbers, Statistics, Histogram]]:
    def work(span: tuple[int, int]) -> list[tuple[Numbers, Statistics, Histogram]]:
        return [(piece, measure(piece), histogram(piece)) for piece in data.pieces(*span)]

    for pieces in ordered_map(work, spans(data.size, data.span), threads):
        yield from pieces


class _Survey:
    """Gathers what is known of a tensor as its pieces pass, in order."""

    def __init__(self, length: int, wanted: list[int], row_ids: Sequence[int] | None) -> None:
        self.statistics = Statistics()
        self.histogram = Histogram()
        self.non_finite = NonFinite()
        self.picked: list[float] = []
        self._length = length
        self._wanted = wanted
        self._row_ids = row_ids
        self._last_bad_row = -1

    def add(self, piece: Numbers, found: Statistics, counted: Histogram) -> None:
        start = self.statistics.count
        done = len(self.picked)
        wanted = self._wanted[done : bisect_left(self._wanted, start + piece.size, done)]
        self.picked += piece[[index - start for index in wanted]].tolist()
        if found.finite < found.count:
            self._locate(piece, start)
        self.statistics = merge((self.statistics, found))
        self.histogram += counted

    def _locate(self, piece: Numbers, start: int) -> None:
        found, bad = self.non_finite, np.flatnonzero(~np.isfinite(piece))
        for index in bad[: MOST_PLACES - len(found.first)].tolist():
            row, column = divmod(start + index, self._length)
            found.first.append(Place(self._row_id(row), column, float(piece[index])))
        rows = np.unique((start + bad) // min(self._length, start + piece.size))
        rows = rows[rows > self._last_bad_row]
        self._last_bad_row = int(rows.max(initial=self._last_bad_row))
        found.row_count += len(rows)
        found.rows += map(self._row_id, rows[: MOST_ROWS - len(found.rows)].tolist())

    def _row_id(self, row: int) -> int:
        return row if self._row_ids is None else self._row_ids[row]
