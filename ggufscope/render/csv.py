"""Writes a table as CSV, for scripts and spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from ggufscope.render.escape import no_ci_commands, visible

Field = str | int | float | None

# Where a spreadsheet would start a formula. In many locales a semicolon starts a cell too.
_FORMULA = r'(?:^|(?<=;))(?=[\s"]*[-=+@＝＋－＠])'


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[Field]]) -> str:
    """One line for each row. `None` is empty; an apostrophe keeps text from being a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_field, columns))
    writer.writerows(map(_field, row) for row in rows)
    return no_ci_commands(text.getvalue())


def _field(value: Field) -> Field:
    return re.sub(_FORMULA, "'", visible(value)) if isinstance(value, str) else value
