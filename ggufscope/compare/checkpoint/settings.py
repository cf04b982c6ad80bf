"""Compares a checkpoint's config.json with the hyperparameters that llama.cpp will use."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from gguf import GGUFValueType

from ggufscope.architectures import conversion as record
from ggufscope.architectures import keys, positions, spec_for
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.converting import options
from ggufscope.architectures.converting.common import GATING, GATINGS
from ggufscope.architectures.converting.rope import KNOWN_ROPE
from ggufscope.architectures.keys import Form, Key
from ggufscope.compare.checkpoint.accounting import RELATIVE, agree
from ggufscope.compare.checkpoint.config import ConfigScope
from ggufscope.compare.checkpoint.windows import WindowComparison
from ggufscope.compare.metadata.items import (
    DiffItem,
    SettingValues,
    hyperparameter_item,
    setting_item,
)
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.model.edits import Edit
from ggufscope.model.hyperparameters import SECTION_COUNT, Hyperparameter
from ggufscope.text import ranges, shorten

_FLOAT32_LIMIT = 3e38
# The keys on which the tensors' shapes depend. Those are compared, and no edit can change them.
_SIZE = re.compile(
    r".*(block_count|embedding_length.*|feed_forward_length|head_count(_kv)?|(key|value)_length.*"
    r"|lora_rank|expert(_shared)?_count|vocab_size|buckets_count|type_count|predict_layers"
    r"|ssm\.(conv_kernel|inner_size|state_size|time_step_rank|group_count)|dense_._feat_.*"
    r"|l_cache|latent_size|head_dim|moe_layer_step|projection_dim|patch_size)"
)
# These change no output, or are judged with the pooling and the classifier.
_DESCRIPTIVE = re.compile(
    r"context_length|tensor_data_layout|pooling_type|projector_type|classifier\.output_labels"
)
# Many models with an architecture of their own give one of these as their model_type.
_BORROWED_TYPES = ("llama", "qwen2", "qwen3")


class SettingsComparison:
    def __init__(self, conversion: record.Conversion, scope: ConfigScope) -> None:
        self.conversion, self.scope, self.parameters = conversion, scope, scope.parameters
        self.model, spec = scope.parameters.model, scope.parameters.spec
        self.spec = None if spec and spec.refusal else spec  # a projector's lists no keys
        # What an absent key means is known only where the conversion is.
        self.known = bool(scope.value(conversion.known))
        stated = scope.count(options.NUM_HIDDEN_LAYERS) or MAX_LAYERS
        self.layers = (self.parameters.layers or range(1))[:stated]
        self.expected = {each.key.name: each for each in conversion.all(record.Expect)}
        base = self.expected.get(keys.ROPE_FREQ_BASE.name)
        self.rotates = base is not None and scope.apart().value(base.value) is not None
        if self.spec and self.spec.position.scheme not in positions.ROTARY:
            self.rotates = False

    def hyperparameters(self) -> Iterator[DiffItem]:
        """Compare each setting that config.json gives and that has a GGUF key."""
        windows = WindowComparison(self.conversion, self.scope, self.layers, self.known)
        for name, each in self.expected.items():
            wanted = self.rotates or not name.startswith("rope.")
            if wanted and self._matters(each) and not windows.excuses(each.key):
                yield from self._compare(each)
        yield from windows.items()

    def uncompared_keys(self, compared: Collection[str]) -> tuple[list[DiffItem], list[str]]:
        """Judge the GGUF's keys that nothing was compared with.

        Returns the items, and the keys whose effect is not known.
        """
        prefix, items, unknown = f"{self.model.architecture}.", list[DiffItem](), list[str]()
        for full_name in self.model.fields:
            name = full_name.removeprefix(prefix)
            if name == full_name or full_name in compared or _SIZE.fullmatch(name):
                continue
            if _DESCRIPTIVE.fullmatch(name) or (self.known and self._is_inert(name)):
                continue
            if self.known and name in self._read_keys:
                items += self._unasked(self._read_keys[name])
            elif not (self.known and name in self.expected):
                unknown.append(shorten(full_name))
        return items, unknown

    def _is_inert(self, name: str) -> bool:
        """Whether the key is about RoPE or a window that the model does not have."""
        if not self.spec:
            return False
        position = self.spec.position
        if name == keys.ROPE_SCALING_FINETUNED.name:  # Granite turns RoPE off with it
            return all(variable.name != name for variable in position.rotates.variables())
        if name.startswith("rope.scaling.") and name != positions.ALPHA.name:
            # The type and YaRN's settings act only with a factor, and that is compared.
            off = self.parameters[keys.ROPE_SCALING_TYPE].value == "none"
            if off or not name.endswith((".factor", ".attn_factor")):
                return True
        if name.startswith("rope."):
            return position.scheme not in positions.ROTARY or not self.scope.value(KNOWN_ROPE)
        slides = (self.parameters.evaluate(self.spec.cache.sliding, n) for n in self.layers)
        return name.startswith(keys.SLIDING_WINDOW.name) and not any(slides)

    def _unasked(self, key: Key) -> Iterator[DiffItem]:
        """The converter writes a key only for a setting, so without one the default should hold."""
        found = self.parameters[key]
        default = None if key.default is None else self.scope.value(key.default)
        values = found.items or (found.value,)
        if found.origin == "defaulted" or all(agree(value, default) for value in values):
            return
        has = f"the GGUF has {'an array' if found.items else shorten(str(_shown(found.value)))}"
        if self.scope.config.defaults and not (default is None or found.items or key.required):
            message = f"{has}, which changes the output, and nothing in config.json asks for it"
            yield setting_item(found.key, "differs", message).fixed_by(Edit.remove(found.key))
        else:
            message = f"{has}, which changes the output, and config.json has no value for it"
            yield setting_item(found.key, "not-verified", message)

    @cached_property
    def _read_keys(self) -> Mapping[str, Key]:
        """The keys that llama.cpp reads for this architecture."""
        if not self.spec:
            return {}
        return {
            **{key.name: key for key in self.spec.position.extra_keys},
            **self.spec.keys_by_name,
        }

    def arrays(self, arrays: Mapping[str, Mapping[int, TensorRef]]) -> Iterator[DiffItem]:
        """Compare the keys that are made from tensors. This reads their values."""
        for name, refs in arrays.items():
            found = self.parameters[replace(keys.real(name).per_layer(), prefixed=False)]
            values = {n: s.values for n, s in sorted(refs.items()) if s.values and s.values.size}
            pairs = {n: (found.at(n), float(v.read(0, 1)[0])) for n, v in values.items()}
            if pairs:
                yield _result(found, refs[min(pairs)].sources[0], pairs)

    def unknown_types(self) -> Iterator[DiffItem]:
        """Report a `model_type` or a RoPE type under which the settings may mean anything."""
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
        scope = self.scope
        if scope.config.base_at_risk:
            yield (
                "config.json has rope_theta only in rope_parameters, and transformers drops "
                "those when there is a rope_scaling. Copy rope_theta into rope_scaling."
            )
        notes = {note.name: note for note in self.conversion.all(record.Note)}
        yield from (note.text for note in notes.values() if scope.apart().value(note.when))

    def _stored(self, key: Key) -> bool:
        return key.full_name(self.model.architecture or "") in self.model.fields

    def _matters(self, expect: record.Expect) -> bool:
        if self._stored(expect.key):
            return True
        key = self._read_keys.get(expect.key.name)
        # llama.cpp works out a size that the file leaves out.
        applies = key is not None and key.default is not None and not _SIZE.fullmatch(key.name)
        if expect.key.name.startswith("expert_") and not self.parameters[keys.EXPERT_COUNT].value:
            applies = False
        needed = key is not None and self.parameters[key].fault == "missing"
        return self.known and (applies or needed or not expect.if_stored)

    def _compare(self, expect: record.Expect) -> Iterator[DiffItem]:
        key, outer = expect.key, self.scope.apart()
        ignored = (
            bool(self.known and self.spec and key.prefixed) and key.name not in self._read_keys
        )
        found = self.parameters[key]
        if ignored and not expect.if_stored and key.default is not None:
            found = Hyperparameter(found.key, "defaulted", outer.value(key.default))
        counts = {Form.SECTIONS: SECTION_COUNT, Form.LIST: min(len(found.items), MAX_LAYERS) or 1}
        indexes = range(counts[key.form]) if key.form in counts else self.layers
        pairs, wanted = {}, []
        for index in indexes:
            scope = outer.at(index)
            if (expected := scope.value(expect.value)) is None:
                continue
            value = found.at(index)
            if value == 0 and expect.unset is not None:
                value = scope.value(expect.unset)
            wanted.append(float(expected) if key.type is GGUFValueType.FLOAT32 else expected)
            pairs[index] = _named(key, value), _named(key, wanted[-1])
        if not pairs:
            return
        if not (ignored and expect.if_stored):  # or else equal values say nothing of the output
            self.scope.used.update(outer.used)
        origin = self.scope.at(min(pairs)).origin(expect.value) or "the architecture"
        note = "not stored, so llama.cpp's default" * (found.origin == "defaulted")
        if ignored and not expect.if_stored:
            note = f"llama.cpp does not read this key for {self.model.architecture}"
        item = _result(found, origin, pairs, "entry" if key.form in counts else "block", note)
        if len(wanted) == len(indexes) and not ignored and not _SIZE.fullmatch(key.name):
            whole = key.form in counts or len(indexes) == len(self.parameters.layers or ())
            item = item.fixed_by(*_edits(self.parameters.declared(key), found.key, wanted, whole))
        yield item


def _edits(key: Key, name: str, values: Sequence[Any], whole: bool) -> Iterator[Edit]:
    """Yield the edit that stores these values, one for each block or entry, if the key can."""
    if key.type is GGUFValueType.BOOL:
        values = [bool(value) for value in values]
    elif key.type is GGUFValueType.FLOAT32:
        if not all(abs(value) < _FLOAT32_LIMIT for value in values):
            return
    elif key.type is not GGUFValueType.STRING:
        if not all(isinstance(value, int) and 0 <= value < 2**31 for value in values):
            return
        values = [int(value) for value in values]
    if len(set(values)) == 1 and key.form not in (Form.SECTIONS, Form.LIST):
        yield Edit.set(name, key.type, values[0])
    elif whole and key.form not in (Form.SCALAR, Form.PERIOD):
        yield Edit.set(name, key.type, values)


def _named(key: Key, value: Any) -> Any:
    if key.name == GATING.name:
        return next((name for name, code in GATINGS.items() if code == value), value)
    return bool(value) if key.type is GGUFValueType.BOOL and value is not None else value


def _result(
    found: Hyperparameter,
    origin: str,
    pairs: Mapping[int, tuple[Any, Any]],
    unit: str = "block",
    note: str = "",
) -> DiffItem:
    """`pairs` has the GGUF's value and the expected one, for each block or entry."""
    wrong = [index for index, pair in pairs.items() if not _agree(*pair)]
    value, expected = pairs[(wrong or list(pairs))[0]]
    notes = [found.problem, note]
    if wrong and len(set(pairs.values())) > 1:
        notes.append(f"in {unit} {shorten(ranges(wrong))}")
    note = "; ".join(filter(None, notes))
    values = SettingValues(origin, _shown(value), _shown(expected), note)
    return hyperparameter_item(found.key, not wrong, values)


def _shown(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _agree(value: float | str | None, expected: float | str) -> bool:
    if isinstance(value, float) and not isinstance(expected, str):
        return math.isclose(value, expected, rel_tol=RELATIVE)
    return value == expected or (isinstance(value, str) and agree(value, expected))
