"""Writes a document as GitHub-flavoured Markdown."""

import re
from collections.abc import Sequence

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
from ggufscope.render.escape import no_ci_commands, url, visible, visible_code
from ggufscope.render.pictures import ModelMap, map_lines

# Inline markup, an underscore that is not inside a word, and the start of an automatic link.
_MARKUP = re.compile(r"[\\`*\[\]<>&$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
# Most cells are numbers and words, which need none of the work below.
_PLAIN = re.compile(r"(?:\(~)?[0-9A-Za-z ,()%-]*")
_BLOCK_START = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[-+=]|::))")
# One long cell should not pad every other row.
_WIDEST_PADDING = 48


def markdown(document: Document) -> str:
    return no_ci_commands("\n\n".join(map(_block, document)) + "\n")


def _block(block: Block) -> str:
    match block:
        case Heading(text, level, anchor):
            title = f'<a name="{anchor}">{_inline(text)}</a>' if anchor else _inline(text)
            return f"{'#' * level} {title}"
        case Paragraph(text):
            return _line(text)
        case Bullets(items):
            return "\n".join(f"- {_line(item)}" for item in items)
        case Facts(rows):
            return _table((Column("Property"), Column("Value")), rows)
        case Table():
            table = block.without_page_columns()
            return _table(table.columns, table.rows)
        case CodeBlock(text, language):
            fence = _backticks(text, least=3)
            body = visible_code(text, language).removesuffix("\n")
            return f"{fence}{language}\n{body}\n{fence}"
        case ModelMap():
            lines = ("".join(text for text, _ in line).rstrip() for line in map_lines(block, None))
            return _block(CodeBlock("\n".join(lines), "text"))


def _line(text: Text) -> str:
    return _BLOCK_START.sub(r"\g<0>\\", _inline(text).lstrip(" "), count=1)


def _inline(text: Text) -> str:
    if isinstance(text, str) and _PLAIN.fullmatch(text):
        return text
    if isinstance(text, Span) and text.code:
        return _span(text, escape_tildes=False)
    pieces = spans(text)
    # A lone tilde, as in `~4M`, cannot strike anything through.
    tildes = sum(piece.text.count("~") for piece in pieces) > 1
    return "".join(_span(piece, tildes) for piece in pieces)


def _span(span: Span, escape_tildes: bool) -> str:
    text = visible(span.text)
    if span.code and text:
        fence = _backticks(text, least=1)
        # A renderer strips one space from each end, unless there is nothing but spaces.
        pad = " " if text.strip(" ") and (text[0] in "` " or text[-1] in "` ") else ""
        text = f"{fence}{pad}{text}{pad}{fence}"
    else:
        text = _MARKUP.sub(r"\\\g<0>", text)
        text = text.replace("~", "\\~") if escape_tildes else text
        if span.tone in ("strong", "bad") and text[:1].isalnum() and text[-1].isalnum():
            text = f"**{text}**"
    return f"[{text}]({url(span.link, span.path)})" if span.link or span.path else text


def _backticks(text: str, least: int) -> str:
    fence = "`" * least
    return max(re.findall("`+", text), key=len) + "`" if fence in text else fence


def _table(columns: Sequence[Column], rows: Sequence[Sequence[Text]]) -> str:
    cells = [
        [_inline(cell).replace("|", "\\|") for cell in row]
        for row in ([column.title for column in columns], *rows)
    ]
    widths = [min(max(3, *map(len, same)), _WIDEST_PADDING) for same in zip(*cells, strict=True)]
    layout = list(zip(columns, widths, strict=True))
    cells.insert(1, ["-" * (width - 1) + (":" if c.right else "-") for c, width in layout])
    line = " | ".join(f"{{:{'>' if column.right else '<'}{width}}}" for column, width in layout)
    return "\n".join(f"| {line.format(*row)} |" for row in cells)
