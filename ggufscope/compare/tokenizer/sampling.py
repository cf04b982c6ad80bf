"""Compares the sampling defaults of a GGUF with those of generation_config.json."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gguf import GGUFValueType

from ggufscope.compare.checkpoint.config import Config
from ggufscope.compare.metadata.items import DiffItem, tokenizer_item
from ggufscope.compare.tokenizer.files import GENERATION, TokenizerFiles
from ggufscope.model.edits import Edit
from ggufscope.model.model import Model
from ggufscope.text import shorten

_REAL, _WHOLE = GGUFValueType.FLOAT32, GGUFValueType.INT32


class _Setting(NamedTuple):
    name: str
    """As the converter reads it from generation_config.json."""
    type: GGUFValueType
    default: float | None
    """llama.cpp's, where a GGUF has no key."""
    assumed: float | None = None
    """That of transformers, which leaves a default out when it saves."""


# By the last part of the key.
_SETTINGS = {
    "temp": _Setting("temperature", _REAL, 0.8, 1),
    "top_k": _Setting("top_k", _WHOLE, 40, 50),
    "top_p": _Setting("top_p", _REAL, 0.95, 1),
    "min_p": _Setting("min_p", _REAL, 0.05, 0),
    "penalty_repeat": _Setting("penalty_repeat", _REAL, 1, 1),
    "penalty_last_n": _Setting("penalty_last_n", _WHOLE, 64),
    "xtc_probability": _Setting("xtc_probability", _REAL, 0, 0),
    "xtc_threshold": _Setting("xtc_threshold", _REAL, 0.1),
    "mirostat": _Setting("mirostat", _WHOLE, 0, 0),
    "mirostat_tau": _Setting("mirostat_tau", _REAL, 5),
    "mirostat_eta": _Setting("mirostat_eta", _REAL, 0.1),
    "sequence": _Setting("sequence", GGUFValueType.STRING, None),
}
_PENALTY = "repetition_penalty"
"""What transformers calls `penalty_repeat`. The converter does not read it."""


def compare_sampling(model: Model, files: TokenizerFiles) -> Iterator[DiffItem]:
    """Compare each default that either side gives."""
    config = Config(files.json(GENERATION) or {}).raw
    for part, setting in _SETTINGS.items():
        key, name = f"general.sampling.{part}", setting.name
        field = model.fields.get(key)
        ours = field.value if field else setting.default
        if part == "penalty_repeat" and config.get(name) is None:
            name = _PENALTY
        theirs = config.get(name)
        if theirs is None and not field:
            continue
        has = (
            f"it is {_shown(ours)}" if field else f"it is absent, so llama.cpp uses {_shown(ours)}"
        )
        if theirs is None:
            same = _same(ours, setting.assumed) or _same(ours, setting.default)
            message = f"{has}, and the checkpoint gives no {name}"
            yield tokenizer_item(key, "matches" if same else "not-verified", message)
        elif _same(ours, theirs):
            yield tokenizer_item(key, "matches", f"{_shown(ours)}, as in {GENERATION}")
        elif name == _PENALTY and not field:
            files.notes.append(
                f"{GENERATION} has a {name} of {_shown(theirs)}, which the converter leaves out. "
                f"llama.cpp has a like penalty for its last 64 tokens: {key}."
            )
        else:
            message = f"{has}, and {name} is {_shown(theirs)} in {GENERATION}"
            yield tokenizer_item(key, "differs", message).fixed_by(*_edits(key, setting, theirs))


def _is_number(value: object) -> bool:
    return type(value) in (int, float) and isinstance(value, int | float) and abs(value) < 2**31


def _same(a: object, b: object) -> bool:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return _is_number(a) and _is_number(b) and math.isclose(a, b, rel_tol=1e-6)
    return isinstance(a, str) and a == b


def _shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else shorten(str(value))


def _edits(key: str, setting: _Setting, value: object) -> Iterator[Edit]:
    if setting.type == GGUFValueType.STRING:
        if isinstance(value, str):
            yield Edit.set(key, setting.type, value)
    elif isinstance(value, int | float) and _is_number(value):
        if setting.type == _REAL:
            yield Edit.set(key, _REAL, float(value))
        elif isinstance(value, int):
            yield Edit.set(key, _WHOLE, value)
