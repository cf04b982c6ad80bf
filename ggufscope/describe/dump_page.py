"""`dump` as a page, with the map of storage types and charts of where the bytes go."""

import re
from collections.abc import Iterable, Sequence
from string import ascii_lowercase

from ggufscope.describe.dump import Dump, tensor_table
from ggufscope.describe.dump_report import metadata_blocks
from ggufscope.describe.dump_summary import summary_blocks
from ggufscope.describe.grouping import Fold, fold
from ggufscope.describe.model_map import GREY, map_blocks
from ggufscope.describe.summary import Summary, totals, totals_by_type
from ggufscope.formats.header import Tensor
from ggufscope.render.cells import DIMS_NOTE, percent, size_text
from ggufscope.render.document import (
    Block,
    Heading,
    Page,
    Paragraph,
    Span,
)
from ggufscope.render.pictures import Bar, Chart, MapCell, Mark
from ggufscope.text import byte_size, dims_text

# A type keeps its colour from report to report: warm for few bits, cool for many. Where a model
# has two types of one width, the second takes a spare colour.
_FLOATS = {"F32": ("F", GREY), "F16": ("H", "#9fb8f5"), "BF16": ("B", "#c3a8f0")}
_BY_BITS = {
    "1": "#f590c0",
    "2": "#ff8a80",
    "3": "#ffab66",
    "4": "#ffd95e",
    "5": "#b9e07a",
    "6": "#5fcfb0",
    "8": "#6fbef2",
}
_SPARE = ("#e6b8a2", "#d8a7e8", "#c9c98a", "#a5e3e8", "#f7c6d9", "#a9b4bf")
# With more groups than this, the chart folds alike blocks.
_MOST_BARS = 20


def html_report(result: Dump, *, short: bool, tensors: bool) -> Page:
    page: list[Block | Chart] = [Heading(result.model.source.title, level=1)]
    page += summary_blocks(result)
    if short:
        return page
    listed = tensors and result.tensors
    if listed:
        page += [*type_map(result), Heading("Where the bytes go"), *_charts(result)]
    page += metadata_blocks(result)
    if listed:
        names = "name group role type dims elements bytes bits_per_weight"
        table = tensor_table(result.rows(by_group=True), names)
        page += [Heading("Tensors"), Paragraph(Span(DIMS_NOTE, "dim")), table]
    return page


def type_map(result: Dump) -> list[Block]:
    marks = _type_marks(result.summary)
    cells = (
        MapCell(t.name, marks[t.type], f"{t.type}, {dims_text(t.dims)}, {size_text(t)}")
        for t in result.tensors.values()
    )
    legend = sorted(
        marks.values(), key=lambda m: result.summary.types[m.label].bits_per_weight or 0
    )
    return map_blocks("storage types", cells, legend)


def _type_marks(summary: Summary) -> dict[str, Mark]:
    marks: dict[str, Mark] = {}
    spare = 0
    for name in summary.types:
        width = re.search(r"(?:Q|FP)(\d)", name)
        digit = width[1] if width else ""
        symbol, colour = _FLOATS.get(name) or (digit, _BY_BITS.get(digit, ""))
        if not colour or any(mark.symbol == symbol for mark in marks.values()):
            symbol = ascii_lowercase[spare % len(ascii_lowercase)]
            colour, spare = _SPARE[spare % len(_SPARE)], spare + 1
        marks[name] = Mark(symbol, name, colour)
    return marks


def _charts(result: Dump) -> Iterable[Chart]:
    marks = _type_marks(result.summary)
    shown = list(result.tensors.values())
    whole = totals(shown).bytes

    def bar(label: str, tensors: Sequence[Tensor]) -> Bar:
        by_type = totals_by_type(tensors)
        size = sum(same.bytes for same in by_type.values())
        parts = [(marks[name], by_type[name].bytes) for name in sorted(by_type)]
        return Bar(label, f"{byte_size(size)} · {percent(size, whole)}", parts)

    groups = result.groups
    folds = fold(groups) if len(groups) > _MOST_BARS else [Fold((group,)) for group in groups]
    yield Chart("By group", [bar(alike.title, alike.tensors) for alike in folds])
    by_type: dict[str, list[Tensor]] = {name: [] for name in marks}
    for tensor in shown:
        by_type[tensor.type].append(tensor)
    yield Chart("By type", [bar(name, same) for name, same in by_type.items() if same])
