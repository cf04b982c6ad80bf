"""The report of `diff` as a page, and the map of errors."""

from pathlib import PurePath

from ggufscope.compare.release import DiffResults
from ggufscope.compare.report import (
    compared_facts,
    findings,
    match_blocks,
    note_blocks,
    release_blocks,
    remedy,
    verdict_line,
)
from ggufscope.compare.results import DiffResult
from ggufscope.compare.run.report import run_page
from ggufscope.compare.tables import (
    error_summaries,
    error_text,
    failed_test,
    order_test,
    status_words,
    tensor_table,
)
from ggufscope.compare.tensors.pairs import TensorDiff
from ggufscope.describe.model_map import GREY, RED, VIOLET, YELLOW, Scale, map_blocks
from ggufscope.render.document import Block, Heading, Page, Paragraph, Span, code
from ggufscope.render.pictures import Chart, MapCell, Mark

# With many more rows and cells than this, a browser takes too long to open the page.
MOST_TENSORS = 10_000

_ERROR = Scale("error", (0.001, 0.01, 0.025, 0.05, 0.1, 0.25), lambda share: f"{100 * share:g}%")
_WRONG = Mark("X", "wrong values", RED)
_BY_STATUS = {
    "equal": ("=", GREY),
    "unread": ("·", GREY),
    "retyped": ("T", YELLOW),
    "reshaped": ("D", RED),
    "only-a": ("A", VIOLET),
    "only-b": ("B", VIOLET),
    "unverified": ("?", YELLOW),
}


def diff_page(result: DiffResult, full: bool = False) -> Page:
    """What the terminal shows with `--full`, in the same order, with the map."""
    title = Heading(f"Diff of {result.title} and {PurePath(result.b).name or result.b}", level=1)
    if not isinstance(result, DiffResults):
        answer = [verdict_line(result), *findings(result, full=True), *remedy(result)]
        return [title, *answer, *_details(result, full)]
    page: list[Block | Chart] = [title, *release_blocks(result, full=True, linked=True)]
    for number, one in enumerate(result.models):
        page.append(Heading(code(result.short_name(one.a)), anchor=f"model_{number}"))
        for block in (verdict_line(one), *_details(one, full)):
            page.append(block._replace(level=3) if isinstance(block, Heading) else block)
    return page


def _details(result: DiffResult, full: bool) -> Page:
    page = [*(run_page(result.run) if result.run else ())]
    page += [Heading("Compared"), compared_facts(result), *note_blocks(result)]
    if result.against == "recording":
        return page
    listed = list(result.tensors.values())[: None if full else MOST_TENSORS]
    cut = (
        f"Only the worst {len(listed):,} of {len(result.tensors):,} tensors are listed, and the "
        "map is left out. --full gives both, in a page that is slow to open; --match picks tensors."
    )
    whole = len(listed) == len(result.tensors)
    return [
        *page,
        *(error_map(result) if whole else ()),
        *order_test(
            found for found in listed if full or not (found.ok or found.status == "retyped")
        ),
        *error_summaries(result),
        Heading("Tensors"),
        *(() if whole else [Paragraph(Span(cut, "warn"))]),
        tensor_table(result, listed, layouts=True),
        *match_blocks(result),
    ]


def error_map(result: DiffResult) -> list[Block]:
    words = status_words(result)
    marks = {name: Mark(symbol, words[name], hue) for name, (symbol, hue) in _BY_STATUS.items()}
    cells = []
    for name, found in result.tensors.items():
        details = [
            f"fails {test}" if (test := failed_test(found)) else words[found.status],
            found.reason,
            found.diagnosis.text if found.diagnosis else "",
        ]
        if found.difference:
            details.append(f"error {error_text(found.difference.relative_error)}")
        cells.append(MapCell(name, _mark(found, marks), "; ".join(filter(None, details))))
    return map_blocks("differences", cells, [*_ERROR.marks, _WRONG, *marks.values()])


def _mark(found: TensorDiff, by_status: dict[str, Mark]) -> Mark:
    # Two GGUFs of one type are allowed no error, and how far they have moved says more than X.
    if found.status == "different" and (found.tolerance or not found.difference):
        return _WRONG
    if found.difference and found.status not in ("equal", "unverified"):
        return _ERROR.mark(found.difference.relative_error)
    return by_status[found.status]
