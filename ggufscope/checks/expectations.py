"""A key's value, set against the text that a person gave for it."""

import json
from typing import Any, NamedTuple

import numpy as np
from gguf import GGUFValueType, Keys

from ggufscope.errors import UsageError
from ggufscope.formats.ggml_types import file_type_label
from ggufscope.formats.header import Field, plain, value_text
from ggufscope.sizes import read_count
from ggufscope.text import shorten

_QUOTES = ('""', "''", "“”", "‘’")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SHORT_TEXT = 60
_AROUND = 20


def unmet(field: Field, expected: str, source: str) -> str:
    """What differs, or nothing. Raises UsageError if the text can be no value of the key."""
    bare = _unquoted(expected.strip())
    if isinstance(field.value, str):
        return "" if field.value in (expected, bare) else _text_difference(field, expected)
    label = _label(field)
    if bare.upper() == label:
        return ""
    wanted = _read(bare, field)
    if wanted is None and field.key != Keys.General.FILE_TYPE:
        form = "JSON, such as [1, 2]" if field.items is not None else "8192, 8k, 1e-5 or true"
        cause = f"expect: {field.key} is {field.type_text}, and cannot be '{shorten(expected)}'"
        raise UsageError(cause, source=source, remedy=f"Write the value as {form}.")
    if plain(field.value) == wanted:
        return ""
    found = value_text(field) + (f" ({label})" if label else "")
    spelled = f" ({wanted:,.0f})" if bare[-1:].isalpha() and read_count(bare) else ""
    return f"{field.key} is {found}, expected {shorten(expected)}{spelled}"


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] + text[-1] in _QUOTES else text


def _label(field: Field) -> str | None:
    labelled = field.key == Keys.General.FILE_TYPE and isinstance(field.value, int)
    return file_type_label(plain(field.value)) if labelled else None


def _read(text: str, field: Field) -> Any:
    if field.type is GGUFValueType.BOOL and text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    try:
        count = read_count(text)
        wanted = json.loads(text) if count is None else count
        if field.types[-1] is GGUFValueType.FLOAT32:
            with np.errstate(over="ignore"):
                return np.asarray(wanted, np.float32).tolist()
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    return wanted


def _text_difference(field: Field, expected: str) -> str:
    if long := first_difference(str(field.value), expected):
        return (
            f"{field.key} differs from {long.place}: it has {long.found}, expected {long.expected}"
        )
    return f"{field.key} is {value_text(field)}, expected {expected}"


class Divergence(NamedTuple):
    """Where two texts part, and each one's words there."""

    place: str
    found: str
    expected: str


def first_difference(found: str, expected: str) -> Divergence | None:
    """None if both are short enough to show whole."""
    if max(len(found), len(expected)) <= _SHORT_TEXT and "\n" not in found + expected:
        return None
    pairs = enumerate(zip(found, expected, strict=False))
    at = next((n for n, (a, b) in pairs if a != b), min(len(found), len(expected)))
    line, column = found.count("\n", 0, at) + 1, at - found.rfind("\n", 0, at)
    place = f"line {line:,}, column {column:,}"
    return Divergence(place, _excerpt(found, at), _excerpt(expected, at))


def _excerpt(text: str, at: int) -> str:
    start, stop = max(0, at - _AROUND), at + 2 * _AROUND
    quoted = json.dumps(text[start:stop], ensure_ascii=False)
    return "…" * (start > 0) + quoted + ("…" if stop < len(text) else " and then ends")
