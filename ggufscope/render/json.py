"""Strict JSON from typed results."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np

from ggufscope.render.escape import ACTIVE_BEYOND_ASCII, no_ci_commands, spell

SCHEMA_VERSION = 1


def report_json(result: object) -> str:
    """A command's whole output, from a mapping or a dataclass."""
    return json_text({"schema_version": SCHEMA_VERSION, **_strict(result)}, indent=2) + "\n"


def json_text(value: object, indent: int | None = None) -> str:
    text = json.dumps(_strict(value), indent=indent, ensure_ascii=False, allow_nan=False)
    return no_ci_commands(re.sub(ACTIVE_BEYOND_ASCII, _escape, text), "\\u{:04x}")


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
    if isinstance(value, np.ndarray | np.generic):
        return _strict(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {f.name: _strict(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return [_strict(item) for item in value]
