"""`diff` as a page, with the map of errors."""

from pathlib import PurePath

from ggufscope.compare.diff import Diff
from ggufscope.compare.tensors.comparison import TensorDiff
from ggufscope.compare.tensors.sides import TensorRef
from ggufscope.render.document import (
    Block,
    Column,
    Heading,
    LazyRows,
    Page,
    Paragraph,
    Span,
    Table,
    Text,
    code,
)
from ggufscope.render.pictures import MapCell, Mark
from ggufscope.views.diff import report as parts
from ggufscope.views.shared.model_map import GREY, RED, VIOLET, YELLOW, Scale, map_blocks

# With many more rows and cells than this, a browser takes too long to open the page.
MOST_TENSORS = 10_000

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


def diff_page(result: Diff, full: bool = False) -> Page:
    listed = list(result.tensors.values())[: None if full else MOST_TENSORS]
    cut = (
        f"Only the worst {len(listed):,} of {len(result.tensors):,} tensors are listed, and the "
        "map is left out. --full gives both, in a page that is slow to open; --match picks tensors."
    )
    whole = len(listed) == len(result.tensors)
    _, *names = parts.opening(result)
    other = PurePath(result.b_name).name or result.b_name
    return [
        Heading(f"Diff of {result.a.source.title} and {other}", level=1),
        *names,
        *parts.verdict(result),
        *parts.remarks(result),
        *(error_map(result) if whole else ()),
        *parts.metadata(result, full=True),
        *parts.error_summaries(result),
        Heading("Tensors"),
        *(() if whole else [Paragraph(Span(cut, "warn"))]),
        _tensors(result, listed),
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


def _tensors(result: Diff, listed: list[TensorDiff]) -> Table:
    words, (a, b) = parts.status_words(result), parts.side_labels(result)
    layouts: dict[tuple[str, tuple[int, ...]] | None, Text] = {}

    def layout(side: TensorRef | None) -> Text:
        key = (side.type, side.shape) if side else None
        return layouts.get(key) or layouts.setdefault(key, parts.layout_text(side))

    def row(found: TensorDiff) -> list[Text]:
        status = Span(words[found.status], None if found.ok or found.status == "retyped" else "bad")
        return [
            code(found.name),
            status,
            layout(found.a),
            layout(found.b),
            *parts.error_cells(found),
        ]

    measured = result.values_compared
    columns = [Column("Tensor"), Column("Result", main=not measured), Column(a), Column(b)]
    columns += [column._replace(main=column.main and measured) for column in parts.ERROR_COLUMNS]
    names = [found.name for found in listed]
    return Table(columns, LazyRows(listed, row), names, order="worst first")
