"""Strict JSON from typed results."""

import dataclasses
import json
import math
import re
from collections.abc import Iterator, Mapping
from enum import Enum
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufscope.render.escape import ACTIVE_BEYOND_ASCII, no_ci_commands, spell

SCHEMA_VERSION = 1
_TOKENS_AT_ONCE = 2**16


def report_json(result: object) -> str:
    """A command's whole output, from a mapping or a dataclass."""
    return "".join(report_pieces(result))


def report_pieces(result: object) -> Iterator[str]:
    """The same in pieces, so that neither the text nor an array's numbers are in memory whole."""
    tokens = _encoder(2).iterencode({"schema_version": SCHEMA_VERSION, **_strict(result)})
    while piece := "".join(islice(tokens, _TOKENS_AT_ONCE)):  # no string is cut in two
        yield _harmless(piece)
    yield "\n"


def json_text(value: object, indent: int | None = None) -> str:
    return _harmless(_encoder(indent).encode(_strict(value)))


def _encoder(indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(indent=indent, ensure_ascii=False, allow_nan=False, default=_items)


def _items(array: NDArray[Any]) -> Any:
    """An array is unpacked a row at a time, as it is written."""
    if array.ndim > 1:
        return list(array)
    return array.tolist() if np.isfinite(array).all() else _strict(array.tolist())


def _harmless(text: str) -> str:
    if not text.isascii() or "\x7f" in text:
        text = re.sub(ACTIVE_BEYOND_ASCII, _escape, text)
    return no_ci_commands(text, "\\u{:04x}")


def _escape(match: re.Match[str]) -> str:
    # A lone surrogate is not valid in JSON text, so an invalid byte is spelled out instead.
    point = ord(match[0])
    return "\\" + spell(match) if 0xD800 <= point <= 0xDFFF else f"\\u{point:04x}"


def _strict(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _strict(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {f.name: _strict(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return [_strict(item) for item in value]
