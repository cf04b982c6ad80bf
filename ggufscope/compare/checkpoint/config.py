"""config.json, in the older and newer spellings of transformers. Any value may be anything."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ggufscope.architectures.converting.config_classes import fields_of_type
from ggufscope.architectures.converting.options import Default, IsField, Option
from ggufscope.architectures.formula import Formula, Operand, Variable, formula
from ggufscope.model.hyperparameters import Hyperparameters

_NESTINGS = ("text_config", "llm_config", "lm_config", "thinker_config", "language_config", "lfm")
# thinker_config.text_config.rope_parameters.full_attention.long_factor[0]
_DEEPEST_SETTING = 6
_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]*)?([eE][-+]?[0-9]+)?")
# These say nothing of scaling, so `rope_scaling` leaves them in force.
_UNSCALED = ("rope_theta", "partial_rotary_factor", "mrope_section")
# Older configs have these beside the RoPE parameters, not among them.
_ROPE_AT_TOP = ("rope_theta", "partial_rotary_factor", "original_max_position_embeddings")
# The objects whose members are settings in their own right.
_SECTIONS = ("attn_config", "ffn_config", "linear_attn_config", "vision_config")

_Found = tuple[str, Any]
"""Where a setting is, and its value."""


def mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_meant(value: Any, depth: int = _DEEPEST_SETTING) -> Any:
    """A config that has been through YAML or a spreadsheet has `"1e-05"` or `576.0`."""
    if isinstance(value, dict) and value.get("__float__") in ("Infinity", "-Infinity", "NaN"):
        return float(value["__float__"])  # as transformers 5 writes what JSON lacks
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = int(value) if value.lstrip("-").isdecimal() else float(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if depth and isinstance(value, dict):
        return {name: _as_meant(item, depth - 1) for name, item in value.items()}
    if depth and isinstance(value, list):
        return [_as_meant(item, depth - 1) for item in value]
    return value


def _fits(value: object, kind: type) -> bool:
    if kind is float:
        return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 2**63
    return value in (0, 1) if kind is bool else isinstance(value, kind)


class Config:
    def __init__(self, raw: dict[str, Any]) -> None:
        self.raw: dict[str, Any] = _as_meant(raw)
        """With the language model's settings brought to the top."""
        outer_type = self.raw.get("model_type")
        for nesting in _NESTINGS:
            inner = mapping(self.raw.get(nesting))
            self.raw |= inner | mapping(inner.get("text_config"))
        self.defaults = fields_of_type(self.raw.get("model_type")) or fields_of_type(outer_type)
        """The fields of its class in transformers; none if the `model_type` is not known."""
        if self.raw.get("use_sliding_window", self.defaults.get("use_sliding_window")) is False:
            self.raw["sliding_window"] = None
        self.unusable: dict[str, str] = {}
        """The settings that were asked for, and hold text in place of a number or a switch."""

        rope, scaling = self._ropes("rope_parameters"), self._ropes("rope_scaling")
        self.base_at_risk = bool(scaling) and "rope_theta" in rope.keys() - {*scaling, *self.raw}
        """transformers drops `rope_parameters` whole when there is a `rope_scaling`."""
        if scaling:
            rope = {name: found for name, found in rope.items() if name in _UNSCALED} | scaling
        elif not rope:
            usual = mapping(self.defaults.get("rope_parameters"))
            self.defaults = {**self.defaults, **{f"rope.{name}": v for name, v in usual.items()}}
        self._groups = {
            "rope": {name: (name, self.raw.get(name)) for name in _ROPE_AT_TOP} | rope,
            "local_rope": self._ropes("rope_parameters", "sliding_attention", nested=True),
        }

    def _ropes(
        self, name: str, blocks: str = "full_attention", nested: bool = False
    ) -> dict[str, _Found]:
        found = mapping(self.raw.get(name))
        if nested or blocks in found:
            name, found = f"{name}.{blocks}", mapping(found.get(blocks))
        return {key: (f"{name}.{key}", value) for key, value in found.items() if value is not None}

    def find(self, path: str) -> _Found:
        """The value is None if there is none."""
        top, _, rest = path.partition(".")
        if top in self._groups:
            return self._groups[top].get(rest, (path, None))
        value: Any = self.raw
        for step in path.split("."):
            listed = isinstance(value, list) and step.isdecimal()
            value = _entry(value, int(step)) if listed else mapping(value).get(step)
        return path, value

    def default(self, path: str) -> _Found:
        """Return what transformers takes for a setting, unless the config has it, even as null."""
        name = path.removeprefix("rope.") if path.removeprefix("rope.") in _ROPE_AT_TOP else path
        outer, _, last = name.rpartition(".")
        if last in (mapping(self.raw.get(outer)) if outer else self.raw):
            return name, None
        return name, self.defaults.get(path, self.defaults.get(name))

    def settings(self) -> Iterator[tuple[str, str, Any]]:
        """Yield each setting that is in force: its name as an option, its place and its value."""
        for group, members in self._groups.items():
            for name, (place, value) in members.items():
                yield f"{group}.{name}", place, value
        for name, value in self.raw.items():
            if name in (*_NESTINGS, "rope_parameters", "rope_scaling") and isinstance(value, dict):
                continue
            if name in _SECTIONS and isinstance(value, dict):
                yield from ((f"{name}.{key}", f"{name}.{key}", v) for key, v in value.items())
            elif name not in _ROPE_AT_TOP:
                yield name, name, value

    def read(self, option: Option, layer: int) -> _Found:
        place, value = (self.default if isinstance(option, Default) else self.find)(option.name)
        if isinstance(value, list) and option.kind is not object:
            value = _entry(value, layer)
        if _fits(value, option.kind):
            return place, value
        if isinstance(value, str) and not isinstance(option, Default):
            self.unusable[place] = value
        return place, None


def _entry(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else None


@dataclass(frozen=True, slots=True)
class ConfigScope:
    """Evaluates formulas over a config's options and the keys of its GGUF."""

    config: Config
    parameters: Hyperparameters
    layer: int = 0
    given: Mapping[str, Any] = field(default_factory=dict)
    """Other variables, by name."""
    used: dict[str, Option] = field(default_factory=dict)
    """The places in the config that have been read, and as what."""

    def __call__(self, variable: Variable, /) -> Any:
        if isinstance(variable, Option):
            place, value = self.config.read(variable, self.layer)
            if value is not None:
                self.used[place] = variable
            return value
        if isinstance(variable, IsField):
            return variable.name in self.config.defaults if self.config.defaults else None
        if variable.name in self.given:
            return self.given[variable.name]
        return self.parameters.evaluate(variable, self.layer)

    def at(self, layer: int, /) -> "ConfigScope":
        return replace(self, layer=layer)

    def apart(self) -> "ConfigScope":
        """Return a scope that keeps its own record of what is read."""
        return replace(self, used={})

    def value(self, operand: Operand) -> Any:
        """None if it is unknown."""
        return formula(operand).evaluate(self)

    def count(self, operand: Operand) -> int:
        """0 if it is unknown, or no count."""
        value = self.value(operand)
        return value if isinstance(value, int) and value > 0 else 0

    def origin(self, value: Formula) -> str:
        """The settings that give this formula its value: the numbers, if there are any."""
        fresh = self.apart()
        fresh.value(value)
        numbers = [place for place, option in fresh.used.items() if option.kind is float]
        return ", ".join(numbers or fresh.used)
