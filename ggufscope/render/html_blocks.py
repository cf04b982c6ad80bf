"""A document's blocks as HTML, with the links between them."""

import json
from collections.abc import Iterator
from html import escape
from itertools import pairwise

from ggufscope.render.document import (
    Bullets,
    CodeBlock,
    Facts,
    Heading,
    Page,
    Paragraph,
    Table,
    Text,
)
from ggufscope.render.escape import visible_lines
from ggufscope.render.html_pictures import chart_html, map_html
from ggufscope.render.html_tables import label_rules, row_id, table_html
from ggufscope.render.html_text import inline, plain, with_tensor_links
from ggufscope.render.pictures import Chart, ModelMap

_DIFF_TONES = {"+": "good", "-": "bad"}
# With more headings than this in a part, its links leave the subheadings out.
_MOST_SECTION_LINKS = 10


def column_labels(page: Page) -> str:
    tables = ((block, position) for position, block in enumerate(page) if isinstance(block, Table))
    return "".join(rule for table in tables for rule in label_rules(*table))


class BlockWriter:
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
        for start, end in pairwise([*starts, len(self._page)]):
            part = range(start, end)
            self._anchors = self._row_anchors(part) if self._linked else {}
            for position in part:
                yield from self._block(position)
                if position == start and self._linked:
                    yield self._section_links(part[1:])
                yield "\n"

    def _row_anchors(self, part: range) -> dict[str, str]:
        """A tensor that has a row in several tables links to the longest."""
        tables = [(block, n) for n in part if isinstance(block := self._page[n], Table)]
        return {
            name: row_id(position, row)
            for table, position in sorted(tables, key=lambda pair: len(pair[0].tensors))
            for row, name in enumerate(table.tensors)
        }

    def _section_links(self, part: range) -> str:
        headings = [(block, n) for n in part if isinstance(block := self._page[n], Heading)]
        if len(headings) > _MOST_SECTION_LINKS:
            headings = [pair for pair in headings if pair[0].level <= 2]
        links = [f'<a href="#{_id(*pair)}">{plain(pair[0].text)}</a>' for pair in headings]
        return f'<nav aria-label="Sections">{" ".join(links)}</nav>' if len(links) > 1 else ""

    def _prose(self, text: Text) -> str:
        return inline(with_tensor_links(text, self._anchors), linked=self._linked)

    def _block(self, position: int) -> Iterator[str]:
        match block := self._page[position]:
            case Heading(text, level):
                name = f' id="{_id(block, position)}"' if self._linked else ""
                yield f"<h{level}{name}>{inline(text, linked=self._linked)}</h{level}>"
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
                yield from table_html(block, position, linked=self._linked)
            case CodeBlock(text, language):
                yield _code(text, language)
            case ModelMap():
                yield from map_html(block, self._anchors if self._linked else None)
            case Chart():
                yield chart_html(block)


def _id(heading: Heading, position: int) -> str:
    return heading.anchor or f"section-{position}"


def _code(text: str, language: str) -> str:
    shown = visible_lines(text)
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
