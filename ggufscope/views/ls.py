"""`ls` as a table, and as CSV."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from ggufscope.analysis.description.listing import Row
from ggufscope.render.document import (
    Block,
    Bullets,
    Column,
    Document,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    code,
    joined,
    spans,
)
from ggufscope.sources.names import OLLAMA, display_name, has_gguf_suffix, scheme
from ggufscope.text import byte_size, listing, short_count, shorten
from ggufscope.views.shared.cells import bits

_UNKNOWN = "-"
# The full title, the one for a terminal, and whether the column holds numbers.
_COLUMNS = (
    ("Model", "Model", False),
    ("Kind", "Kind", False),
    ("Architecture", "Arch", False),
    ("Parameters", "Params", True),
    ("Quantization", "Quant", False),
    ("Bits per weight", "Bits", True),
    ("Context", "Context", True),
    ("Size", "Size", True),
)
_UNITS = {"Params": " params", "Bits": " bits", "Context": " context"}


def ls_document(
    rows: Sequence[Row], sources: Sequence[str], *, brief: bool, width: int | None = None
) -> Document:
    """With `brief`, titles are short. `width` is that of the terminal, if there is one."""
    if not rows:
        return [Paragraph("No GGUF models were found.")]
    labels = [_label(row.source, sources) for row in rows]
    columns = [Column(short if brief else title, right) for title, short, right in _COLUMNS]
    cells = [
        [(code(label), *_remarks(row)), *_facts(row)]
        for label, row in zip(labels, rows, strict=True)
    ]
    problems = [
        (code(label), f": {fault.message}. {fault.remedy}")
        for label, row in zip(labels, rows, strict=True)
        for fault in row.problems
    ]
    table = Table(columns, cells)
    blocks: list[Block] = _stacked(table) if width and _is_cramped(table, width) else [table]
    if any(row.partial or row.estimated for row in rows):
        blocks.append(Paragraph("A figure with ? is an estimate, or leaves out missing shards."))
    return [*blocks, Heading("Problems"), Bullets(problems)] if problems else blocks


def ls_sheet(rows: Sequence[Row]) -> tuple[list[str], list[list[str | int | float | None]]]:
    """The fields of the JSON. A list becomes its names, with spaces between."""
    columns = [field.name for field in fields(Row)]
    lines = []
    for row in rows:
        values = {column: getattr(row, column) for column in columns} | {
            "ollama_names": " ".join(row.ollama_names),
            "partial": str(row.partial).lower(),
            "estimated": str(row.estimated).lower(),
            "problems": " ".join(dict.fromkeys(problem.code for problem in row.problems)),
        }
        lines.append(list(values.values()))
    return columns, lines


def _is_cramped(table: Table, width: int) -> bool:
    """Whether some name would be folded over more than two lines."""
    lines = [[column.title for column in table.columns], *table.rows]
    names, *facts = (
        max(sum(len(span.text) for span in spans(cell)) for cell in cells)
        for cells in zip(*lines, strict=True)
    )
    return names > 2 * (width - sum(fact + len("  ") for fact in facts))


def _stacked(table: Table) -> list[Block]:
    """Each name on a line of its own, above its facts."""
    blocks: list[Block] = []
    for name, *facts in table.rows:
        known = [
            (*spans(fact), Span(_UNITS.get(column.title, ""), "dim"))
            for column, fact in zip(table.columns[1:], facts, strict=True)
            if fact != _UNKNOWN
        ]
        blocks += [Heading(name), Paragraph(joined(known, "  ") or _UNKNOWN)]
    return blocks


def _label(source: str, sources: Sequence[str]) -> str:
    """A model's name within the one folder or repo that was listed; otherwise its whole name."""
    root = display_name(sources[0])
    if len(sources) > 1 or root == OLLAMA:
        return source
    prefix = f"{root.rstrip('/')}/" if scheme(root) else f"{Path(root)}{os.sep}"
    return source.removeprefix(prefix) or source


def _remarks(row: Row) -> list[Span]:
    remarks = []
    others = [name for name in row.ollama_names if OLLAMA + name != row.source]
    if scheme(row.source) == "ollama":
        remarks += [Span(f"also {listing(others, 3)}", "dim")] if others else []
    elif others:
        remarks.append(Span(listing(others, 3), "dim"))
    elif row.name and not has_gguf_suffix(row.source):
        remarks.append(Span(shorten(row.name, 40), "dim"))
    if row.shard_count and row.shard_count > 1:
        remarks.append(Span(f"{row.shard_count:,} shards", "dim"))
    remarks += [Span(name, "bad") for name in dict.fromkeys(f.code for f in row.problems)]
    return [span for remark in remarks for span in (Span(" (", "dim"), remark, Span(")", "dim"))]


def _facts(row: Row) -> list[Text]:
    short = "?" if row.partial else ""
    unsure = "?" if row.bits_per_weight is not None and (row.partial or row.estimated) else ""
    return [
        row.kind or _UNKNOWN,
        code(shorten(row.architecture, 30)) if row.architecture else _UNKNOWN,
        short_count(row.elements) + short if row.elements else _UNKNOWN,
        row.file_type or (f"mostly {row.main_type}" if row.main_type else _UNKNOWN),
        bits(row.bits_per_weight) + unsure,
        _UNKNOWN if row.context_length is None else f"{row.context_length:,}",
        _UNKNOWN if row.file_bytes is None else byte_size(row.file_bytes) + short,
    ]
