"""`dump` as a document: for a terminal, as gguf-dump's Markdown, and as a page with a map."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from string import ascii_lowercase

import numpy as np

from ggufscope.describe.dump import Dump, TensorRow, tensor_table
from ggufscope.describe.dump_summary import summary_blocks
from ggufscope.describe.grouping import Fold, Group, fold, is_remainder
from ggufscope.describe.memory.weights import totals, totals_by_type
from ggufscope.describe.model_map import GREY, map_blocks
from ggufscope.describe.summary import Summary
from ggufscope.formats.header import Field, Tensor, value_text
from ggufscope.model.state_dict import ORIGINAL_SHAPE
from ggufscope.model.tokenizer import chat_templates
from ggufscope.render.document import (
    DIMS_NOTE,
    Block,
    Bullets,
    CodeBlock,
    Column,
    Document,
    Facts,
    Heading,
    Page,
    Paragraph,
    Span,
    Table,
    Text,
    bar,
    bits,
    code,
    percent,
    size_text,
)
from ggufscope.render.pictures import Bar, Chart, MapCell, Mark
from ggufscope.text import byte_size, dims_text, plural, ranges, rounded_count, short_count

# GitHub gives these headings anchors of their own.
_TAKEN_ANCHORS = ("summary", "problems")
_LONGEST_VALUE = 120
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


def terminal_report(result: Dump, *, short: bool, tensors: bool, full: bool) -> Document:
    blocks = [Heading(result.model.source.title, level=1), *summary_blocks(result)]
    return blocks if short else [*blocks, *_folded_blocks(result, tensors=tensors, full=full)]


def compact_report(result: Dump, *, tensors: bool, full: bool) -> Document:
    """The terminal's report, under a heading that fits into a model card."""
    blocks = [
        *summary_blocks(result),
        *_folded_blocks(result, tensors=tensors, full=full),
    ]
    lowered = [b._replace(level=b.level + 1) if isinstance(b, Heading) else b for b in blocks]
    return [Heading(code(result.model.source.title)), *lowered]


def _folded_blocks(result: Dump, *, tensors: bool, full: bool) -> list[Block]:
    blocks: list[Block] = [Heading("Metadata"), _metadata(result, full)]
    if tensors and result.groups:
        folds = fold(result.groups)
        blocks += [Heading("Tensor groups"), _groups(folds, result.summary.elements)]
        if full or result.match is not None:
            table = tensor_table(result.rows(by_group=True), "name type dims elements bytes")
            blocks += [Heading("Tensors"), table, Paragraph(Span(DIMS_NOTE, "dim"))]
        else:
            blocks += _type_differences(folds)
    return blocks


def _metadata(result: Dump, full: bool) -> Table:
    """For a model card, values are code, so that Markdown makes no link or mention of one."""

    def value(field: Field) -> Span:
        text = value_text(field, 400) if full else _brief_value(result, field, 60)
        return Span(text, code=result.for_card)

    fields = result.model.header.fields
    folded = [] if full else [field for field in fields if field.key.startswith(ORIGINAL_SHAPE)]
    rows: list[tuple[Text, ...]] = [
        (code(field.key), Span(field.type_text, "dim"), value(result.shown(field)))
        for field in fields
        if not (folded and field.key.startswith(ORIGINAL_SHAPE))
    ]
    if folded:
        count = Span(plural(len(folded), "key"), "dim")
        rows.append((code(f"{ORIGINAL_SHAPE}*"), count, "original shapes; --full lists them"))
    return Table((Column("Key"), Column("Type"), Column("Value", clip=not full)), rows)


def _brief_value(result: Dump, field: Field, longest: int) -> str:
    """A long array of numbers is cut too, unless it has one for each block."""
    text, items = value_text(field, longest), field.items
    blocks = result.summary.hyperparameters.get("block_count")
    if not isinstance(items, np.ndarray) or len(text) <= longest or len(items) == blocks:
        return text
    return f"{text[:longest].rpartition(', ')[0]}, …]"


