"""`stats`: statistics for a model's tensors and groups, and the tensors that stand out."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any, Literal

from ggufscope.describe.grouping import Group, compile_pattern, group_tensors
from ggufscope.describe.model_map import GREY, RED, YELLOW, Scale, map_blocks
from ggufscope.errors import UsageError
from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model
from ggufscope.model.names import folded, parse_name
from ggufscope.progress import Progress, no_progress
from ggufscope.render.csv import Field
from ggufscope.render.document import (
    Block,
    Bullets,
    Column,
    Document,
    Facts,
    Heading,
    LazyRows,
    Paragraph,
    Span,
    Table,
    Text,
    code,
    number,
    problem_list,
)
from ggufscope.render.pictures import MapCell, Mark
from ggufscope.text import listing, nearest, plural
from ggufscope.values.data import in_file_order, stored, threads_for
from ggufscope.values.statistics import Statistics, measure_all, merge

# An outlier's RMS is this many times above or below the median of its role,
FAR_RATIO = 5.0
# and this many times as far from it, in logarithms, as the role's typical layer.
FAR_DEVIATIONS = 5.0
# The first block's norms see raw embeddings, and in sound models can be 8 times smaller.
FAR_RATIO_OF_FIRST_NORM = 25.0
# With fewer layers, there is no telling which one is odd.
FEWEST_LAYERS = 3
# A longer table of tensors waits for --full.
_FEW_TENSORS = 24

SortKey = Literal["name", "min", "max", "absmax", "mean", "std", "rms", "nan", "inf", "zeros"]

_MEASURES = ("min", "max", "mean", "std", "rms")
_COUNTS = ("nan", "inf", "zeros")
_COLUMNS = [
    *(Column(title, right=True) for title in ("Min", "Max")),
    Column("Abs max", right=True, page_only=True),
    *(Column(title, right=True) for title in ("Mean", "Std")),
    Column("RMS", right=True, main=True),
    *(Column(title, right=True, total="count") for title in ("NaN", "Inf", "Zeros")),
]


@dataclass(frozen=True, slots=True)
class Outlier:
    tensor: str
    role: str
    """`blk.*.attn_q.weight`"""
    rms: float
    median_rms: float


@dataclass(frozen=True, slots=True)
class ModelStatistics:
    model: Model
    tensors: dict[str, Statistics]
    """In the order of the tensor table."""
    skipped: dict[str, str]
    """The reason, for each tensor that was not measured."""
    groups: tuple[tuple[Group, Statistics], ...]
    """Of the measured tensors."""
    total: Statistics
    outliers: tuple[Outlier, ...]


def model_statistics(
    model: Model, match: str | None = None, progress: Progress = no_progress
) -> ModelStatistics:
    chosen = _matching(model, match)
    checked = in_file_order(model, model.tensors_by_name.values())
    wanted = [(tensor, reason) for tensor, reason in checked if tensor.name in chosen]
    skipped = {tensor.name: str(reason) for tensor, reason in wanted if reason}
    readable = [tensor for tensor, reason in wanted if not reason]
    found = measure_all([stored(model, t) for t in readable], threads_for(model), progress)
    by_name = {tensor.name: result for tensor, result in zip(readable, found, strict=True)}
    tensors = {name: by_name[name] for name in chosen if name in by_name}
    groups = tuple(
        (group, merge(tensors[tensor.name] for tensor in group.tensors))
        for group in group_tensors(chosen[name] for name in tensors)
    )
    return ModelStatistics(model, tensors, skipped, groups, merge(found), tuple(_outliers(tensors)))


def _matching(model: Model, match: str | None) -> dict[str, Tensor]:
    if match is None:
        return model.tensors_by_name
    pattern = compile_pattern(match, "--match")
    chosen = {name: t for name, t in model.tensors_by_name.items() if pattern.search(name)}
    if not chosen:
        remedy = nearest(match, model.tensors_by_name) or "`ggufscope dump --full` lists them."
        raise UsageError(f"no tensor matches {match}", source=model.source.name, remedy=remedy)
    return chosen


def _outliers(tensors: dict[str, Statistics]) -> Iterator[Outlier]:
    roles: dict[str, dict[str, float]] = defaultdict(dict)
    for name, found in tensors.items():
        if found.rms is not None:
            roles[parse_name(name).pattern][name] = found.rms
    for role, layers in roles.items():
        typical = median(layers.values())
        if len(layers) < FEWEST_LAYERS or not 0 < typical < math.inf:
            continue
        distances = {
            name: abs(math.log(rms) - math.log(typical)) if rms else math.inf
            for name, rms in layers.items()
        }
        far = FAR_DEVIATIONS * median(distances.values())
        for name, distance in distances.items():
            small_first = "norm" in role and parse_name(name).layer == 0 and layers[name] < typical
            if distance > max(far, math.log(FAR_RATIO_OF_FIRST_NORM if small_first else FAR_RATIO)):
                yield Outlier(name, role, layers[name], typical)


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


def figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def stats_report(
    result: ModelStatistics, sort: SortKey | None, *, full: bool, map: bool
) -> Document:
    """The summary and what is wrong, then the tables. A long table of tensors needs `full`."""
    model = result.model
    blocks: list[Block] = [Heading(f"Statistics of {model.source.title}", 1)]
    blocks += [*problem_list(model.problems), _summary(result)]
    if result.outliers:
        far = [_outlier(outlier) for outlier in result.outliers]
        blocks += [Heading("Far from the same role in other layers"), Bullets(far)]
    if result.skipped:
        blocks += [Heading("Skipped"), Bullets([*_skipped(result.skipped)])]
    if map:
        blocks += _magnitude_map(result)
    if not result.tensors:
        return blocks
    listed = full or len(result.tensors) <= _FEW_TENSORS
    if listed:
        blocks += [Heading("Tensors"), _tensor_table(model, _sorted(result.tensors, sort))]
    groups = [[group.title, *_cells(found)] for group, found in result.groups]
    table = Table([Column("Group"), *_COLUMNS], [*groups, ["All", *_cells(result.total)]], totals=1)
    blocks += [Heading("Groups"), table]
    if not listed:
        blocks.append(Paragraph(Span("--full, --sort or --match lists each tensor.", "dim")))
    return blocks


def _tensor_table(model: Model, tensors: dict[str, Statistics]) -> Table:
    rows = LazyRows(
        list(tensors),
        lambda name: [code(name), model.tensors_by_name[name].type, *_cells(tensors[name])],
    )
    return Table([Column("Tensor"), Column("Type"), *_COLUMNS], rows, list(tensors))


def _skipped(reasons: dict[str, str]) -> Iterator[Text]:
    """One line for each reason."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    for reason, same in names.items():
        each = f", each of {len(same):,}" if same[1:] else ""
        yield code(folded(same, 5)), f"{each}: {reason}."


