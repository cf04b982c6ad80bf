"""`stats` as a page, with the map of magnitudes."""

from ggufscope.analysis.weights.stats import ModelStatistics
from ggufscope.render.document import Block, Page
from ggufscope.render.pictures import MapCell, Mark
from ggufscope.views.shared.model_map import GREY, RED, YELLOW, Scale, map_blocks
from ggufscope.views.stats.report import SortKey, figure, stats_sections

_RMS = Scale("RMS", (0.01, 0.03, 0.1, 0.3, 1, 3), figure)
_OUTLIER = Mark("!", "far from other layers", YELLOW)
_NON_FINITE = Mark("N", "NaN or infinity", RED)
_UNMEASURED = Mark("?", "not measured", GREY)


def stats_page(result: ModelStatistics, sort: SortKey | None) -> Page:
    title, tables, conclusions = stats_sections(result, sort)
    return [title, *conclusions, *magnitude_map(result), *tables]


def magnitude_map(result: ModelStatistics) -> list[Block]:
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
    return map_blocks("magnitudes", cells, [*_RMS.marks, _OUTLIER, _NON_FINITE, _UNMEASURED])
