"""The `stats` report, as a document and as JSON."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

from ggufscope.analysis.weights.stats import ModelStatistics, Outlier
from ggufscope.model.names import parse_name
from ggufscope.render.csv import Field
from ggufscope.render.document import (
    Block,
    Bullets,
    Column,
    Document,
    Facts,
    Heading,
    LazyRows,
    Span,
    Table,
    Text,
    code,
    number,
)
from ggufscope.text import listing, plural
from ggufscope.values.statistics import Statistics
from ggufscope.views.shared.cells import problem_blocks

SortKey = Literal["name", "min", "max", "absmax", "mean", "std", "rms", "nan", "inf", "zeros"]

_MEASURES = ("min", "max", "mean", "std", "rms")
_COUNTS = ("nan", "inf", "zeros")
_COLUMNS = [
    *(Column(title, right=True) for title in ("Min", "Max", "Mean", "Std")),
    Column("RMS", right=True, main=True),
    *(Column(title, right=True, total="count") for title in ("NaN", "Inf", "Zeros")),
]


def figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def statistics_json(found: Statistics) -> dict[str, Any]:
    return {name: getattr(found, name) for name in (*_MEASURES, "sum", *_COUNTS, "count")}


def stats_json(result: ModelStatistics, sort: SortKey | None = None) -> dict[str, Any]:
    model = result.model
    return {
        "source": model.source.name,
        "total": statistics_json(result.total),
        "tensors": {
            name: {"type": model.tensors_by_name[name].type, **statistics_json(found)}
            for name, found in _sorted(result.tensors, sort).items()
        },
        "groups": {
            group.name: {"title": group.title, **statistics_json(found)}
            for group, found in result.groups
        },
        "outliers": result.outliers,
        "skipped": result.skipped,
        "problems": [problem.message for problem in model.problems],
    }


def stats_sheet(
    result: ModelStatistics, sort: SortKey | None
) -> tuple[list[str], list[list[Field]]]:
    """A row for each tensor. One that was not measured has only its reason."""
    figures = list(statistics_json(result.total))
    cells: dict[str, list[Field]] = {
        name: [*statistics_json(found).values(), None]
        for name, found in _sorted(result.tensors, sort).items()
    }
    cells |= {name: [*[None] * len(figures), reason] for name, reason in result.skipped.items()}
    tensors, far = result.model.tensors_by_name, {outlier.tensor for outlier in result.outliers}
    rows: list[list[Field]] = []
    for name, found in cells.items():
        parts = parse_name(name)
        rows.append(
            [name, tensors[name].type, parts.layer, parts.pattern, int(name in far), *found]
        )
    return ["tensor", "type", "layer", "role", "outlier", *figures, "skipped"], rows


def stats_report(result: ModelStatistics, sort: SortKey | None, map: Iterable[Block]) -> Document:
    """What is wrong comes last, where a terminal leaves it in view."""
    title, tables, conclusions = stats_sections(result, sort)
    return [title, *tables, *map, *conclusions]


def stats_sections(
    result: ModelStatistics, sort: SortKey | None
) -> tuple[Heading, list[Block], list[Block]]:
    """The title, the tables, and what follows from them."""
    model, tensors = result.model, _sorted(result.tensors, sort)
    tables: list[Block] = []
    blocks: list[Block] = []
    if tensors:
        rows = LazyRows(
            list(tensors),
            lambda name: [code(name), model.tensors_by_name[name].type, *_cells(tensors[name])],
        )
        groups = [[group.title, *_cells(found)] for group, found in result.groups]
        tables += [
            Heading("Tensors"),
            Table([Column("Tensor"), Column("Type"), *_COLUMNS], rows, list(tensors)),
            Heading("Groups"),
            Table(
                [Column("Group"), *_COLUMNS], [*groups, ["All", *_cells(result.total)]], totals=1
            ),
        ]
    if result.outliers:
        far = [_outlier(outlier) for outlier in result.outliers]
        blocks += [Heading("Far from the same role in other layers"), Bullets(far)]
    if result.skipped:
        skipped = [(code(name), f": {reason}.") for name, reason in result.skipped.items()]
        blocks += [Heading("Skipped"), Bullets(skipped)]
    blocks += [*problem_blocks(model.problems), Heading("Summary"), _summary(result)]
    return Heading(f"Statistics of {model.source.title}", 1), tables, blocks


def _summary(result: ModelStatistics) -> Facts:
    total = result.total
    rows: list[tuple[str, Text]] = [
        ("Measured", f"{plural(len(result.tensors), 'tensor')}, {plural(total.count, 'value')}")
    ]
    if result.skipped:
        rows.append(("Not measured", Span(plural(len(result.skipped), "tensor"), "warn")))
    if bad := [name for name, found in result.tensors.items() if found.finite < found.count]:
        counts = Span(f"{total.nan:,} NaN and {total.inf:,} infinite", "bad")
        return Facts([*rows, ("Non-finite", (counts, ", in ", code(listing(bad))))])
    return Facts([*rows, ("Non-finite", "none among those measured")])


def _outlier(outlier: Outlier) -> Text:
    typical = figure(outlier.median_rms)
    if not outlier.rms:
        return (code(outlier.tensor), f" is all zeros; its role's median RMS is {typical}.")
    ratio = figure(outlier.rms / outlier.median_rms, 3)
    words = f" has RMS {figure(outlier.rms)}, {ratio} times its role's median of {typical}."
    return (code(outlier.tensor), words)


def _cells(found: Statistics) -> list[Text]:
    alarms = (Span(f"{count:,}", "bad" if count else None) for count in (found.nan, found.inf))
    measures = [getattr(found, name) for name in _MEASURES]
    return [*(number(figure(value), value) for value in measures), *alarms, f"{found.zeros:,}"]


def _sorted(tensors: dict[str, Statistics], sort: SortKey | None) -> dict[str, Statistics]:
    """The most extreme first, and before them any tensor that has no finite value."""
    if sort is None:
        return tensors

    def extremity(name: str) -> float:
        found = tensors[name]
        if sort in _COUNTS:
            return float(getattr(found, sort))
        if found.min is None or found.max is None:
            return math.inf
        special = {"min": -found.min, "absmax": max(-found.min, found.max)}
        return special[sort] if sort in special else float(getattr(found, sort))

    key: Callable[[str], Any] = _natural if sort == "name" else lambda name: -extremity(name)
    return {name: tensors[name] for name in sorted(tensors, key=key)}


def _natural(name: str) -> tuple[str, int, str]:
    parts = parse_name(name)
    return parts.stack, parts.layer or 0, parts.part
