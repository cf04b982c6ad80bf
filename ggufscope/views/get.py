"""`get`: one value, exactly."""

from typing import Any

import numpy as np
from gguf import GGUFValueType

from ggufscope.formats.header import Field, Value
from ggufscope.formats.preview import number_text
from ggufscope.render.json import json_text


def pick(field: Field, indexes: list[int] | None) -> Any:
    """The value, one item of it, or a list of several items."""
    if indexes is None or (items := field.items) is None:
        return field.value
    picked = (
        items[indexes].tolist() if isinstance(items, np.ndarray) else [items[i] for i in indexes]
    )
    return picked[0] if len(indexes) == 1 else picked


def exact_text(value: Value, value_type: GGUFValueType) -> str:
    """A string as it is stored, with nothing added; anything else as one line."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return number_text(value, value_type) + "\n"
    return json_text(value) + "\n"
