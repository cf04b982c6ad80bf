"""`tensor`: one tensor, looked at closely in a single pass over its data."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

import numpy as np
from gguf import Keys

from ggufscope.describe.grouping import describe
from ggufscope.describe.stats import figure, statistics_json
from ggufscope.errors import UsageError
from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.model.tokenizer import token_text
from ggufscope.progress import Progress, no_progress
from ggufscope.render.document import (
    Block,
    Column,
    Document,
    Facts,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    bar,
    code,
    percent,
)
from ggufscope.text import byte_size, dims_text, plural, ranges
from ggufscope.values import fast
from ggufscope.values.data import (
    InMemory,
    Values,
    read_rows,
    row_layout,
    select,
    spans,
    threads_for,
)
from ggufscope.values.decode import Numbers, decoded_dtype
from ggufscope.values.statistics import Histogram, Statistics, histogram, measure, merge
from ggufscope.values.workers import ordered_map

# Chosen rows are held in memory, and in JSON each value costs about 100 bytes on its way out.
MAX_CHOSEN_VALUES = 2**24
MOST_PLACES = 10
MOST_ROWS = 100
_BY_TOKEN = ("token_embd.weight", "output.weight", "per_layer_token_embd.weight")
_GAP = "…"
_BAR_WIDTH = 30

Item = TypeVar("Item")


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
    seen = _Accumulator(
        length, [row * length + column for row in shown for column in columns], rows
    )
    fast.expect(data.size)
    for piece, found, counted in _measured(data, threads_for(model)):
        seen.add(piece, found, counted)
        if npy:
            npy.write(piece.tobytes())
        progress(seen.statistics.count, data.size)

    corners = np.array(seen.picked, dtype).reshape(len(shown), len(columns))
    preview = Preview(shown if rows is None else list(rows), columns, corners)
    results = (seen.statistics, seen.non_finite, seen.histogram)
    return Inspection(model, tensor, expert, rows, chosen, preview, *results)


def _edges(count: int, edge: int) -> list[int]:
    return [*range(min(edge, count)), *range(max(edge, count - edge), count)]


def _measured(data: Values, threads: int | None) -> Iterator[tuple[Numbers, Statistics, Histogram]]:
    def work(span: tuple[int, int]) -> list[tuple[Numbers, Statistics, Histogram]]:
        return [(piece, measure(piece), histogram(piece)) for piece in data.pieces(*span)]

    for pieces in ordered_map(work, spans(data.size, data.span), threads):
        yield from pieces


class _Accumulator:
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


def tensor_json(result: Inspection) -> dict[str, Any]:
    tensor, rows = result.tensor, result.rows
    return {
        "source": result.model.source.name,
        "name": tensor.name,
        "type": tensor.type,
        "dims": tensor.dims,
        "shape": tensor.shape,
        "expert": result.expert,
        "rows": rows,
        "tokens": [result.token(row) for row in rows] if rows and result.by_token else None,
        "values": result.values,
        "preview": result.preview,
        "statistics": statistics_json(result.statistics),
        "non_finite": result.non_finite,
        "histogram": result.histogram.bins(),
    }


def tensor_report(result: Inspection) -> Document:
    blocks: list[Block] = [Heading(code(result.tensor.name), 1)]
    if result.non_finite.row_count:
        blocks += [Heading("Non-finite values"), *_non_finite(result), Heading("Tensor")]
    blocks.append(_facts(result))
    if result.preview.values.size:
        blocks += [Heading("Values"), _preview(result)]
    blocks += [Heading("Statistics"), _statistics(result.statistics)]
    if result.statistics.min != result.statistics.max:
        blocks += [Heading("Histogram"), _histogram(result)]
    return blocks


def _facts(result: Inspection) -> Facts:
    tensor = result.tensor
    rows = [
        ("Role", describe(tensor.name)),
        ("Type", f"{tensor.type}, {byte_size(tensor.nbytes)}"),
        ("Dims", f"{dims_text(tensor.dims)} in GGUF order, row length first"),
        ("Shape", f"{tensor.shape} in numpy and PyTorch"),
    ]
    chosen = [] if result.expert is None else [f"expert {result.expert}"]
    if result.rows is not None:
        chosen.append(plural(len(result.rows), "row"))
    if chosen:
        rows.append(("Chosen", f"{', '.join(chosen)}; nothing else is counted below"))
    return Facts(rows)


def _preview(result: Inspection) -> Table:
    preview = result.preview
    titles = _with_gap([str(column) for column in preview.columns], preview.columns, _GAP)
    columns = [*_row_columns(result), *(Column(title, right=True) for title in titles)]
    rows: list[list[Text]] = [
        [*_row_cells(result, row), *_with_gap([*map(_value, values)], preview.columns, _GAP)]
        for row, values in zip(preview.rows, preview.values.tolist(), strict=True)
    ]
    if result.rows is None:
        gap: list[Text] = [_GAP] * len(columns)
        rows = _with_gap(rows, preview.rows, gap)
    return Table(columns, rows)


def _with_gap(items: list[Item], indexes: list[int], gap: Item) -> list[Item]:
    """The two edges, with a mark between them if they do not meet."""
    half = len(items) // 2
    return items if indexes[-1] < len(indexes) else [*items[:half], gap, *items[half:]]


def _value(value: float) -> Text:
    text = figure(value, 5)
    return text if math.isfinite(value) else Span(text, "bad")


def _row_columns(result: Inspection) -> list[Column]:
    columns = [Column("Row", right=True)]
    if _nested(result):
        columns.append(Column("Index"))
    return [*columns, Column("Token")] if result.by_token else columns


def _row_cells(result: Inspection, row: int) -> list[Text]:
    cells: list[Text] = [str(row)]
    if axes := _nested(result):
        index, rest = [], row
        for size in reversed(axes):
            rest, place = divmod(rest, size)
            index.append(place)
        cells.append(str(index[::-1]))
    if result.by_token:
        token = result.token(row)
        cells.append(Span("no token", "dim") if token is None else code(f'"{token}"'))
    return cells


def _nested(result: Inspection) -> tuple[int, ...]:
    """The axes that rows are counted through, if there are several."""
    axes = result.tensor.shape[result.expert is not None : -1]
    return axes if len(axes) > 1 else ()


def _statistics(found: Statistics) -> Facts:
    over = "" if found.finite == found.count else " of the finite values"
    return Facts(
        [
            ("Values", f"{found.count:,}"),
            (f"Sum{over}", figure(found.sum, 9)),
            ("Min", figure(found.min, 6)),
            ("Max", figure(found.max, 6)),
            ("Mean", figure(found.mean, 6)),
            ("Std", figure(found.std, 6)),
            ("RMS", figure(found.rms, 6)),
            ("Zeros", f"{found.zeros:,} ({percent(found.zeros, found.count)})"),
            ("NaN", Span(f"{found.nan:,}", "bad" if found.nan else None)),
            ("Inf", Span(f"{found.inf:,}", "bad" if found.inf else None)),
        ]
    )


def _non_finite(result: Inspection) -> list[Block]:
    found, count = result.non_finite, result.statistics.nan + result.statistics.inf
    more = " and more" if found.row_count > len(found.rows) else ""
    first = f" The first {len(found.first)}:" if count > len(found.first) else ""
    columns = [*_row_columns(result), Column("Column", right=True), Column("Value", right=True)]
    rows = [[*_row_cells(result, p.row), str(p.column), _value(p.value)] for p in found.first]
    where = f"{count:,} in {plural(found.row_count, 'row')}: {ranges(found.rows)}{more}.{first}"
    return [Paragraph(where), Table(columns, rows)]


def _histogram(result: Inspection) -> Table:
    bins = result.histogram.bins()
    tallest = max(item.count for item in bins)
    digits = next(
        (n for n in range(5, 17) if all(figure(b.low, n) != figure(b.high, n) for b in bins)), 17
    )
    rows: list[list[Text]] = [
        [
            figure(item.low, digits),
            figure(item.high, digits),
            f"{item.count:,}",
            bar(item.count / tallest, _BAR_WIDTH),
        ]
        for item in bins
    ]
    numbers = (Column(title, right=True) for title in ("From", "Below", "Count"))
    return Table([*numbers, Column("", clip=True)], rows)
