"""What a report is made of. Any text goes in as it is; the writers escape it.

Blocks are named tuples because defining a dataclass costs a millisecond of every start-up.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, NamedTuple

from ggufscope.formats.header import Tensor
from ggufscope.model.problems import Problem
from ggufscope.render.pictures import Chart, ModelMap
from ggufscope.text import byte_size

Tone = Literal["good", "warn", "bad", "dim", "strong"]


# Not frozen, which would triple the cost of a cell. Nothing changes one.
@dataclass(slots=True, unsafe_hash=True)
class Span:
    text: str
    tone: Tone | None = None
    code: bool = False
    link: str | None = None
    """The anchor of a heading in the same document."""
    path: str | None = None
    """A file to link to, relative to the document. The writers make a URL of it."""
    value: float | None = None
    """What a table's cell sorts by, where its text is rounded or has a unit."""


def code(text: str) -> Span:
    """For names and values that come from a file."""
    return Span(text, None, True)


def number(text: str, value: float | None, tone: Tone | None = None) -> Span:
    """A table's cell that shows `text` and sorts by `value`. NaN comes first in either order."""
    return Span(text, tone, False, None, None, value)


Text = str | Span | tuple[str | Span, ...]


def spans(text: Text) -> list[Span]:
    pieces = text if isinstance(text, tuple) else (text,)
    return [Span(piece) if isinstance(piece, str) else piece for piece in pieces]


def joined(pieces: Sequence[Text], separator: str = ", ") -> tuple[str | Span, ...]:
    return tuple(span for piece in pieces for span in (Span(separator), *spans(piece)))[1:]


def bar(fraction: float, width: int = 10) -> Span:
    """A bar of block characters, at least a sliver for any share above zero."""
    eighths = max(1, round(min(fraction, 1) * width * 8)) if fraction > 0 else 0
    return Span("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip(), "dim")


class Heading(NamedTuple):
    text: Text
    level: int = 2
    anchor: str | None = None
    """Lowercase letters, digits and underscores. On a page, a level 2 heading with an anchor
    starts a part about one model: tensor names link within their own part."""
    about: str | None = None
    """The anchor of another part, to whose rows the tensor names under this heading link."""


class Paragraph(NamedTuple):
    text: Text


class Bullets(NamedTuple):
    items: Sequence[Text]


class Facts(NamedTuple):
    """Labels with their values."""

    rows: Sequence[tuple[Text, Text]]


class Column(NamedTuple):
    title: str
    right: bool = False
    """Numbers: aligned right, and never wrapped."""
    clip: bool = False
    """A preview: a narrow terminal cuts it short instead of wrapping it."""
    main: bool = False
    """The value that a reader came for: a narrow page keeps it beside the first column.
    If the row's name is not in the first column, mark that column too."""
    total: Literal["count", "bytes"] | None = None
    """A page's filter adds this column up, over the rows that it keeps."""
    page_only: bool = False
    """It is there to sort by, so the terminal and Markdown leave it out."""


class LazyRows(Sequence[Sequence[Text]]):
    """Rows that are made as they are read, so that a long table is never in memory whole."""

    def __init__(self, items: Sequence[Any], row: Callable[[Any], Sequence[Text]]) -> None:
        self._items, self._row = items, row

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Sequence[Text]]:
        return map(self._row, self._items)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._items[index]
        return LazyRows(chosen, self._row) if isinstance(index, slice) else self._row(chosen)


class Table(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Sequence[Text]]
    tensors: Sequence[str] = ()
    """If each row is about one tensor, their names, so that the model map can link to them."""
    totals: int = 0
    """How many of the last rows are totals, which a page neither sorts nor filters."""
    order: str = ""
    """How the rows are ordered, such as "worst first". A page says so until they are sorted."""

    def without_page_columns(self) -> "Table":
        kept = [not column.page_only for column in self.columns]
        if all(kept):
            return self
        rows = LazyRows(self.rows, lambda row: list(compress(row, kept)))
        return self._replace(columns=list(compress(self.columns, kept)), rows=rows)


class CodeBlock(NamedTuple):
    """Lines that keep their layout: a template, a diff, a plot."""

    text: str
    language: str = ""


Block = Heading | Paragraph | Bullets | Facts | Table | CodeBlock | ModelMap
Document = Sequence[Block]
Page = Sequence[Block | Chart]
"""A document for HTML."""


DIMS_NOTE = "Dims are in GGUF order, row length first: [10, 4] is 4 rows of 10."


def percent(part: float, whole: float) -> str:
    return f"{100 * (part / whole):.2f}%" if whole else "-"


def bits(bits_per_weight: float | None, places: int = 2) -> str:
    return "-" if bits_per_weight is None else f"{bits_per_weight:.{places}f}"


def size_text(tensor: Tensor) -> str:
    return byte_size(tensor.nbytes) + " (estimate)" * tensor.size_estimated


def problem_list(problems: Iterable[Problem]) -> list[Block]:
    """Each problem with its remedy, to stand right under a report's title."""
    items = [(Span(p.code, "bad"), f": {p.message}. {p.remedy}") for p in problems]
    return [Bullets(items)] if items else []


def problem_blocks(problems: Iterable[Problem]) -> list[Block]:
    """The same under a heading."""
    listed = problem_list(problems)
    return [Heading("Problems"), *listed] if listed else []
