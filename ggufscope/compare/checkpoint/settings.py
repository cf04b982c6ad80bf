"""Compares a checkpoint's config.json with the hyperparameters that llama.cpp will use."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from gguf import GGUFValueType

from ggufscope.architectures import conversion as record
from ggufscope.architectures import keys, spec_for
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.converting import options
from ggufscope.architectures.converting.common import GATING, GATINGS
from ggufscope.architectures.converting.rope import KNOWN_ROPE
from ggufscope.architectures.formula import NEVER
from ggufscope.architectures.keys import Form, Key
from ggufscope.compare.checkpoint.config import ConfigScope
from ggufscope.compare.metadata.items import (
    DiffItem,
    SettingValues,
    hyperparameter_item,
    setting_item,
)
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.model.hyperparameters import SECTION_COUNT, Hyperparameter
from ggufscope.text import ranges, shorten

# The file holds float32.
_RELATIVE = 1e-6
# Many models with an architecture of their own give one of these as their model_type.
_BORROWED_TYPES = ("llama", "qwen2", "qwen3")


class SettingsComparison:
    def __init__(self, conversion: record.Conversion, scope: ConfigScope) -> None:
        self.conversion, self.scope, self.parameters = conversion, scope, scope.parameters
        self.model = scope.parameters.model
        # What an absent key means is known only where the conversion is.
        self.known = bool(scope.value(conversion.known))
        stated = scope.count(options.NUM_HIDDEN_LAYERS) or MAX_LAYERS
        self.layers = (self.parameters.layers or range(1))[:stated]
        self.windows = next(iter(conversion.all(record.Windows)), None)

    def hyperparameters(self) -> Iterator[DiffItem]:
        """Compare each setting that config.json gives and that has a GGUF key."""
        expected = {each.key.name: each for each in self.conversion.all(record.Expect)}
        base = expected.get(keys.ROPE_FREQ_BASE.name)
        rotates = base is not None and self.scope.value(base.value) is not None
        wanted = self.windows and [self.scope.at(n).value(self.windows.blocks) for n in self.layers]
        if wanted and set(wanted) == {False}:
            del expected[keys.SLIDING_WINDOW.name]
        for name, each in expected.items():
            if (rotates or not name.startswith("rope.")) and self._matters(each):
                yield from self._compare(each)
        if self.windows and wanted and None not in wanted:
            yield from self._sliding_blocks(self.windows, wanted)

    def arrays(self, arrays: Mapping[str, Mapping[int, TensorRef]]) -> Iterator[DiffItem]:
        """Compare the keys that are made from tensors. This reads their values."""
        for name, refs in arrays.items():
            found = self.parameters[replace(keys.real(name).per_layer(), prefixed=False)]
            values = {n: s.values for n, s in sorted(refs.items()) if s.values and s.values.size}
            pairs = {n: (found.at(n), float(v.read(0, 1)[0])) for n, v in values.items()}
            if pairs:
                yield _result(found, refs[min(pairs)].sources[0], pairs)

    def unsupported(self) -> Iterator[DiffItem]:
        """Report what the config asks for, and no key can hold."""
        for fixed in self.conversion.all(record.Fixed):
            if (value := self.scope.value(fixed.option)) not in (None, *fixed.values):
                given, used = (json.dumps(each) for each in (value, fixed.values[0]))
                message = (
                    f"config.json has {shorten(given)}, and llama.cpp runs every "
                    f"{self.model.architecture} model with {used}"
                )
                yield setting_item(self.scope.origin(fixed.option), "differs", message)
        if other := self._other_architecture():
            message = (
                f"config.json describes a {other} model, and the GGUF is {self.model.architecture}."
                f" Whatever llama.cpp does only for {other} is left out. If `architectures` was "
                "edited to get past the converter, put it back and use a newer converter"
            )
            yield setting_item("model_type", "not-verified", message)
        if not self.scope.value(KNOWN_ROPE):
            kind = shorten(self.scope.value(options.ROPE_TYPE))
            message = f'the RoPE type "{kind}" is not known here, so scaling was not compared'
            yield setting_item(self.scope.origin(options.ROPE_TYPE), "not-verified", message)

    def _other_architecture(self) -> str | None:
        """Return the architecture that `model_type` names, if it is not the GGUF's.

        Granite and SmolLM3 have a Llama's tensors, and compute something else with them.
        """
        named, own = self.scope.value(options.MODEL_TYPE), self.model.architecture or ""
        if not (named and self.known and self.parameters.spec) or named in _BORROWED_TYPES:
            return None
        spellings = [named.replace("_", joiner) for joiner in ("_", "-", "")]
        if any(spelling in own for spelling in spellings):
            return None
        return next(filter(spec_for, spellings), None)

    def notes(self) -> Iterator[str]:
        scope, name = self.scope, shorten(self.model.architecture or "")
        if scope.config.base_at_risk:
            yield (
                "config.json has rope_theta only in rope_parameters, and transformers drops "
                "those when there is a rope_scaling. Copy rope_theta into rope_scaling."
            )
        window, context = (
            scope.count(options.SLIDING_WINDOW),
            scope.count(options.MAX_POSITION_EMBEDDINGS),
        )
        local = (scope.at(n).value(options.LAYER_TYPE) for n in self.layers)
        slides = any(kind in (None, "sliding_attention") for kind in local)
        unapplied = self.known and not self.windows and not self._stored(keys.SLIDING_WINDOW)
        if 0 < window < context and slides and unapplied:
            yield (
                f"config.json has a sliding window of {window:,} tokens, and llama.cpp has none "
                f"for {name}. Past that length the output will differ."
            )
        folded = any(self.conversion.all(record.FoldedRope))
        if scope.value(options.ROPE_TYPE) == "dynamic" and not folded:
            yield (
                "config.json has dynamic RoPE scaling, and llama.cpp has none. Past the "
                "context length the output will differ."
            )

    def _stored(self, key: Key) -> bool:
        return key.full_name(self.model.architecture or "") in self.model.fields

    def _matters(self, expect: record.Expect) -> bool:
        if self._stored(expect.key):
            return True
        spec = self.parameters.spec
        read = spec is not None and expect.key.name in spec.keys_by_name
        needed = read and self.parameters[expect.key].fault == "missing"
        return self.known and (needed or not expect.if_stored)

    def _compare(self, expect: record.Expect) -> Iterator[DiffItem]:
        found, key = self.parameters[expect.key], expect.key
        counts = {Form.SECTIONS: SECTION_COUNT, Form.LIST: min(len(found.items), MAX_LAYERS) or 1}
        pairs = {}
        for index in range(counts[key.form]) if key.form in counts else self.layers:
            scope = self.scope.at(index)
            if (expected := scope.value(expect.value)) is None:
                continue
            value = found.at(index)
            if value == 0 and expect.unset is not None:
                value = scope.value(expect.unset)
            real = key.type is GGUFValueType.FLOAT32
            pairs[index] = _named(key, value), _named(key, float(expected) if real else expected)
        if pairs:
            origin = self.scope.at(min(pairs)).origin(expect.value) or "the architecture"
            yield _result(found, origin, pairs, "entry" if key.form in counts else "block")

    def _sliding_blocks(self, windows: record.Windows, wanted: list[bool]) -> Iterator[DiffItem]:
        """Compare which blocks have the window, as the file or else its architecture says."""
        name = keys.SLIDING_WINDOW_PATTERN.full_name(self.model.architecture or "")
        field, spec = self.model.fields.get(name), self.parameters.spec
        if field is not None and field.items is not None:
            actual: Sequence[Any] = [bool(item) for item in islice(field.items, len(wanted))]
        elif spec and spec.cache.sliding is not NEVER:
            actual = [self.parameters.evaluate(spec.cache.sliding, n) for n in self.layers]
        else:
            return
        # If the window itself is missing, that key is the fault.
        if self.parameters[keys.SLIDING_WINDOW].value or not any(wanted):
            value, expected = (_blocks(each) for each in (actual, wanted))
            origin = self.scope.origin(windows.blocks)
            yield hyperparameter_item(
                name, value == expected, SettingValues(origin, value, expected)
            )


def _blocks(sliding: Sequence[Any]) -> str:
    numbers = [n for n, slides in enumerate(sliding) if slides]
    return f"block{'s' * (len(numbers) > 1)} {ranges(numbers)}" if numbers else "no block"


def _named(key: Key, value: Any) -> Any:
    if key.name == GATING.name:
        return next((name for name, code in GATINGS.items() if code == value), value)
    return bool(value) if key.type is GGUFValueType.BOOL and value is not None else value


def _result(
    found: Hyperparameter, origin: str, pairs: Mapping[int, tuple[Any, Any]], unit: str = "block"
) -> DiffItem:
    """`pairs` has the GGUF's value and the expected one, for each block or entry."""
    wrong = [index for index, pair in pairs.items() if not _agree(*pair)]
    value, expected = pairs[(wrong or list(pairs))[0]]
    notes = [found.problem]
    if found.origin == "defaulted":
        notes.append("not stored, so llama.cpp's default")
    if wrong and len(set(pairs.values())) > 1:
        notes.append(f"in {unit} {shorten(ranges(wrong))}")
    note = "; ".join(filter(None, notes))
    values = SettingValues(origin, _shown(value), _shown(expected), note)
    return hyperparameter_item(found.key, not wrong, values)


def _shown(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _agree(value: float | str | None, expected: float | str) -> bool:
    if isinstance(value, float) and not isinstance(expected, str):
        return math.isclose(value, expected, rel_tol=_RELATIVE)
    return value == expected
