"""Writes a document as one HTML page that loads nothing from outside, or as a fragment."""

import base64
import hashlib
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from html import escape
from importlib.resources import files
from itertools import islice, pairwise

from ggufscope.render.document import (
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
from ggufscope.render.escape import no_ci_commands, url, visible, visible_code
from ggufscope.render.pictures import Chart, MapCell, Mark, ModelMap, Panel
from ggufscope.version import __version__

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_DIFF_TONES = {"+": "good", "-": "bad"}
# With more headings than this in a part, its links leave the subheadings out.
_MOST_SECTION_LINKS = 10
_ROWS_A_PIECE = 256
# A part of a bar has room for its symbol from this share of the longest bar.
_LABELLED = 0.05
# Most text is numbers, names and words, which need no escaping.
_needs_escaping = re.compile(r"[^ !#-%(-;=?-~]").search
# A tensor's name, or many folded into one, as in `blk.{0-29}.ffn_up.weight`.
_NAME = re.compile(r"([\w./-]+)(?:\{(\d{1,9})[^{}]{0,60}\}([\w./-]*))?")
# In a table, longer code may break anywhere.
_LONG_CODE = 24
_GAP = '<td><span class="gap"></span></td>'


def html(page: Page) -> str:
    """The page's first heading is its title."""
    return "".join(_pieces(page))


def html_bytes(page: Page) -> bytes:
    """The same in UTF-8, holding no second copy of a long page."""
    out = io.BytesIO()
    out.writelines(map(str.encode, _pieces(page)))
    return out.getvalue()


def fragment(document: Page) -> str:
    """For a notebook's `_repr_html_`: no script, no ids, and no style that reaches outside it."""
    body = "".join(_body(document, linked=False))
    # The other two classes keep MathJax from reading a template's dollar signs as a formula.
    return (
        '<div class="ggufscope tex2jax_ignore mathjax_ignore">'
        f"<style>{_asset('fragment.css')}</style>\n{body}</div>"
    )


def _body(page: Page, *, linked: bool) -> Iterator[str]:
    for piece in _BlockWriter(page, linked=linked).pieces():
        yield no_ci_commands(piece, "&#{};")


def _pieces(page: Page) -> Iterator[str]:
    title = next((block.text for block in page if isinstance(block, Heading)), "ggufscope")
    script = _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    yield f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{no_ci_commands(_plain(title), "&#{};")}</title>
<style>{_asset("page.css")}{_column_labels(page)}</style>
</head>
<body>
<main>
"""
    yield from _body(page, linked=True)
    yield f"""</main>
<footer>Made by ggufscope {__version__}</footer>
<script>{script}</script>
</body>
</html>
"""


def _asset(name: str) -> str:
    return (files("ggufscope.render") / name).read_text(encoding="utf-8")


# Blocks, and the links between them


def _column_labels(page: Page) -> str:
    tables = ((block, position) for position, block in enumerate(page) if isinstance(block, Table))
    return "".join(rule for table in tables for rule in _label_rules(*table))


class _BlockWriter:
    """Without `linked` it writes no ids, so that many documents can share one page."""

    def __init__(self, page: Page, *, linked: bool) -> None:
        self._page, self._linked = page, linked
        self._anchors: dict[str, str] = {}

    def pieces(self) -> Iterator[str]:
        starts = [
            position
            for position, block in enumerate(self._page)
            if not position or (isinstance(block, Heading) and block.anchor and block.level == 2)
        ]
        parts = [range(start, end) for start, end in pairwise([*starts, len(self._page)])]
        by_anchor = {getattr(self._page[part.start], "anchor", None): part for part in parts}
        for part in parts:
            self._anchors = own = self._row_anchors(part)
            for position in part:
                if isinstance(block := self._page[position], Heading) and block.level == 2:
                    about = block.about
                    self._anchors = self._row_anchors(by_anchor[about]) if about else own
                yield from self._block(position)
                if position == part.start and self._linked:
                    yield self._section_links(part[1:])
                yield "\n"

    def _row_anchors(self, part: range) -> dict[str, str]:
        """A tensor that has a row in several tables links to the longest."""
        if not self._linked:
            return {}
        tables = [(block, n) for n in part if isinstance(block := self._page[n], Table)]
        return {
            name: _row_id(position, row)
            for table, position in sorted(tables, key=lambda pair: len(pair[0].tensors))
            for row, name in enumerate(table.tensors)
        }

    def _section_links(self, part: range) -> str:
        headings = [(block, n) for n in part if isinstance(block := self._page[n], Heading)]
        if len(headings) > _MOST_SECTION_LINKS:
            headings = [pair for pair in headings if pair[0].level <= 2]
        links = [f'<a href="#{_id(*pair)}">{_plain(pair[0].text)}</a>' for pair in headings]
        return f'<nav aria-label="Sections">{" ".join(links)}</nav>' if len(links) > 1 else ""

    def _prose(self, text: Text) -> str:
        return _inline(_with_tensor_links(text, self._anchors), linked=self._linked)

    def _block(self, position: int) -> Iterator[str]:
        match block := self._page[position]:
            case Heading(text, level):
                name = f' id="{_id(block, position)}"' if self._linked else ""
                yield f"<h{level}{name}>{_inline(text, linked=self._linked)}</h{level}>"
            case Paragraph(text):
                yield f"<p>{self._prose(text)}</p>"
            case Bullets(items):
                yield f"<ul>{''.join(f'<li>{self._prose(item)}</li>' for item in items)}</ul>"
            case Facts(rows):
                pairs = (
                    f"<div><dt>{self._prose(a)}</dt><dd>{self._prose(b)}</dd></div>"
                    for a, b in rows
                )
                yield f"<dl>{''.join(pairs)}</dl>"
            case Table():
                yield from _table_html(block, position, linked=self._linked)
            case CodeBlock(text, language):
                yield _code(text, language)
            case ModelMap():
                yield from _map_html(block, self._anchors if self._linked else None)
            case Chart():
                yield _chart_html(block)


def _id(heading: Heading, position: int) -> str:
    return heading.anchor or f"section-{position}"


def _code(text: str, language: str) -> str:
    shown = visible_code(text, language)
    # The copy button gives the text itself, not the spelling of its control characters.
    exact = "" if shown == text else f' data-exact="{escape(json.dumps(text))}"'
    if language == "diff":
        body = "\n".join(
            f'<span class="{_DIFF_TONES.get(line[:1], "")}">{escape(line)}</span>'
            for line in shown.split("\n")
        )
    else:
        body = escape(shown)
    return f"<pre{exact}><code>{body}</code></pre>"


# Tables. On a narrow screen, page.css stacks each row under its name and main value.


def _row_id(position: int, row: int) -> str:
    """`position` is the table's place among the blocks of its page."""
    return f"row-{position}-{row}"


def _roles(columns: Sequence[Column]) -> list[str]:
    """`name`, `main` or nothing, for each column."""
    leading = [index for index, column in enumerate(columns) if column.main]
    name = leading[0] if len(leading) > 1 else 0
    return ["name" if n == name else "main" if n in leading else "" for n in range(len(columns))]


def _label_rules(table: Table, position: int) -> Iterator[str]:
    """CSS that gives each cell its column's title, to show when its row is stacked."""
    for n, (column, role) in enumerate(zip(table.columns, _roles(table.columns), strict=True), 1):
        if column.title and not role:
            title = "".join(c if c.isalnum() else f"\\{ord(c):06x} " for c in visible(column.title))
            yield f'#table-{position} td:nth-child({n})::before {{ content: "{title}"; }}\n'


def _table_html(table: Table, position: int, *, linked: bool) -> Iterator[str]:
    classes, titles = [], []
    for column, role in zip(table.columns, _roles(table.columns), strict=True):
        names = f"{'number' * column.right} {role}".strip()
        classes.append(f' class="{names}"' if names else "")
        total = f' data-total="{column.total}"' if column.total else ""
        titles.append(f'<th scope="col"{classes[-1]}{total}>{_safe(column.title)}</th>')
    name = f' id="table-{position}"' if linked else ""
    order = f"<caption>Order: {_safe(table.order)}</caption>" if table.order else ""
    yield (
        f'<div class="table"><table class="data"{name}>{order}'
        f"<thead><tr>{''.join(titles)}</tr></thead>\n<tbody>"
    )

    named = len(table.tensors) if linked else 0
    openings = [f"<td{style}" for style in classes]
    lines = (
        _row(_row_id(position, number) if number < named else "", openings, row, linked)
        for number, row in enumerate(table.rows)
    )
    body = islice(lines, len(table.rows) - table.totals)
    while piece := "".join(islice(body, _ROWS_A_PIECE)):
        yield piece
    totals = "".join(lines)
    yield f"</tbody>{f'<tfoot>{totals}</tfoot>' if totals else ''}</table></div>"


def _row(anchor: str, openings: Sequence[str], row: Sequence[Text], linked: bool) -> str:
    """A page may have half a million cells, so the plain ones take the shortest way."""
    line = f'<tr id="{anchor}">' if anchor else "<tr>"
    for opening, cell in zip(openings, row, strict=True):
        if isinstance(cell, str):
            line += f"{opening}>{_safe_cached(cell)}</td>"
        elif isinstance(cell, tuple) or (value := cell.value) is None:
            line += f"{opening}>{_inline(cell, linked)}</td>"
        elif isinstance(value, int):
            line += f'{opening} data-v="{value}">{_inline(cell, linked)}</td>'
        else:  # nine digits tell float32 values apart
            line += f'{opening} data-v="{value:.9g}">{_inline(cell, linked)}</td>'
    return line + "</tr>\n"


# The model map and bar charts


def _map_html(picture: ModelMap, anchors: Mapping[str, str] | None) -> Iterator[str]:
    """`anchors` are the ids of tensors' rows. Without them, details show as tooltips."""
    items = "".join(f"<li>{_swatch(mark)} {_safe(mark.label)}</li>" for mark in picture.legend)
    yield f'<figure class="map"><ul class="legend">{items}</ul>'
    for panel in picture.panels:
        yield from _panel(panel, anchors)
    yield "</figure>"


def _swatch(mark: Mark) -> str:
    return f'<span class="cell" style="background:{mark.colour}">{_safe(mark.symbol)}</span>'


def _cell(cell: MapCell | None, anchors: Mapping[str, str] | None) -> str:
    if cell is None:
        return "<td></td>"
    tensor, (symbol, _, colour), detail = cell
    label = _safe(f"{tensor}: {detail}")
    if anchors is None:
        return f'<td class="cell" style="background:{colour}" title="{label}">{_safe(symbol)}</td>'
    anchor = anchors.get(tensor)
    target = f'href="#{anchor}"' if anchor else 'tabindex="0"'
    return (
        f'<td><a class="cell" {target} style="background:{colour}" '
        f'aria-label="{label}">{_safe(symbol)}</a></td>'
    )


def _panel(panel: Panel, anchors: Mapping[str, str] | None) -> Iterator[str]:
    numbers = "".join(f'<th scope="col">{"" if n is None else n}</th>' for n in panel.layers)
    yield (
        f'<div class="scroll"><table class="grid" style="--layers:{len(panel.layers)}"><thead><tr>'
        f'<th scope="col">{_safe(panel.title)}</th>{numbers}</tr></thead>\n<tbody>'
    )
    empty = panel.empty_layers
    for role, cells in panel.rows.items():
        row = "".join([_GAP if n in empty else _cell(cells.get(n), anchors) for n in panel.layers])
        yield f'<tr><th scope="row">{_safe(role)}</th>{row}</tr>\n'
    yield "</tbody></table></div>"


def _part(mark: Mark, share: float) -> str:
    return (
        f'<span style="width:{share:.2%};background:{mark.colour}" title="{_safe(mark.label)}">'
        f"{_safe(mark.symbol) if share > _LABELLED else ''}</span>"
    )


def _chart_html(chart: Chart) -> str:
    longest = max((sum(size for _, size in bar.parts) for bar in chart.bars), default=0) or 1
    rows = []
    for bar in chart.bars:
        parts = "".join(_part(mark, size / longest) for mark, size in bar.parts)
        rows.append(
            f'<span>{_safe(bar.label)}</span><span class="bar">{parts}</span>'
            f'<span class="number">{_safe(bar.figure)}</span>\n'
        )
    return (
        f'<figure class="chart"><figcaption>{_safe(chart.title)}</figcaption>'
        f"<div>{''.join(rows)}</div></figure>"
    )


# Text


def _safe(text: str) -> str:
    """For an element's content or a quoted attribute."""
    return escape(visible(text)) if _needs_escaping(text) else text


def _plain(text: Text) -> str:
    """Without its markup."""
    return "".join(_safe(span.text) for span in spans(text))


def _inline(text: Text, linked: bool) -> str:
    """Without `linked`, links to anchors are left out."""
    if not isinstance(text, Span):
        return _safe(text) if isinstance(text, str) else "".join(_inline(t, linked) for t in text)
    shown = _safe(text.text)
    if text.code:
        opening = '<code class="long">' if len(text.text) > _LONG_CODE else "<code>"
        shown = f"{opening}{shown}</code>"
    if text.tone:
        shown = f'<span class="{text.tone}">{shown}</span>'
    if text.path or (text.link and linked):
        return f'<a href="{url(text.link, text.path)}">{shown}</a>'
    return shown


def _with_tensor_links(text: Text, anchors: Mapping[str, str]) -> Text:
    """Each tensor that the text names links to its row; a folded name, to its first tensor's."""
    if not anchors:
        return text
    return tuple(piece for span in spans(text) for piece in _split_at_tensors(span, anchors))


def _split_at_tensors(span: Span, anchors: Mapping[str, str]) -> Iterator[Span]:
    done = 0
    for found in () if span.link or span.path else _NAME.finditer(span.text):
        name = "".join(found.groups("")).rstrip(".")
        # A name without a dot could be any word of the sentence.
        if name in anchors and ("." in name or span.code):
            shown = found[0].rstrip(".")
            if found.start() > done:
                yield replace(span, text=span.text[done : found.start()])
            yield replace(span, text=shown, link=anchors[name])
            done = found.start() + len(shown)
    if done < len(span.text):
        yield replace(span, text=span.text[done:])


_safe_cached = lru_cache(maxsize=1024)(_safe)
