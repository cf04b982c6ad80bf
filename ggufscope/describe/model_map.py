"""Lays tensors out as the model map: a panel for each stack, layers against roles."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from ggufscope.describe.grouping import stack_title
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.render.document import Block, Heading, Paragraph, Span
from ggufscope.render.pictures import MapCell, Mark, ModelMap, Panel
from ggufscope.text import ranges, shorten

# Real models fill their grid; names that share neither layer nor role would make it quadratic.
MAX_MAP_CELLS = 250_000
# Larger numbers than this in a name count no layers, and the gaps between them are not drawn.
_MOST_LAYERS = 1024
# The stacks whose length is the block count.
_MAIN_STACKS = ("blk", "enc.blk")

GREY, GREEN, YELLOW, RED, VIOLET = "#d5dae0", "#a8ddb5", "#ffd24d", "#ff6b61", "#e39cf7"
# From low to high, with lightness falling steadily so that the order shows in any colour vision.
_RAMP = ("#f4fbd2", "#d9f0b8", "#b0e0b9", "#82cfc0", "#58bccb", "#45a3d6", "#5c88e0")


class Scale:
    """Marks numbered from 1, for the ranges between six limits."""

    def __init__(self, what: str, limits: Sequence[float], text: Callable[[float], str]) -> None:
        self._limits = limits
        labels = [
            f"{what} below {text(limits[0])}",
            *(f"{what} {text(low)} to {text(high)}" for low, high in pairwise(limits)),
            f"{what} {text(limits[-1])} or more",
        ]
        steps = enumerate(zip(labels, _RAMP, strict=True), 1)
        self.marks = [Mark(str(number), label, colour) for number, (label, colour) in steps]

    def mark(self, value: float) -> Mark:
        return self.marks[bisect_right(self._limits, value)]


def map_blocks(
    caption: str,
    cells: Iterable[MapCell],
    legend: Sequence[Mark],
    model: Model | None = None,
    blocks: int | None = None,
) -> list[Block]:
    """The map under its heading. The legend keeps only the marks that are used.

    A layer with no cell between others is an empty column. So are those at either end, if `model`
    lacks a shard, or `blocks` gives the block count of one that does.
    """
    if model and model.partial:
        blocks = model.integer(f"{model.architecture}.block_count") or 0
    stacks: dict[str | None, dict[str, dict[int | None, MapCell]]] = {}
    used = set()
    for cell in cells:
        name = parse_name(cell.tensor)
        row = stacks.setdefault(name.stack or None, {}).setdefault(name.part or name.stack, {})
        row.setdefault(name.layer, cell)
        used.add(cell.mark)
    if not stacks:
        return []
    panels = [
        Panel(
            "Other tensors" if stack is None else stack_title(stack),
            _layers(
                {n for row in rows.values() for n in row}, blocks if stack in _MAIN_STACKS else None
            ),
            dict(sorted(rows.items())),
        )
        for stack, rows in sorted(stacks.items(), key=lambda entry: entry[0] is None)
    ]
    heading = Heading(f"Model map: {caption}")
    if sum(len(panel.layers) * len(panel.rows) for panel in panels) > MAX_MAP_CELLS:
        return [heading, Paragraph(f"Not drawn: it would have over {MAX_MAP_CELLS:,} cells.")]
    gaps = [
        Paragraph(Span(f"{panel.title} {shorten(ranges(empty))}: in a missing shard.", "warn"))
        for panel in panels
        if blocks is not None and (empty := [n for n in panel.empty_layers if n is not None])
    ]
    return [heading, *gaps, ModelMap(panels, [mark for mark in legend if mark in used])]


def _layers(present: set[int | None], blocks: int | None) -> Sequence[int | None]:
    numbers = [layer for layer in present if layer is not None]
    if len(numbers) < len(present) or max(*numbers, blocks or 0) > _MOST_LAYERS:
        return sorted(present, key=lambda layer: layer or 0)
    return range(min(numbers) if blocks is None else 0, max(max(numbers) + 1, blocks or 0))
