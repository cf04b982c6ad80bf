"""`diff` as a page, with the map of errors."""

from ggufscope.compare.diff import Diff
from ggufscope.compare.tensors.comparison import TensorDiff
from ggufscope.render.document import Block, Column, Heading, Page, Span, Table, code
from ggufscope.render.pictures import MapCell, Mark
from ggufscope.views.diff import report as parts
from ggufscope.views.shared.model_map import GREY, RED, VIOLET, YELLOW, Scale, map_blocks

_ERROR = Scale("error", (0.001, 0.01, 0.025, 0.05, 0.1, 0.25), lambda share: f"{100 * share:g}%")
_WRONG = Mark("X", "more error than is allowed", RED)
_BY_STATUS = {
    "equal": ("=", GREY),
    "unread": ("·", GREY),
    "retyped": ("T", YELLOW),
    "reshaped": ("D", RED),
    "only-a": ("A", VIOLET),
    "only-b": ("B", VIOLET),
    "unverified": ("?", YELLOW),
}


def diff_page(result: Diff) -> Page:
    return [
        *parts.opening(result),
        *parts.verdict(result),
        *parts.remarks(result),
        *error_map(result),
        *parts.metadata(result, full=True),
        *parts.error_summaries(result),
        *_tensors(result),
        *parts.dropped(result, full=True),
    ]


def error_map(result: Diff) -> list[Block]:
    words = parts.status_words(result)
    marks = {name: Mark(symbol, words[name], hue) for name, (symbol, hue) in _BY_STATUS.items()}
    cells = []
    for name, found in result.tensors.items():
        details = [
            words[found.status],
            found.reason,
            found.diagnosis.text if found.diagnosis else "",
        ]
        if found.difference:
            details.append(f"error {parts.error_text(found.difference.relative_error)}")
        cells.append(MapCell(name, _mark(found, marks), "; ".join(filter(None, details))))
    return map_blocks("differences", cells, [*_ERROR.marks, _WRONG, *marks.values()])


def _mark(found: TensorDiff, by_status: dict[str, Mark]) -> Mark:
    # Two GGUFs of one type are allowed no error, and how far they have moved says more than X.
    if found.status == "different" and (found.tolerance or not found.difference):
        return _WRONG
    if found.difference and found.status not in ("equal", "unverified"):
        return _ERROR.mark(found.difference.relative_error)
    return by_status[found.status]


def _tensors(result: Diff) -> list[Block]:
    words, (a, b) = parts.status_words(result), parts.side_labels(result)
    rows = [
        [
            code(name),
            Span(words[found.status], None if found.ok or found.status == "retyped" else "bad"),
            parts.layout_text(found.a),
            parts.layout_text(found.b),
            *parts.error_cells(found),
        ]
        for name, found in result.tensors.items()
    ]
    columns = [*map(Column, ("Tensor", "Result", a, b)), *parts.ERROR_COLUMNS]
    return [Heading("Tensors, worst first"), Table(columns, rows, list(result.tensors))]
