"""The library's results as tables in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from ggufscope.checks.report import model_blocks
from ggufscope.checks.results import CheckResult, CheckResults
from ggufscope.compare.report import diff_report
from ggufscope.compare.results import DiffItem, DiffResult
from ggufscope.compare.tables import verdict_text
from ggufscope.describe.dump import dump
from ggufscope.describe.dump_report import terminal_report
from ggufscope.describe.grouping import Group
from ggufscope.describe.memory.estimate import MemoryResult
from ggufscope.describe.memory.report import memory_answer
from ggufscope.describe.rope.explanation import RopeResult
from ggufscope.describe.summary import Summary
from ggufscope.fixes.report import fix_document
from ggufscope.fixes.results import FixResult
from ggufscope.formats.header import Field, Tensor, value_text
from ggufscope.model.model import Model
from ggufscope.model.problems import Problem
from ggufscope.render.document import (
    Block,
    Column,
    Heading,
    LazyRows,
    Paragraph,
    Span,
    Table,
    Text,
    code,
)
from ggufscope.render.html import fragment
from ggufscope.text import byte_size, listing, ranges, shorten
from ggufscope.values.statistics import Statistics

MOST_ROWS = 200
"""A notebook is saved with its output."""

_DIFF_ITEM = ("kind", "name", "verdict", "message", "relative_error")
# What a row shows, where that is not all of a record's fields.
_COLUMNS: dict[type, tuple[str, ...]] = {
    Tensor: ("name", "type", "shape", "elements", "nbytes"),
    Group: ("name", "title", "elements", "nbytes"),
    DiffItem: _DIFF_ITEM,
    Problem: ("code", "message", "remedy"),
}
_FACTS: dict[type, tuple[str, ...]] = {
    Statistics: ("count", "min", "max", "mean", "std", "rms", "zeros", "nan", "inf"),
    DiffItem: _DIFF_ITEM,
    FixResult: ("ok", "applied", "reference", "written"),
    MemoryResult: (
        *("source", "context", "sequences", "cache_type", "weights_bytes", "weights_exact"),
        *("kv_cache_bytes", "total_bytes", "compute_bytes", "declined", "arguments", "assumptions"),
    ),
    Summary: (
        *("name", "kind", "architecture", "file_type", "tensor_count", "elements"),
        *("active_parameters", "bytes", "bits_per_weight", "partial", "estimated"),
    ),
}


def model_html(model: Model) -> str:
    report = terminal_report(dump(model, None, ()), short=False, tensors=True, full=False)
    return _html(report)


def metadata_html(keys: Mapping[str, Field]) -> str:
    rows = [(code(key), found.type_text, value_text(found)) for key, found in keys.items()]
    return _html([Table([*map(Column, ("key", "type", "value"))], rows)])


def records_html(records: Sequence[Any]) -> str:
    return _html([_rows(records) if records else Paragraph("None.")])


def record_html(record: Any) -> str:
    blocks: list[Block]
    if isinstance(record, CheckResult):
        models = record.models if isinstance(record, CheckResults) else (record,)
        blocks = [block for one in models for block in model_blocks(one, "markdown")]
    elif isinstance(record, DiffResult):
        blocks = [*diff_report(record, full=False)]
    elif isinstance(record, FixResult):
        blocks = [*fix_document(record), _facts(record)]
    elif isinstance(record, MemoryResult):
        blocks = [*memory_answer(record), _facts(record)]
    elif isinstance(record, Group):
        blocks = [Heading(record.title), _rows(record.tensors)]
    elif isinstance(record, RopeResult) and record.sliding:
        blocks = [_facts(record), Heading("Sliding-window blocks"), _facts(record.sliding)]
    else:
        blocks = [_facts(record)]
    return _html(blocks)


def _html(blocks: Iterable[Block]) -> str:
    shown: list[Block] = []
    for block in blocks:
        if isinstance(block, Table) and (rest := len(block.rows) - MOST_ROWS) > 0:
            cut = block._replace(rows=block.rows[:MOST_ROWS], tensors=(), totals=0)
            shown += [cut, Paragraph(Span(f"And {rest:,} more.", "dim"))]
        else:
            shown.append(block)
    return fragment(shown)


def _names(record: Any, chosen: Mapping[type, tuple[str, ...]]) -> Sequence[str]:
    return chosen.get(type(record)) or [found.name for found in fields(record)]


def _facts(record: Any) -> Table:
    """Under the names of its attributes, but for those that are empty."""
    values = {name: getattr(record, name) for name in _names(record, _FACTS) if name != "sliding"}
    rows = [(code(n), _cell(n, v)) for n, v in values.items() if v not in (None, (), "")]
    return Table([Column(type(record).__name__), Column("value")], rows)


def _rows(records: Sequence[Any]) -> Table:
    names = _names(records[0], _COLUMNS)
    columns = [Column(n, right=isinstance(getattr(records[0], n), int | float)) for n in names]
    return Table(columns, LazyRows(records, lambda one: [_cell(n, getattr(one, n)) for n in names]))


def _cell(name: str, value: Any) -> Text:
    if name == "verdict":
        return verdict_text(value)
    if isinstance(value, tuple):
        if name in ("shape", "dims", "sections"):
            return str(value)
        if name == "layers":
            return ranges(value)
        if name in ("notes", "assumptions", "arguments"):
            return " ".join(value)
        return listing([f"{v:.6g}" if isinstance(v, float) else v for v in value], 8)
    if type(value) is int:
        sized = name.endswith("bytes") and value >= 1024
        return f"{value:,} ({byte_size(value)})" if sized else f"{value:,}"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "-" if value is None else shorten(str(value), 1000)
