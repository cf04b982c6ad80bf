"""`dump` as a long document: everything that gguf-dump's Markdown tells, under its headings."""

import re
from collections.abc import Iterator

from ggufscope.analysis.description.dump import Dump
from ggufscope.analysis.description.grouping import Group, is_remainder
from ggufscope.analysis.description.roles import describe
from ggufscope.analysis.description.summary import totals
from ggufscope.formats.header import Field, Tensor
from ggufscope.formats.preview import value_text
from ggufscope.model.tokenizer import chat_templates
from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
    Column,
    Document,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    code,
)
from ggufscope.text import dims_text, rounded_count
from ggufscope.views.dump.summary import brief_value, summary_blocks
from ggufscope.views.shared.cells import DIMS_NOTE, bits, percent

# GitHub gives these headings anchors of their own.
_TAKEN_ANCHORS = ("summary", "problems")
_LONGEST_VALUE = 120


def markdown_report(result: Dump, *, short: bool, tensors: bool, full: bool) -> Document:
    filename = result.model.source.title
    if short:
        return [Heading(code(filename)), *summary_blocks(result)]
    blocks = [
        Heading(f"{filename} - GGUF Internal File Dump", level=1),
        Heading("Summary"),
        *summary_blocks(result),
        *metadata_blocks(result, full),
    ]
    if tensors:
        anchors = _anchors(result.groups)
        positions = {id(tensor): index for index, tensor in result.tensors.items()}
        blocks += [*_overview(result, anchors), *_offsets(result)]
        for group in result.groups:
            blocks += _group(group, anchors[group.name], positions, result.summary.elements)
        total = _bits_sentence(result.summary.bits_per_weight)
        blocks.append(Paragraph(f"Total BPW for {filename}: {total}"))
    return blocks


def compact_report(result: Dump, *, tensors: bool, full: bool) -> Document:
    """The terminal's report, under a heading that fits into a model card."""
    from ggufscope.views.dump.terminal import folded_blocks

    blocks = [
        *summary_blocks(result),
        *folded_blocks(result, tensors=tensors, full=full, quoted=True),
    ]
    lowered = [b._replace(level=b.level + 1) if isinstance(b, Heading) else b for b in blocks]
    return [Heading(code(result.model.source.title)), *lowered]


def metadata_blocks(result: Dump, full: bool = True) -> Iterator[Block]:
    def shown(field: Field) -> str:
        if full:
            return value_text(field, _LONGEST_VALUE)
        return brief_value(result, field, _LONGEST_VALUE)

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
    titles = ["Data Offset (B)", "Data Size (B)", *(["Shard"] if split else [])]
    yield Table(
        (
            Column("T_ID", right=True),
            Column("Tensor Layer Name"),
            *(Column(title, right=True) for title in titles),
        ),
        [
            (
                str(index),
                code(tensor.name),
                f"{tensor.data_offset:#x}",
                f"{tensor.nbytes:#x}{_estimate_mark(tensor)}",
                *([str(tensor.shard + 1)] if split else []),
            )
            for index, tensor in result.tensors.items()
        ],
    )
    yield Paragraph(DIMS_NOTE)


def _group(group: Group, anchor: str, positions: dict[int, int], elements: int) -> Iterator[Block]:
    sums = totals(group.tensors)
    rounded = rounded_count(sums.elements)
    yield Heading(f"{group.title} Tensor Group : {rounded} Elements", level=3, anchor=anchor)
    if is_remainder(group):
        yield Paragraph("Only the tensors outside its blocks. The summary has the whole stack.")
    yield Table(
        (
            Column("T_ID", right=True),
            Column("Tensor Layer Name"),
            Column("Human Friendly Tensor Layer Name"),
            Column("Elements", right=True),
            Column("Dims (GGUF order)"),
            Column("Type"),
            Column("BPW", right=True),
        ),
        [
            (
                str(positions[id(tensor)]),
                code(tensor.name),
                describe(tensor.name),
                f"({rounded_count(tensor.elements)}) {tensor.elements}",
                code(dims_text(tensor.dims)),
                tensor.type,
                bits(totals([tensor]).bits_per_weight, 4) + _estimate_mark(tensor),
            )
            for tensor in group.tensors
        ],
    )
    yield Bullets(
        (
            f"Total elements in {group.name}: ({rounded}) {sums.elements}",
            f"Percentage of total elements: {percent(sums.elements, elements)}",
            f"Bits per Weight (BPW) for {group.name}: {_bits_sentence(sums.bits_per_weight)}",
        )
    )


def _estimate_mark(tensor: Tensor) -> str:
    return " (estimate)" if tensor.size_estimated else ""


def _bits_sentence(bits_per_weight: float | None) -> str:
    if bits_per_weight is None:
        return "undefined (no elements)"
    return f"{bits(bits_per_weight, 4)} bits"
