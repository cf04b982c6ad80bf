"""Values and numbers as every view shows them."""

from collections.abc import Iterable

import numpy as np
from gguf import GGUFValueType

from ggufscope.analysis.summary import SHORT_ARRAY
from ggufscope.formats.header import Field, Value
from ggufscope.formats.strings import StringArray
from ggufscope.model.problems import Problem
from ggufscope.render.document import Block, Bullets, Heading, Span
from ggufscope.text import shorten

DIMS_NOTE = "Dims are in GGUF order, row length first: [10, 4] is 4 rows of 10."
_PREVIEW_ITEMS = 5
_SHORT_STRING_ARRAY = 16


def percent(part: float, whole: float) -> str:
    return f"{100 * (part / whole):.2f}%" if whole else "-"


def bits(bits_per_weight: float | None, places: int = 2) -> str:
    return "-" if bits_per_weight is None else f"{bits_per_weight:.{places}f}"


def number_text(number: object, value_type: GGUFValueType) -> str:
    """The shortest text that reads back as the same number of that type."""
    if value_type is GGUFValueType.BOOL:
        return "true" if number else "false"
    is_f32 = value_type is GGUFValueType.FLOAT32 and isinstance(number, float)
    return repr(float(str(np.float32(number)))) if is_f32 else str(number)  # type: ignore[arg-type]


def value_text(field: Field, longest: int = 60) -> str:
    """A key's value on one line: long strings shortened, short arrays whole."""
    if isinstance(field.value, str):
        return shorten(field.value, longest)
    return _item_text(field.value, field.types[-1])


def _item_text(value: Value, value_type: GGUFValueType) -> str:
    if isinstance(value, str):
        return f'"{shorten(value, 40)}"'
    if isinstance(value, int | float):
        return number_text(value, value_type)
    most = _SHORT_STRING_ARRAY if isinstance(value, StringArray | list) else SHORT_ARRAY
    shown = value[: most if len(value) <= most else _PREVIEW_ITEMS]
    items = shown.tolist() if isinstance(shown, np.ndarray) else shown
    rest = ", …" if len(shown) < len(value) else ""
    return f"[{', '.join(_item_text(item, value_type) for item in items)}{rest}]"


def problem_blocks(problems: Iterable[Problem]) -> list[Block]:
    items = [(Span(p.code, "bad"), f": {p.message}. {p.remedy}") for p in problems]
    return [Heading("Problems"), Bullets(items)] if items else []
