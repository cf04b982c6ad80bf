"""`dump` for a terminal, and compact Markdown: short enough to take in at once."""

from collections.abc import Iterator

from ggufscope.analysis.description.dump import Dump
from ggufscope.analysis.description.folding import Fold, fold
from ggufscope.analysis.description.summary import totals, totals_by_type
from ggufscope.formats.preview import value_text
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
from ggufscope.text import byte_size, dims_text, ranges, short_count
from ggufscope.views.dump.summary import brief_value, summary_blocks
from ggufscope.views.shared.cells import DIMS_NOTE, percent, size_text


def terminal_report(result: Dump, *, short: bool, tensors: bool, full: bool) -> Document:
    blocks = [Heading(result.model.source.title, level=1), *summary_blocks(result)]
    return blocks if short else [*blocks, *folded_blocks(result, tensors=tensors, full=full)]


def folded_blocks(result: Dump, *, tensors: bool, full: bool, quoted: bool = False) -> list[Block]:
    """With `quoted`, values are code, so that Markdown makes no link or mention of one."""
    blocks: list[Block] = [Heading("Metadata"), _metadata(result, full, quoted)]
    if tensors and result.groups:
        folds = fold(result.groups)
        blocks += [Heading("Tensor groups"), _groups(folds, result.summary.elements)]
        if full or result.match is not None:
            blocks += [Heading("Tensors"), _tensors(result), Paragraph(Span(DIMS_NOTE, "dim"))]
        else:
            blocks += _type_differences(folds)
    return blocks


def _metadata(result: Dump, full: bool, quoted: bool) -> Table:
    rows = [
        (
            code(field.key),
            Span(field.type_text, "dim"),
            Span(value_text(field, 400) if full else brief_value(result, field, 60), code=quoted),
        )
        for field in result.model.header.fields
    ]
    return Table((Column("Key"), Column("Type"), Column("Value", clip=not full)), rows)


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


def _tensors(result: Dump) -> Table:
    rows = [
        (
            code(tensor.name),
            tensor.type,
            dims_text(tensor.dims),
            short_count(tensor.elements),
            size_text(tensor),
        )
        for group in result.groups
        for tensor in group.tensors
    ]
    numbers = [Column(title, right=True) for title in ("Dims", "Elements", "Size")]
    return Table((Column("Tensor"), Column("Type"), *numbers), rows)
