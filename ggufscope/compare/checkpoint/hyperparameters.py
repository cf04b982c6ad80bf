"""A checkpoint's config.json against the hyperparameters that llama.cpp will use."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ggufscope.architectures import keys
from ggufscope.architectures.conversions import CONVERSIONS
from ggufscope.architectures.keys import Key
from ggufscope.architectures.positions import Position
from ggufscope.compare.checkpoint import config_json as names
from ggufscope.compare.checkpoint.config_json import Config, Setting
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Model

# The file holds float32.
_RELATIVE = 1e-6
_SIZES = (
    (keys.BLOCKS, ("num_hidden_layers", "n_layer", "n_layers", "num_layers")),
    (keys.DECODER_BLOCKS, ("num_decoder_layers",)),
    (keys.WIDTH, names.WIDTH),
    (keys.FEED_FORWARD, ("intermediate_size", "n_inner", "d_ff", "hidden_dim")),
    (keys.HEADS, names.HEADS),
    (keys.KV_HEADS, names.KV_HEADS),
    (keys.KEY_LENGTH, names.HEAD_SIZE),
    (keys.VALUE_LENGTH, names.HEAD_SIZE),
    (keys.EXPERTS, ("num_local_experts", "num_experts", "n_routed_experts")),
    (keys.EXPERTS_USED, ("num_experts_per_tok",)),
    (keys.BUCKETS, ("relative_attention_num_buckets",)),
)
# Converters leave these out, or llama.cpp works them out, for some architectures.
_IF_STORED = (
    (keys.VOCAB_SIZE, ("vocab_size",)),
    (keys.EXPERT_WIDTH, ("moe_intermediate_size",)),
    (keys.SHARED_EXPERT_WIDTH, ("shared_expert_intermediate_size",)),
    (keys.WINDOW, ("sliding_window",)),
    (keys.real("attn_logit_softcapping"), ("attn_logit_softcapping",)),
    (keys.real("final_logit_softcapping"), ("final_logit_softcapping",)),
)
_EPSILON = ("rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", "norm_eps", "norm_epsilon")
_YARN = {"beta_fast": 32.0, "beta_slow": 1.0}
_UNROTATED = (Position.LEARNED, Position.BUCKETS, Position.NONE)


@dataclass(frozen=True, slots=True)
class SettingDiff:
    key: str
    config_key: str
    ok: bool
    value: float | str | None
    """What llama.cpp will use; None if the key is missing or invalid."""
    expected: float | str
    note: str = ""


def compare_settings(model: Model, config: Config) -> list[SettingDiff]:
    """One result for each setting that config.json gives and that has a GGUF key."""
    return [found for found in _Comparison(model, config).run() if found]


class _Comparison:
    def __init__(self, model: Model, config: Config) -> None:
        self.model, self.config = model, config
        self.parameters = Hyperparameters(model)

    def run(self) -> Iterator[SettingDiff | None]:
        config = self.config
        if context := config.get(*names.CONTEXT):
            usable = context.value - config.position_offset
            yield self._compare(keys.CONTEXT, Setting(context.name, usable))
        # What an absent key means is known only where the conversion is.
        known = self.model.architecture in CONVERSIONS
        for key, spellings in (*_SIZES, *_IF_STORED):
            if self._stored(key) or (known and (key, spellings) in _SIZES):
                yield self._compare(key, config.get(*spellings))
        yield from (self._compare(key, config.get(*_EPSILON)) for key in self._epsilon_keys())
        spec = self.parameters.spec
        if config.rope_base and not (spec and spec.position.scheme in _UNROTATED):
            yield self._compare(keys.ROPE_BASE, config.rope_base)
            yield self._compare(keys.ROPE_BASE_SWA, config.sliding_rope_base)
            yield self._compare(keys.ROPE_DIMS, config.rope_dims if known else None)
            yield from self._scaling()

    def _epsilon_keys(self) -> list[Key]:
        both, spec = (keys.RMS_EPSILON, keys.EPSILON), self.parameters.spec
        read = [k for k in both if self._stored(k) or (spec and k.name in spec.keys_by_name)]
        return read or [keys.RMS_EPSILON]

    def _scaling(self) -> Iterator[SettingDiff | None]:
        config, kind = self.config, self.config.rope_type
        original = config.rope(names.ORIGINAL_CONTEXT)
        if kind == "longrope":
            yield self._compare(keys.ROPE_ORIGINAL_CONTEXT, original)
            if self._stored(keys.ROPE_ATTN_FACTOR) or not self._stored(keys.ROPE_SCALING):
                yield self._compare(keys.ROPE_ATTN_FACTOR, config.longrope_magnitude)
        if kind not in ("linear", "yarn"):
            factor = self.parameters[keys.ROPE_FACTOR]
            unscaled = factor.value in (0, 1) or self.parameters[keys.ROPE_SCALING].value == "none"
            value = 1.0 if unscaled else factor.value
            yield SettingDiff(factor.key, f"RoPE type {kind}", unscaled, value, 1.0, factor.problem)
            return
        yield self._result(keys.ROPE_SCALING, "the RoPE type", kind)
        yield self._compare(keys.ROPE_FACTOR, config.rope("factor"))
        if kind == "yarn":
            yield self._compare(keys.ROPE_ORIGINAL_CONTEXT, original)
            for name, default in _YARN.items():
                key = keys.real(f"rope.scaling.yarn_{name}", default)
                yield self._compare(key, config.rope(name))

    def _stored(self, key: Key) -> bool:
        return key.full_name(self.model.architecture or "") in self.model.fields

    def _compare(self, key: Key, setting: Setting | None) -> SettingDiff | None:
        return self._result(key, setting.name, setting.value) if setting else None

    def _result(self, key: Key, config_key: str, expected: float | str) -> SettingDiff:
        found = self.parameters[key]
        wrong = [value for value in found.items or (found.value,) if not _agree(value, expected)]
        absent = "not stored, so llama.cpp's default" if found.origin == "defaulted" else ""
        value = wrong[0] if wrong else found.value
        return SettingDiff(
            found.key, config_key, not wrong, value, expected, found.problem or absent
        )


def _agree(value: float | str | None, expected: float | str) -> bool:
    if isinstance(value, float) and not isinstance(expected, str):
        return math.isclose(value, expected, rel_tol=_RELATIVE)
    return value == expected