def _summary(result: ModelStatistics) -> Facts:
    total, everything = result.total, len(result.model.tensors_by_name)
    found: Text = "none among those measured"
    if bad := [name for name, one in result.tensors.items() if one.finite < one.count]:
        counts = Span(f"{total.nan:,} NaN and {total.inf:,} infinite", "bad")
        found = (counts, ", in ", code(listing(bad)))
    rows: list[tuple[str, Text]] = [
        ("Non-finite", found),
        ("Outliers", Span(f"{len(result.outliers):,}", "warn") if result.outliers else "none"),
        ("Measured", f"{plural(len(result.tensors), 'tensor')}, {plural(total.count, 'value')}"),
    ]
    if result.skipped:
        rows.append(("Not measured", Span(plural(len(result.skipped), "tensor"), "warn")))
    if unmatched := everything - len(result.tensors) - len(result.skipped):
        rows.append(("Left out", f"{plural(unmatched, 'tensor')}, by --match"))
    return Facts(rows)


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
    measures.insert(2, _magnitude(found))
    # The measures are of the finite values, and would hide a tensor that has others.
    finite = found.finite == found.count
    cells = (number(figure(value), value if finite else math.nan) for value in measures)
    return [*cells, *alarms, f"{found.zeros:,}"]


def _magnitude(found: Statistics) -> float | None:
    return None if found.min is None or found.max is None else max(abs(found.min), abs(found.max))


def _sorted(tensors: dict[str, Statistics], sort: SortKey | None) -> dict[str, Statistics]:
    """The most extreme first, and before them any tensor with an infinity or only NaN."""
    if sort is None:
        return tensors

    def extremity(name: str) -> float:
        found = tensors[name]
        if sort in _COUNTS:
            return float(getattr(found, sort))
        if found.min is None or found.inf:
            return math.inf
        special = {"min": -found.min, "absmax": _magnitude(found) or 0}
        return special[sort] if sort in special else float(getattr(found, sort))

    key: Callable[[str], Any] = _natural if sort == "name" else lambda name: -extremity(name)
    return {name: tensors[name] for name in sorted(tensors, key=key)}


def _natural(name: str) -> tuple[str, int, str]:
    parts = parse_name(name)
    return parts.stack, parts.layer or 0, parts.part


_RMS = Scale("RMS", (0.01, 0.03, 0.1, 0.3, 1, 3), figure)
_OUTLIER = Mark("!", "far from other layers", YELLOW)
_NON_FINITE = Mark("N", "NaN or infinity", RED)
_UNMEASURED = Mark("?", "not measured", GREY)


def _magnitude_map(result: ModelStatistics) -> list[Block]:
    far = {outlier.tensor: outlier for outlier in result.outliers}
    cells = [MapCell(name, _UNMEASURED, reason) for name, reason in result.skipped.items()]
    for name, found in result.tensors.items():
        detail = f"RMS {figure(found.rms)}, from {figure(found.min)} to {figure(found.max)}"
        if found.finite < found.count:
            mark, detail = _NON_FINITE, f"{found.nan:,} NaN, {found.inf:,} Inf; {detail}"
        elif name in far:
            mark, detail = _OUTLIER, f"{detail}; median RMS {figure(far[name].median_rms)}"
        else:
            mark = _UNMEASURED if found.rms is None else _RMS.mark(found.rms)
        cells.append(MapCell(name, mark, detail))
    legend = [*_RMS.marks, _OUTLIER, _NON_FINITE, _UNMEASURED]
    whole = len(cells) == len(result.model.tensors_by_name)  # gaps from --match are no loss
    return map_blocks("magnitudes", cells, legend, result.model if whole else None)
