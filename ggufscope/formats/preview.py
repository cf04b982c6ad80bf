"""Metadata values on one line, for reports and messages."""

import numpy as np
from gguf import GGUFValueType

from ggufscope.formats.header import Field, Value
from ggufscope.formats.strings import StringArray
from ggufscope.text import shorten

SHORT_ARRAY = 512
"""Arrays up to this long are shown whole: it covers one value per layer of any model."""
_SHORT_STRING_ARRAY = 16
_PREVIEW_ITEMS = 7


def number_text(number: float, value_type: GGUFValueType) -> str:
    """The shortest text that reads back as the same number of that type."""
    if value_type is GGUFValueType.BOOL:
        return "true" if number else "false"
    return str(float(str(np.float32(number))) if value_type is GGUFValueType.FLOAT32 else number)


def value_text(field: Field, longest: int = 60) -> str:
    """Long strings shortened, and short arrays whole."""
    if isinstance(field.value, str):
        return shorten(field.value, longest)
    # Nested arrays need not share a type, so their numbers are shown as they are.
    return _item_text(field.value, field.types[:2][-1])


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
