"""Lays tensors out as the model map: a panel for each stack, layers against roles."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from ggufscope.describe.grouping import stack_title
from ggufscope.model.names import parse_name
from ggufscope.render.document import Block, Heading, Paragraph
from ggufscope.render.pictures import MapCell, Mark, ModelMap, Panel

# Real models fill their grid; names that share neither layer nor role would make it quadratic.
MAX_MAP_CELLS = 250_000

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


def map_blocks(caption: str, cells: Iterable[MapCell], legend: Sequence[Mark]) -> list[Block]:
    """The map under its heading. The legend keeps only the marks that are used."""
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
            sorted({layer for row in rows.values() for layer in row}, key=lambda n: n or 0),
            dict(sorted(rows.items())),
        )
        for stack, rows in sorted(stacks.items(), key=lambda entry: entry[0] is None)
    ]
    heading = Heading(f"Model map: {caption}")
    if sum(len(panel.layers) * len(panel.rows) for panel in panels) > MAX_MAP_CELLS:
        return [heading, Paragraph(f"Not drawn: it would have over {MAX_MAP_CELLS:,} cells.")]
    return [heading, ModelMap(panels, [mark for mark in legend if mark in used])]
