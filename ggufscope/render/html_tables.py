"""Tables as HTML. On a narrow screen, page.css stacks each row under its name and main value."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from ggufscope.render.document import Column, Table, Text
from ggufscope.render.escape import visible
from ggufscope.render.html_text import inline, safe

_ROWS_A_PIECE = 256
_repeated = lru_cache(maxsize=1024)(safe)


def row_id(position: int, row: int) -> str:
    """`position` is the table's place among the blocks of its page."""
    return f"row-{position}-{row}"


def _roles(columns: Sequence[Column]) -> list[str]:
    """`name`, `main` or nothing, for each column."""
    leading = [index for index, column in enumerate(columns) if column.main]
    name = leading[0] if len(leading) > 1 else 0
    return ["name" if n == name else "main" if n in leading else "" for n in range(len(columns))]


def label_rules(table: Table, position: int) -> Iterator[str]:
    """CSS that gives each cell its column's title, to show when its row is stacked."""
    for n, (column, role) in enumerate(zip(table.columns, _roles(table.columns), strict=True), 1):
        if column.title and not role:
            title = "".join(c if c.isalnum() else f"\\{ord(c):06x} " for c in visible(column.title))
            yield f'#table-{position} td:nth-child({n})::before {{ content: "{title}"; }}\n'


def table_html(table: Table, position: int, *, linked: bool) -> Iterator[str]:
    classes, titles = [], []
    for column, role in zip(table.columns, _roles(table.columns), strict=True):
        names = f"{'number' * column.right} {role}".strip()
        classes.append(f' class="{names}"' if names else "")
        total = f' data-total="{column.total}"' if column.total else ""
        titles.append(f'<th scope="col"{classes[-1]}{total}>{safe(column.title)}</th>')
    name = f' id="table-{position}"' if linked else ""
    order = f"<caption>Order: {safe(table.order)}</caption>" if table.order else ""
    yield (
        f'<div class="table"><table class="data"{name}>{order}'
        f"<thead><tr>{''.join(titles)}</tr></thead>\n<tbody>"
    )

    named = len(table.tensors) if linked else 0
    openings = [f"<td{style}" for style in classes]
    lines = (
        _row(row_id(position, number) if number < named else "", openings, row, linked)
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
            line += f"{opening}>{_repeated(cell)}</td>"
        elif isinstance(cell, tuple) or (value := cell.value) is None:
            line += f"{opening}>{inline(cell, linked)}</td>"
        elif isinstance(value, int):
            line += f'{opening} data-v="{value}">{inline(cell, linked)}</td>'
        else:  # nine digits tell float32 values apart
            line += f'{opening} data-v="{value:.9g}">{inline(cell, linked)}</td>'
    return line + "</tr>\n"
