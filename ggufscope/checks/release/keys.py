"""Says in one line how a key differs between two GGUFs."""

import json

from ggufscope.checks.expectations import first_difference
from ggufscope.checks.loader.wording import quoted
from ggufscope.compare.keys import compare_keys
from ggufscope.formats.header import Field, value_text
from ggufscope.text import plural, shorten

MOST_KEYS = 20
"""Further keys that differ share one finding."""


def key_difference(own: Field | None, other: Field | None) -> str:
    """The words between the key's name and "in OTHER_FILE"."""
    if own and other and isinstance(own.value, str) and isinstance(other.value, str):
        if long := first_difference(own.value, other.value):
            return f"differs from {long.place}: it has {long.found}, against {long.expected}"
    elif own and other and own.items is not None and other.items is not None:
        if len(own.items) != len(other.items):
            return f"has {plural(len(own.items), 'item')}, against {len(other.items):,}"
        for found in compare_keys({own.key: own}, {own.key: other}):
            for first in found.items[:1]:
                a, b = (shorten(json.dumps(v, ensure_ascii=False)) for v in (first.a, first.b))
                count = plural(found.changed_items, "item")
                return f"differs in {count}: item {first.index} is {a}, against {b}"
    if own and other and _shown(own) == _shown(other) and own.types != other.types:
        return f"is {own.type_text}, but {other.type_text}"
    return f"is {_shown(own)}, but {_shown(other)}"


def _shown(field: Field | None) -> str:
    if field is None:
        return "absent"
    return quoted(field.value) if isinstance(field.value, str) else value_text(field)
