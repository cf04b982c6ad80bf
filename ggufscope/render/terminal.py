"""Writes a document for a terminal, or as plain text for a pipe."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from operator import call

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text as RichText

from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
    Column,
    Document,
    Facts,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    spans,
)
from ggufscope.render.escape import no_ci_commands, visible, visible_code
from ggufscope.render.pictures import ModelMap, map_lines

_TONES = {
    None: Style(),
    "good": Style(color="green"),
    "warn": Style(color="yellow"),
    "bad": Style(color="red", bold=True),
    "dim": Style(dim=True),
    "strong": Style(bold=True),
}
_CODE = Style(color="cyan")
_GAP = 2
_NARROWEST = 12
# In a pipe, a cell longer than this overflows instead of widening its whole column.
_WIDEST_PADDING = 72

Line = list[Segment]


def print_document(document: Document, console: Console) -> None:
    """Lines are fitted to the width only on a terminal: a pipe gets every line whole."""
    layout = _Layout(console)
    segments: list[Segment] = []
    previous: Block | None = None
    for block in document:
        if previous is not None and not (isinstance(previous, Heading) and previous.level > 1):
            segments.append(Segment.line())
        shown = block.without_page_columns() if isinstance(block, Table) else block
        for line in layout.lines(shown):
            while line and not line[-1].text.strip():
                line.pop()
            if line and not console.is_terminal and not isinstance(block, CodeBlock):
                line[-1] = Segment(line[-1].text.rstrip(" "))
            segments += (*_harmless(line), Segment.line())
        previous = block
    console.print(Segments(segments), crop=False, end="")


def _harmless(line: Line) -> Line:
    text = "".join([segment.text for segment in line])
    safe = no_ci_commands(text)
    return line if safe == text else [Segment(safe)]


def _segments(text: Text, base: Style | None = None) -> Line:
    return [Segment(visible(span.text), _style(span) + base) for span in spans(text)]


def _label(text: Text) -> Text:
    return Span(text, "dim") if isinstance(text, str) else text


def _style(span: Span) -> Style:
    return _CODE if span.code and not span.tone else _TONES[span.tone]


def _length(line: Line) -> int:
    return sum(cell_len(segment.text) for segment in line)


def _natural_widths(rows: list[list[Line]]) -> list[int]:
    return [max(map(_length, cells)) for cells in zip(*rows, strict=True)]


def _aligned(pieces: Sequence[Line], layout: list[tuple[Column, int]], gap: int) -> Line:
    line: Line = []
    for piece, (column, width) in zip(pieces, layout, strict=True):
        spare = max(0, width - _length(piece))
        before = spare if column.right else 0
        line += (Segment(" " * before), *piece, Segment(" " * (spare - before + gap)))
    return line


def _plain_table(columns: Sequence[Column], rows: Sequence[Sequence[Text]]) -> Iterator[str]:
    """For a pipe, where nothing has a style or wraps. That is several times less work."""
    widths, lines = [0] * len(columns), []
    for row in chain([[column.title for column in columns]], rows):
        cells = [*map(_plain, row)]
        lines.append(line := "\n".join(cells))  # one string takes less room than its cells
        widths = [*map(max, widths, map(len if line.isascii() else cell_len, cells))]
    widths = [min(width, _WIDEST_PADDING) for width in widths]
    aligners = [str.rjust if column.right else str.ljust for column in columns]
    for line in lines:
        cells, padded = line.split("\n"), widths
        if not line.isascii():
            padded = [w + len(cell) - cell_len(cell) for w, cell in zip(widths, cells, strict=True)]
        yield (" " * _GAP).join(map(call, aligners, cells, padded))


def _plain(text: Text) -> str:
    if isinstance(text, tuple):
        return "".join(map(_plain, text))
    return visible(text if isinstance(text, str) else text.text)


class _Layout:
    """Tables are laid out here because rich's own takes seconds for thousands of rows."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.width = console.width if console.is_terminal else None

    def lines(self, block: Block) -> Iterator[Line]:
        match block:
            case Heading(text, level):
                yield from self._wrap(_segments(text, Style(bold=True, underline=level == 1)))
            case Paragraph(text):
                yield from self._wrap(_segments(text))
            case Bullets(items):
                rows = [[_segments("-"), _segments(item)] for item in items]
                yield from self._grid((Column(""), Column("")), rows, gap=1)
            case Facts(facts):
                rows = [[_segments(_label(label)), _segments(text)] for label, text in facts]
                yield from self._grid((Column(""), Column("")), rows)
            case Table(columns, cells) if not (self.width or self.console.color_system):
                yield from ([Segment(line)] for line in _plain_table(columns, cells))
            case Table(columns, cells):
                titles = [_segments(Span(column.title, "dim")) for column in columns]
                yield from self._table(columns, [titles, *([*map(_segments, r)] for r in cells)])
            case CodeBlock(text, language):
                for line in visible_code(text, language).removesuffix("\n").split("\n"):
                    changed = (
                        {"+": "good", "-": "bad"}.get(line[:1]) if language == "diff" else None
                    )
                    yield [Segment(line, _TONES[changed])]
            case ModelMap():
                for runs in map_lines(block, self.width):
                    yield [
                        Segment(text, Style(color="#000000", bgcolor=mark.colour) if mark else None)
                        for text, mark in runs
                    ]

    def _wrap(self, line: Line, width: int | None = None, clip: bool = False) -> list[Line]:
        width = width or self.width
        if self.width is None or width is None or _length(line) <= width:
            return [line]
        if clip:
            return [[*Segment.adjust_line_length(line, width - 1), Segment("…")]]
        text = RichText.assemble(*((segment.text, segment.style or "") for segment in line))
        pieces = text.wrap(self.console, width, overflow="fold")
        for piece in pieces:
            piece.rstrip()
        return [list(piece.render(self.console)) for piece in pieces]

    def _table(self, columns: Sequence[Column], rows: list[list[Line]]) -> Iterator[Line]:
        """If numbers leave no room for the names, each name gets a line above its numbers."""
        natural = _natural_widths(rows)
        crowded = self.width and sum(natural) + _GAP * (len(columns) - 1) > self.width
        if not crowded or columns[0].right or not columns[-1].right:
            yield from self._grid(columns, rows)
            return
        indented = [[[], *row[1:]] for row in rows]
        for row, lines in zip(rows, self._rows(columns, indented, _GAP), strict=True):
            yield from (*self._wrap(row[0]), *lines)

    def _grid(
        self, columns: Sequence[Column], rows: list[list[Line]], gap: int = _GAP
    ) -> Iterator[Line]:
        return chain.from_iterable(self._rows(columns, rows, gap)) if rows else iter(())

    def _rows(
        self, columns: Sequence[Column], rows: list[list[Line]], gap: int
    ) -> Iterator[list[Line]]:
        """The lines of each row."""
        layout = list(zip(columns, self._fit(columns, _natural_widths(rows), gap), strict=True))
        for row in rows:
            cells = [self._wrap(cell, w, c.clip) for cell, (c, w) in zip(row, layout, strict=True)]
            yield [_aligned(pieces, layout, gap) for pieces in zip_longest(*cells, fillvalue=[])]

    def _fit(self, columns: Sequence[Column], natural: list[int], gap: int) -> list[int]:
        """Narrow the previews first, then the widest columns of text."""
        if self.width is None:
            return [min(width, _WIDEST_PADDING) for width in natural]
        widths = [min(width, self.width) for width in natural]
        for _ in range(sum(widths) + gap * (len(widths) - 1) - self.width):
            roomy = [i for i, c in enumerate(columns) if not c.right and widths[i] > _NARROWEST]
            if not roomy:
                break
            widths[max(roomy, key=lambda i: (columns[i].clip, widths[i]))] -= 1
        return widths
