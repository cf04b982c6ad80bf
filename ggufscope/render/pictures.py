"""The pictures in a report: the model map and bar charts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ggufscope.render.escape import visible
from ggufscope.text import shorten

_LABEL_WIDTH = 28
_RULER_STEP = 5


class Mark(NamedTuple):
    """One entry of a legend. The symbol says what the colour says."""

    symbol: str
    """One narrow character."""
    label: str
    colour: str
    """`#rrggbb`, light enough to carry black text."""


class MapCell(NamedTuple):
    tensor: str
    mark: Mark
    detail: str


class Panel(NamedTuple):
    """One stack of layers. Without layers, its tensors stand in one column, under `None`."""

    title: str
    layers: Sequence[int | None]
    rows: Mapping[str, Mapping[int | None, MapCell]]
    """By role, then by layer."""

    @property
    def empty_layers(self) -> set[int | None]:
        """The layers that have no tensor at all."""
        return set(self.layers).difference(*self.rows.values())


class ModelMap(NamedTuple):
    panels: Sequence[Panel]
    legend: Sequence[Mark]


class Bar(NamedTuple):
    label: str
    figure: str
    parts: Sequence[tuple[Mark, int]]


class Chart(NamedTuple):
    """Stacked bars on one scale. Only HTML draws it."""

    title: str
    bars: Sequence[Bar]


Run = tuple[str, Mark | None]


def map_lines(picture: ModelMap, width: int | None) -> Iterator[list[Run]]:
    """The map in characters. Layers that do not fit the width continue in a band below."""
    roles = [_label(role) for panel in picture.panels for role in panel.rows]
    margin = max(map(len, roles), default=0) + 2
    for panel in picture.panels:
        room = max(_RULER_STEP, width - margin) if width else 2 * len(panel.layers)
        step = 2 if 2 * len(panel.layers) <= room else 1
        per_band = room // step
        for start in range(0, len(panel.layers), per_band):
            layers = panel.layers[start : start + per_band]
            title = _label(panel.title)
            if layers != [None]:
                title = shorten(title, margin - 1).ljust(margin) + _ruler(layers, step)
            yield [(title, None)]
            for role, cells in panel.rows.items():
                marks = [cells[layer].mark if layer in cells else None for layer in layers]
                symbols = [((mark.symbol if mark else "").ljust(step), mark) for mark in marks]
                yield [(_label(role).ljust(margin), None), *symbols]
            yield []
    for mark in picture.legend:
        yield [(f"{mark.symbol} ", mark), (f" {visible(mark.label)}", None)]


def _label(text: str) -> str:
    return shorten(visible(text), _LABEL_WIDTH)


def _ruler(layers: Sequence[int | None], step: int) -> str:
    ruler = ""
    every = 1 if len(layers) <= 10 else _RULER_STEP  # single digits fit over every column
    for position in range(0, len(layers), every):
        number = str(layers[position])
        if len(ruler) <= position * step and len(number) <= (len(layers) - position) * step:
            ruler = ruler.ljust(position * step) + number + " "
    return ruler.rstrip()
