"""Writes a document as one HTML page that loads nothing from outside."""

import base64
import hashlib
from collections.abc import Sequence
from html import escape
from importlib.resources import files

from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
    Column,
    Facts,
    Heading,
    Page,
    Paragraph,
    Span,
    Table,
    Text,
    spans,
)
from ggufscope.render.escape import no_ci_commands, url, visible, visible_lines
from ggufscope.render.pictures import Chart, MapCell, Mark, ModelMap, Panel
from ggufscope.version import __version__

# A part of a bar has room for its symbol from this share of the longest bar.
_LABELLED = 0.05
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_DIFF_TONES = {"+": "good", "-": "bad"}


def html(page: Page) -> str:
    """The page's first heading is its title."""
    writer = _Writer(page)
    body = "\n".join(writer.block(position, block) for position, block in enumerate(page))
    body = no_ci_commands(body, "&#{};")
    title = next((block.text for block in page if isinstance(block, Heading)), "ggufscope")
    script, style = _asset("page.js"), _asset("page.css")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{"".join(_text(span.text) for span in spans(title))}</title>
<style>{style}</style>
</head>
<body>
<main>
{body}
</main>
<footer>Made by ggufscope {__version__}</footer>
<script>{script}</script>
</body>
</html>
"""


def _asset(name: str) -> str:
    return (files("ggufscope.render") / name).read_text(encoding="utf-8")


def _text(text: str) -> str:
    return escape(visible(text))


def _inline(text: Text) -> str:
    return _text(text) if isinstance(text, str) else "".join(map(_span, spans(text)))


def _span(span: Span) -> str:
    text = f"<code>{_text(span.text)}</code>" if span.code else _text(span.text)
    if span.tone:
        text = f'<span class="{span.tone}">{text}</span>'
    return f'<a href="{url(span.link, span.path)}">{text}</a>' if span.link or span.path else text


def _row_anchors(page: Page) -> dict[int, dict[str, str]]:
    """For each map, by its position: where its tensors' rows are, up to the next map."""
    anchors: dict[int, dict[str, str]] = {}
    current: dict[str, str] = {}
    for position, block in enumerate(page):
        if isinstance(block, ModelMap):
            current = anchors[position] = {}
        elif isinstance(block, Table):
            for row, name in enumerate(block.tensors):
                current.setdefault(name, f"row-{position}-{row}")
    return anchors


class _Writer:
    def __init__(self, page: Page) -> None:
        self._anchors = _row_anchors(page)

    def block(self, position: int, block: Block | Chart) -> str:
        match block:
            case Heading(text, level, anchor):
                name = f' id="{anchor}"' if anchor else ""
                return f"<h{level}{name}>{_inline(text)}</h{level}>"
            case Paragraph(text):
                return f"<p>{_inline(text)}</p>"
            case Bullets(items):
                return f"<ul>{''.join(f'<li>{_inline(item)}</li>' for item in items)}</ul>"
            case Facts(rows):
                pairs = (f"<div><dt>{_inline(a)}</dt><dd>{_inline(b)}</dd></div>" for a, b in rows)
                return f"<dl>{''.join(pairs)}</dl>"
            case Table():
                return _table(block, position)
            case CodeBlock(text, language):
                return f'<pre tabindex="0"><code>{_code(text, language)}</code></pre>'
            case ModelMap(panels, legend):
                grids = "".join(_panel(panel, self._anchors[position]) for panel in panels)
                return f'<figure class="map">{_legend(legend)}{grids}</figure>'
            case Chart():
                return _chart(block)


def _code(text: str, language: str) -> str:
    if language != "diff":
        return escape(visible_lines(text))
    lines = visible_lines(text).split("\n")
    return "\n".join(
        f'<span class="{_DIFF_TONES.get(line[:1], "")}">{escape(line)}</span>' for line in lines
    )


def _align(column: Column) -> str:
    return ' class="number"' if column.right else ""


def _table(table: Table, position: int) -> str:
    titles = "".join(f'<th scope="col"{_align(c)}>{_text(c.title)}</th>' for c in table.columns)
    aligns = [_align(column) for column in table.columns]
    rows = []
    for number, row in enumerate(table.rows):
        name = f' id="row-{position}-{number}"' if table.tensors else ""
        cells = (f"<td{a}>{_inline(cell)}</td>" for a, cell in zip(aligns, row, strict=True))
        rows.append(f"<tr{name}>{''.join(cells)}</tr>\n")
    return (
        f'<div class="scroll"><table class="data"><thead><tr>{titles}</tr></thead>\n'
        f"<tbody>{''.join(rows)}</tbody></table></div>"
    )


def _swatch(mark: Mark) -> str:
    return f'<span class="cell" style="background:{mark.colour}">{_text(mark.symbol)}</span>'


def _legend(marks: Sequence[Mark]) -> str:
    items = "".join(f"<li>{_swatch(mark)} {_text(mark.label)}</li>" for mark in marks)
    return f'<ul class="legend">{items}</ul>'


def _cell(cell: MapCell | None, anchors: dict[str, str]) -> str:
    if cell is None:
        return "<td></td>"
    target = f'href="#{anchors[cell.tensor]}"' if cell.tensor in anchors else 'tabindex="0"'
    return (
        f'<td><a class="cell" {target} style="background:{cell.mark.colour}" '
        f'aria-label="{_text(f"{cell.tensor}: {cell.detail}")}">{_text(cell.mark.symbol)}</a></td>'
    )


def _panel(panel: Panel, anchors: dict[str, str]) -> str:
    numbers = "".join(f'<th scope="col">{"" if n is None else n}</th>' for n in panel.layers)
    rows = "".join(
        f'<tr><th scope="row">{_text(role)}</th>'
        f"{''.join(_cell(cells.get(layer), anchors) for layer in panel.layers)}</tr>\n"
        for role, cells in panel.rows.items()
    )
    return (
        f'<div class="scroll"><table class="grid"><thead><tr>'
        f'<th scope="col">{_text(panel.title)}</th>{numbers}</tr></thead>\n'
        f"<tbody>{rows}</tbody></table></div>"
    )


def _part(mark: Mark, share: float) -> str:
    return (
        f'<span style="width:{share:.2%};background:{mark.colour}" title="{_text(mark.label)}">'
        f"{_text(mark.symbol) if share > _LABELLED else ''}</span>"
    )


def _chart(chart: Chart) -> str:
    longest = max((sum(size for _, size in bar.parts) for bar in chart.bars), default=0) or 1
    rows = []
    for bar in chart.bars:
        parts = "".join(_part(mark, size / longest) for mark, size in bar.parts)
        rows.append(
            f'<span>{_text(bar.label)}</span><span class="bar">{parts}</span>'
            f'<span class="number">{_text(bar.figure)}</span>\n'
        )
    return (
        f'<figure class="chart"><figcaption>{_text(chart.title)}</figcaption>'
        f"<div>{''.join(rows)}</div></figure>"
    )
