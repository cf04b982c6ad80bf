"""The `tensor` report, as a document and as JSON."""

import math
from typing import Any, TypeVar

from ggufscope.analysis.description.roles import describe
from ggufscope.analysis.weights.inspection import Inspection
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
)
from ggufscope.text import byte_size, dims_text, plural, ranges
from ggufscope.values.statistics import Statistics
from ggufscope.views.shared.cells import percent
from ggufscope.views.stats.report import figure, statistics_json

_GAP = "…"
_BAR_WIDTH = 30

Item = TypeVar("Item")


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
    blocks: list[Block] = [Heading(code(result.tensor.name), 1), _facts(result)]
    if result.preview.values.size:
        blocks += [Heading("Values"), _preview(result)]
    blocks += [Heading("Statistics"), _statistics(result.statistics)]
    if result.non_finite.row_count:
        blocks += [Heading("Non-finite values"), *_non_finite(result)]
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