def _groups(folds: list[Fold], all_elements: int) -> Table:
    rows: list[tuple[Text, ...]] = []
    for alike in folds:
        tensors = alike.tensors
        sums, count = totals(tensors), len(alike.groups)
        each = short_count(sums.elements // count)
        rows.append(
            (
                alike.title,
                f"{count} × {each}" if count > 1 else each,
                (
                    f"{percent(sums.elements, all_elements):>7} ",
                    bar(sums.elements / all_elements if all_elements else 0, width=8),
                ),
                byte_size(sums.bytes),
                " ".join(totals_by_type(tensors)),
            )
        )
    elements, size = Column("Elements", right=True), Column("Size", right=True)
    columns = (Column("Group"), elements, Column("Share of elements"), size, Column("Types"))
    return Table(columns, rows)


def _type_differences(folds: list[Fold]) -> Iterator[Block]:
    for alike in folds:
        if varying := alike.varying_types():
            yield Heading(f"Types that vary in {alike.title}", level=3)
            yield Facts([(part, _layers_by_type(layers)) for part, layers in varying.items()])


def _layers_by_type(layers: dict[str, list[int]]) -> str:
    *rarer, commonest = sorted(layers, key=lambda name: len(layers[name]))
    return "; ".join(
        [*(f"{name} in {ranges(layers[name])}" for name in rarer), f"else {commonest}"]
    )


# All that gguf-dump's Markdown tells


def markdown_report(result: Dump, *, short: bool, tensors: bool, full: bool) -> Document:
    filename = result.model.source.title
    if short:
        return [Heading(code(filename)), *summary_blocks(result, level=3)]
    blocks = [
        Heading(f"{filename} - GGUF Internal File Dump", level=1),
        *summary_blocks(result, titled=True),
        *_metadata_blocks(result, full),
    ]
    if tensors:
        anchors = _anchors(result.groups)
        blocks += [*_overview(result, anchors), *_offsets(result)]
        for name, rows in groupby(result.rows(by_group=True), key=lambda row: row.group.name):
            blocks += _group([*rows], anchors[name], result.summary.elements)
        total = _bits_sentence(result.summary.bits_per_weight)
        blocks.append(Paragraph(f"Total BPW for {filename}: {total}"))
    return blocks


def _metadata_blocks(result: Dump, full: bool = True) -> Iterator[Block]:
    def shown(field: Field) -> str:
        if full:
            return value_text(field, _LONGEST_VALUE)
        return _brief_value(result, field, _LONGEST_VALUE)

    yield Heading("Key Value Metadata Store")
    yield Paragraph(f"There are {len(result.fields)} key-value pairs in this file")
    yield Table(
        (
            Column("POS", right=True),
            Column("TYPE"),
            Column("Count", right=True),
            Column("Key", main=True),
            Column("Value", main=True),
        ),
        [
            _field_row(position, field, shown(field))
            for position, field in enumerate(result.fields, 1)
        ],
    )
    for key, template in chat_templates(result.model).items():
        yield Heading(("Chat template ", code(key)), level=3)
        yield CodeBlock(template, "jinja")


def _field_row(position: int, field: Field, value: str) -> tuple[Text, ...]:
    depth = len(field.types) - 1
    kind = "[" * depth + field.types[-1].name + "]" * depth
    return (
        str(position),
        code(kind) if depth else kind,
        "1" if field.items is None else str(len(field.items)),
        code(field.key),
        code(value),
    )


def _anchors(groups: tuple[Group, ...]) -> dict[str, str]:
    anchors: dict[str, str] = {}
    taken = set(_TAKEN_ANCHORS)
    for position, group in enumerate(groups):
        anchor = re.sub(r"[^a-z0-9]", "_", group.name.lower())
        while anchor in taken:
            anchor += f"_{position}"
        taken.add(anchor)
        anchors[group.name] = anchor
    return anchors


def _overview(result: Dump, anchors: dict[str, str]) -> Iterator[Block]:
    elements = sum(group.elements for group in result.groups)
    which = "all" if result.match is None else "the matching"
    partial = " (partial: shards are missing)" if result.summary.partial else ""
    yield Heading(f"Tensors Overview {rounded_count(elements)} Elements")
    yield Paragraph(f"Total number of elements in {which} tensors: {elements} Elements{partial}")
    links = [
        (
            Span(
                f"{g.title} Tensor Group - {rounded_count(g.elements)} Elements",
                link=anchors[g.name],
            ),
            " (outside blocks)" if is_remainder(g) else "",
        )
        for g in result.groups
    ]
    if links:
        yield Bullets(links)


def _offsets(result: Dump) -> Iterator[Block]:
    if not result.tensors:
        return
    split = result.model.shard_count > 1
    yield Heading("Tensor Data Offset", level=3)
    yield Paragraph(f"Offsets count from the start of the {'shard' if split else 'file'}.")
    names = "position name data_offset bytes" + " shard" * split
    yield tensor_table(result.rows(), names, like_gguf_dump=True)
    yield Paragraph(DIMS_NOTE)


def _group(rows: list[TensorRow], anchor: str, elements: int) -> Iterator[Block]:
    group = rows[0].group
    sums = totals(group.tensors)
    rounded = rounded_count(sums.elements)
    yield Heading(f"{group.title} Tensor Group : {rounded} Elements", level=3, anchor=anchor)
    if is_remainder(group):
        yield Paragraph("Only the tensors outside its blocks. The summary has the whole stack.")
    names = "position name role elements dims type bits_per_weight"
    yield tensor_table(rows, names, like_gguf_dump=True)
    yield Bullets(
        (
            f"Total elements in {group.name}: ({rounded}) {sums.elements}",
            f"Percentage of total elements: {percent(sums.elements, elements)}",
            f"Bits per Weight (BPW) for {group.name}: {_bits_sentence(sums.bits_per_weight)}",
        )
    )


def _bits_sentence(bits_per_weight: float | None) -> str:
    if bits_per_weight is None:
        return "undefined (no elements)"
    return f"{bits(bits_per_weight, 4)} bits"


# The page


def html_report(result: Dump, *, short: bool, tensors: bool) -> Page:
    page: list[Block | Chart] = [Heading(result.model.source.title, level=1)]
    page += summary_blocks(result)
    if short:
        return page
    listed = tensors and result.tensors
    if listed:
        page += [*type_map(result), Heading("Where the bytes go"), *_charts(result)]
    page += _metadata_blocks(result)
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
    return map_blocks("storage types", cells, legend, result.model)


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

    def one_bar(label: str, tensors: Sequence[Tensor]) -> Bar:
        by_type = totals_by_type(tensors)
        size = sum(same.bytes for same in by_type.values())
        parts = [(marks[name], by_type[name].bytes) for name in sorted(by_type)]
        return Bar(label, f"{byte_size(size)} · {percent(size, whole)}", parts)

    groups = result.groups
    folds = fold(groups) if len(groups) > _MOST_BARS else [Fold((group,)) for group in groups]
    yield Chart("By group", [one_bar(alike.title, alike.tensors) for alike in folds])
    by_type: dict[str, list[Tensor]] = {name: [] for name in marks}
    for tensor in shown:
        by_type[tensor.type].append(tensor)
    yield Chart("By type", [one_bar(name, same) for name, same in by_type.items() if same])
