"""config.json, in the older and newer spellings of transformers. Any value may be anything."""

import math
import re
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from ggufscope.architectures.conversions import DEFAULT_ROPE_BASES, OFFSET_POSITIONS
from ggufscope.values.decode import Numbers

WIDTH = ("hidden_size", "n_embd", "d_model", "dim")
HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
KV_HEADS = ("num_key_value_heads", "n_kv_heads")
HEAD_SIZE = ("head_dim", "d_kv")
CONTEXT = ("max_position_embeddings", "n_ctx", "n_positions")
ORIGINAL_CONTEXT = "original_max_position_embeddings"
# Real heads have at most 512 channels.
_MAX_ROPE_DIMS = 2**16
# text_config.rope_parameters.full_attention.long_factor[0]
_DEEPEST_SETTING = 5
_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]*)?([eE][-+]?[0-9]+)?")


@dataclass(frozen=True, slots=True)
class Setting:
    name: str
    """Where in config.json it comes from."""
    value: float


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 2**63


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _unquoted(value: Any, depth: int = _DEEPEST_SETTING) -> Any:
    """With numbers for those in quotes, as a config that has been through YAML has `"1e-05"`."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return int(value) if value.lstrip("-").isdecimal() else float(value)
    if depth and isinstance(value, dict):
        return {name: _unquoted(item, depth - 1) for name, item in value.items()}
    if depth and isinstance(value, list):
        return [_unquoted(item, depth - 1) for item in value]
    return value


class Config:
    def __init__(self, raw: dict[str, Any]) -> None:
        raw = _unquoted(raw)
        self.unusable: dict[str, str] = {}
        """The settings that were asked for, and hold text in place of a number."""
        self.raw = raw | _mapping(raw.get("text_config"))
        self.model_type = str(self.raw.get("model_type"))
        self._rope_name = "rope_parameters" if self.raw.get("rope_parameters") else "rope_scaling"
        self._ropes = _mapping(self.raw.get(self._rope_name))
        self._rope = _mapping(self._ropes.get("full_attention", self._ropes))

    def get(self, *names: str) -> Setting | None:
        """The first of these that holds a number."""
        return next(filter(None, (self._setting(name, self.raw.get(name)) for name in names)), None)

    def _setting(self, name: str, value: object) -> Setting | None:
        if isinstance(value, str):
            self.unusable[name] = value
        return Setting(name, value) if _is_number(value) else None

    def count(self, *names: str) -> int:
        """The first of these, or 0 if it is absent or no count."""
        found = self.get(*names)
        return found.value if found and isinstance(found.value, int) and found.value > 0 else 0

    def rope(self, name: str) -> Setting | None:
        """From among the RoPE parameters, or from the top, where older files have some."""
        return self._setting(f"{self._rope_name}.{name}", self._rope.get(name)) or self.get(name)

    @property
    def rope_type(self) -> str:
        if self._rope.get("long_factor"):  # Phi-3 has called this su, yarn and longrope
            return "longrope"
        return str(self._rope.get("rope_type") or self._rope.get("type") or "default").lower()

    @property
    def rope_base(self) -> Setting | None:
        default = DEFAULT_ROPE_BASES.get(self.model_type)
        assumed = Setting("the default rope_theta", default) if default else None
        return self.rope("rope_theta") or self.get("rotary_emb_base") or assumed

    @property
    def sliding_rope_base(self) -> Setting | None:
        value = _mapping(self._ropes.get("sliding_attention")).get("rope_theta")
        own = self._setting(f"{self._rope_name}.sliding_attention.rope_theta", value)
        return own or self.get("rope_local_base_freq")

    @property
    def head_size(self) -> Setting | None:
        width, heads = self.count(*WIDTH), self.count(*HEADS)
        derived = Setting("the width over the heads", width // heads) if width and heads else None
        return self.get(*HEAD_SIZE) or derived

    @property
    def rope_dims(self) -> Setting | None:
        size, share = self.head_size, self.rope("partial_rotary_factor")
        return Setting(share.name, int(size.value * share.value)) if size and share else size

    @property
    def position_offset(self) -> int:
        padding = self.get("pad_token_id") if self.model_type in OFFSET_POSITIONS else None
        return max(0, int(padding.value) + 1) if padding else 0

    @property
    def longrope_magnitude(self) -> Setting | None:
        context, original = self.count(*CONTEXT), self.rope(ORIGINAL_CONTEXT)
        if not context or not original or original.value <= 1:
            return None
        stretch = max(0, math.log(context / original.value))
        scaled = self._rope.get("rope_type", self._rope.get("type")) == "yarn"
        value = 1 + 0.1 * stretch if scaled else math.sqrt(1 + stretch / math.log(original.value))
        return Setting(f"the context over {original.name}", value)

    def generated_tensors(self) -> dict[str, Numbers]:
        """The RoPE factors that the converter works out, by their GGUF names."""
        found = {}
        for length in ("long", "short"):
            factors = self._rope.get(f"{length}_factor")
            if isinstance(factors, list) and all(map(_is_number, factors)):
                found[f"rope_factors_{length}.weight"] = np.array(factors, np.float64)
        base, dims = self.rope_base, self.rope_dims
        if self.rope_type == "llama3" and base and dims and 0 < dims.value <= _MAX_ROPE_DIMS:
            found["rope_freqs.weight"] = self._llama3_factors(base.value, dims.value)
        return found

    def _llama3_factors(self, base: float, dims: float) -> Numbers:
        defaults = {
            "factor": 8,
            "low_freq_factor": 1,
            "high_freq_factor": 4,
            ORIGINAL_CONTEXT: 8192,
        }
        factor, low, high, context = (
            float((self.rope(name) or Setting(name, value)).value)
            for name, value in defaults.items()
        )
        with np.errstate(all="ignore"):
            turns = context / (2 * np.pi * float(base) ** (np.arange(0, dims, 2) / dims))
            smooth = np.clip((turns - low) / (high - low), 0, 1)
            factors: Numbers = 1 / ((1 - smooth) / factor + smooth)
        return factors
