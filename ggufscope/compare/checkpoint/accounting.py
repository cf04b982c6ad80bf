"""Accounts for the settings of a checkpoint that no GGUF key holds.

Each is fixed in llama.cpp and compared with that value, or known to be harmless, or unknown.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ggufscope.architectures import conversion as record
from ggufscope.architectures.converting import harmless
from ggufscope.architectures.converting.config_classes import fields_of_architecture
from ggufscope.architectures.positions import ROTARY
from ggufscope.compare.checkpoint.config import ConfigScope
from ggufscope.compare.metadata.items import DiffItem, setting_item
from ggufscope.text import ranges, shorten

RELATIVE = 1e-6
"""How near two numbers must be. A GGUF holds float32."""
MAX_UNKNOWN = 50
"""Any more unknown settings in one file are only counted."""

# llama.cpp's GELU is the tanh form, which is within 0.0005 of the exact one.
_SYNONYMS = {
    "swish": "silu",
    **dict.fromkeys(
        ("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python", "gelu_accurate"), "gelu"
    ),
}
_NO_REMEDY = "No GGUF can mend this: --run measures the effect, and --ignore accepts it"


def agree(a: Any, b: Any) -> bool:
    """Whether two settings mean the same. Null is the same as false, and as no limit."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(agree, a, b))
    if isinstance(a, str) and isinstance(b, str):
        return _SYNONYMS.get(a, a) == _SYNONYMS.get(b, b)
    if a is None or b is None:
        return (b if a is None else a) in (None, False, math.inf)
    if all(isinstance(x, int | float) and abs(x) < 2**63 for x in (a, b)):
        return math.isclose(a, b, rel_tol=RELATIVE)
    return bool(a == b)


class Accounting:
    """Use it last: what `scope` has read by then has been compared."""

    def __init__(
        self, conversion: record.Conversion, scope: ConfigScope, layers: Sequence[int]
    ) -> None:
        self.conversion, self.scope, self.layers = conversion, scope, layers
        self.architecture = scope.parameters.model.architecture
        parts = conversion.all(record.Unused)
        self.unused = _pattern(part for part in parts if scope.apart().value(part.when))
        self.named: set[str] = set()

    def items(self, section: str = "") -> Iterator[DiffItem]:
        """With a `section`, only settings whose names begin with it can be unknown."""
        for fixed in self.conversion.all(record.Fixed):
            yield from self._fixed(fixed)
        for part in self.conversion.all(record.Unsupported):
            if any(self.scope.at(layer).value(part.when) for layer in self.layers):
                self.named.add(part.name)
                yield setting_item(part.name, "differs", f"{part.reason}. {_NO_REMEDY}")
        yield from self._others(section)

    def _fixed(self, fixed: record.Fixed) -> Iterator[DiffItem]:
        scopes = {layer: self.scope.at(layer) for layer in self.layers}
        pairs = {n: (s.value(fixed.option), s.value(fixed.value)) for n, s in scopes.items()}
        pairs = {layer: pair for layer, pair in pairs.items() if None not in pair}
        if pairs:
            wrong = [layer for layer, pair in pairs.items() if not agree(*pair)]
            layer = (wrong or list(pairs))[0]
            where = f" in block {shorten(ranges(wrong))}" * (0 < len(wrong) < len(pairs))
            yield self._against(scopes[layer].origin(fixed.option), *pairs[layer], where)

    def _against(self, place: str, value: Any, used: Any, where: str = "") -> DiffItem:
        stated = self.scope.config.find(place)[1] is not None or "," in place
        source = "config.json has" if stated else "transformers defaults to"
        both = f"{source} {_text(value)}{where}, and llama.cpp runs {self.architecture} with"
        if agree(value, used):
            return setting_item(place, "matches", f"{both} the same")
        return setting_item(place, "differs", f"{both} {_text(used)}. {_NO_REMEDY}")

    def _others(self, section: str) -> Iterator[DiffItem]:
        config, read = self.scope.config, self._read()
        spellings = self._other_spellings()
        fields = config.defaults or fields_of_architecture(self.architecture)
        unknown = {}
        for name, place, value in config.settings():
            inner = name.removeprefix(section) if section else name.split("_config.", 1)[-1]
            if _is_empty(value) or not name.startswith(section) or place in read:
                continue
            if name.startswith("rope.") and self._has_no_rope():
                continue
            if self.unused.fullmatch(name) or place in config.unusable or name in self.named:
                continue
            if inner != name and _ANY_FILE.fullmatch(inner):
                continue
            if place in spellings:
                if not any(agree(value, other) for other in spellings[place].values()):
                    others = " and ".join(spellings[place])
                    message = f"config.json has {_text(value)}, but {others} was compared instead"
                    yield setting_item(place, "not-verified", message)
            elif name in fields:
                yield self._against(place, value, fields[name])
            else:
                unknown[place] = value
        yield from _unknown_items("config.json", unknown)

    def _has_no_rope(self) -> bool:
        spec = self.scope.parameters.spec
        return spec is not None and spec.position.scheme not in ROTARY

    def _read(self) -> set[str]:
        """Return the places that were read. An entry of a list stands for the list."""
        return {*self.scope.used, *(re.sub(r"\.\d+$", "", place) for place in self.scope.used)}

    def _other_spellings(self) -> dict[str, dict[str, Any]]:
        """For each other name of a setting that was read, return what was read instead."""
        find, found = self.scope.config.find, dict[str, dict[str, Any]]()
        for place, option in self.scope.used.items():
            for name in option.spellings:
                found.setdefault(find(name)[0], {})[place] = find(option.name)[1]
        return found


def unknown_settings(
    filename: str, config: Mapping[str, Any], known: str = ""
) -> Iterator[DiffItem]:
    """Name the settings of another of the checkpoint's files that are not known to be harmless."""
    pattern = _pattern((*harmless.ANY_FILE, harmless.unused(known)))
    left = {k: v for k, v in config.items() if not (_is_empty(v) or pattern.fullmatch(k))}
    return _unknown_items(filename, left)


def _unknown_items(filename: str, settings: Mapping[str, Any]) -> Iterator[DiffItem]:
    advice = "--run tests it, and --ignore accepts it"
    for name in list(settings)[:MAX_UNKNOWN]:
        message = f"{filename} has {_text(settings[name])}, and its effect is not known here"
        yield setting_item(shorten(name), "not-verified", f"{message}. {advice}")
    if (more := len(settings) - MAX_UNKNOWN) > 0:
        yield setting_item(filename, "not-verified", f"it has {more:,} more unknown settings")


def _pattern(parts: Iterable[record.Unused]) -> re.Pattern[str]:
    return re.compile("|".join(part.pattern for part in parts))


_ANY_FILE = _pattern(harmless.ANY_FILE)


def _is_empty(value: Any) -> bool:
    return value is None or value in ([], {})


def _text(value: Any) -> str:
    try:
        return shorten(json.dumps(value, ensure_ascii=False))
    except (RecursionError, ValueError):  # nested too deep, or a number with too many digits
        return "a value too large to show"
