"""The model map and bar charts as HTML."""

from collections.abc import Iterator, Mapping

from ggufscope.render.html_text import safe
from ggufscope.render.pictures import Chart, MapCell, Mark, ModelMap, Panel

# A part of a bar has room for its symbol from this share of the longest bar.
_LABELLED = 0.05


def map_html(picture: ModelMap, anchors: Mapping[str, str] | None) -> Iterator[str]:
    """`anchors` are the ids of tensors' rows. Without them, details show as tooltips."""
    items = "".join(f"<li>{_swatch(mark)} {safe(mark.label)}</li>" for mark in picture.legend)
    yield f'<figure class="map"><ul class="legend">{items}</ul>'
    for panel in picture.panels:
        yield from _panel(panel, anchors)
    yield "</figure>"


def _swatch(mark: Mark) -> str:
    return f'<span class="cell" style="background:{mark.colour}">{safe(mark.symbol)}</span>'


def _cell(cell: MapCell | None, anchors: Mapping[str, str] | None) -> str:
    if cell is None:
        return "<td></td>"
    tensor, (symbol, _, colour), detail = cell
    label = safe(f"{tensor}: {detail}")
    if anchors is None:
        return f'<td class="cell" style="background:{colour}" title="{label}">{safe(symbol)}</td>'
    anchor = anchors.get(tensor)
    target = f'href="#{anchor}"' if anchor else 'tabindex="0"'
    return (
        f'<td><a class="cell" {target} style="background:{colour}" '
        f'aria-label="{label}">{safe(symbol)}</a></td>'
    )


def _panel(panel: Panel, anchors: Mapping[str, str] | None) -> Iterator[str]:
    numbers = "".join(f'<th scope="col">{"" if n is None else n}</th>' for n in panel.layers)
    yield (
        f'<div class="scroll"><table class="grid" style="--layers:{len(panel.layers)}"><thead><tr>'
        f'<th scope="col">{safe(panel.title)}</th>{numbers}</tr></thead>\n<tbody>'
    )
    for role, cells in panel.rows.items():
        row = "".join([_cell(cells.get(layer), anchors) for layer in panel.layers])
        yield f'<tr><th scope="row">{safe(role)}</th>{row}</tr>\n'
    yield "</tbody></table></div>"


def _part(mark: Mark, share: float) -> str:
    return (
        f'<span style="width:{share:.2%};background:{mark.colour}" title="{safe(mark.label)}">'
        f"{safe(mark.symbol) if share > _LABELLED else ''}</span>"
    )


def chart_html(chart: Chart) -> str:
    longest = max((sum(size for _, size in bar.parts) for bar in chart.bars), default=0) or 1
    rows = []
    for bar in chart.bars:
        parts = "".join(_part(mark, size / longest) for mark, size in bar.parts)
        rows.append(
            f'<span>{safe(bar.label)}</span><span class="bar">{parts}</span>'
            f'<span class="number">{safe(bar.figure)}</span>\n'
        )
    return (
        f'<figure class="chart"><figcaption>{safe(chart.title)}</figcaption>'
        f"<div>{''.join(rows)}</div></figure>"
    )
