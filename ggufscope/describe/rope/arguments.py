"""From a file's keys to the arguments that llama.cpp passes to ggml, each with its origin."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ggufscope.architectures import keys as k
from ggufscope.architectures import positions as p
from ggufscope.architectures.builds import padded
from ggufscope.architectures.caches import Caching
from ggufscope.architectures.formula import ALWAYS
from ggufscope.architectures.keys import Key
from ggufscope.architectures.positions import Scaling
from ggufscope.describe.rope.rotation import SECTIONED
from ggufscope.model.hyperparameters import SECTION_COUNT, Hyperparameters, UnknownValueError
from ggufscope.text import shorten

ArgumentOrigin = Literal["stored", "defaulted", "flag", "invalid", "unknown"]


@dataclass(frozen=True, slots=True)
class Argument:
    value: Any
    origin: ArgumentOrigin
    source: str
    """The key or rule behind the value. If it is invalid, what is wrong."""


Arguments = dict[str, Argument]
"""By the names in ggml.h, and in its order."""


def default(value: object, source: str = "llama.cpp's default") -> Argument:
    return Argument(value, "defaulted", source)


def single(value: float) -> float:
    """The shortest decimal that gives the same float32, as llama.cpp holds it."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(value)))


def yarn_gain(freq_scale: float, multiplier: float = 1.0) -> float:
    """YaRN's correction of magnitude: 1 + 0.1 · multiplier · ln(factor)."""
    return 1 - 0.1 * multiplier * math.log(freq_scale) if freq_scale > 0 else math.nan


class RopeKeys:
    """One method for each argument. A key that llama.cpp refuses raises UnknownValueError."""

    def __init__(self, hparams: Hyperparameters) -> None:
        self.hparams, spec = hparams, hparams.spec
        self.position = spec.position if spec else p.UNKNOWN
        if (other := self.position.instead) and hparams.evaluate(other[0]):
            self.position = other[1]
        self.single_factors = spec.applies(p.FACTORS) if spec else ALWAYS
        self.paired_factors = spec.applies(p.LONG_FACTORS) if spec else ALWAYS
        optional = self.position.with_sections
        self.sections_key = (
            k.ROPE_DIMENSION_SECTIONS if optional else k.ROPE_DIMENSION_SECTIONS.needed()
        )
        self._read: set[str] = set()

    def rotating_layers(self, cache: Caching) -> tuple[int, ...]:
        if self.position.scheme not in p.ROTARY:
            return ()
        attends = cache.attends & ~cache.predicts & (k.HEAD_COUNT_KV > 0)
        return self.hparams.where(attends & self.position.rotates)

    def full(self, context: int | None) -> Arguments:
        """For the full-attention blocks. `freq_factors` is the name of a tensor, or None."""
        readers: dict[str, Callable[[], Argument]] = {
            "freq_factors": lambda: self.factors(context),
            "n_dims": self.n_dims,
            "sections": self.sections,
            "mode": self.mode,
        }
        if self.position.fixed or self.position.unscaled:
            fixed = {"n_ctx_orig": 0, "freq_base": 10000.0, "freq_scale": 1.0, "ext_factor": 0.0}
            fixed |= {"attn_factor": 1.0, "beta_fast": 0.0, "beta_slow": 0.0}
            constants = {
                name: default(v, "fixed for this architecture") for name, v in fixed.items()
            }
            passed = {
                "n_ctx_orig": self.n_ctx_orig,
                "freq_base": self.freq_base,
                "beta_fast": lambda: self.key(self.position.key(p.YARN_BETA_FAST)),
                "beta_slow": lambda: self.key(self.position.key(p.YARN_BETA_SLOW)),
            }
            return (
                _attempt(readers) | constants | _attempt(passed if self.position.unscaled else {})
            )
        readers |= {
            "n_ctx_orig": self.n_ctx_orig,
            "freq_base": self.freq_base,
            "freq_scale": self.freq_scale,
            "ext_factor": self.ext_factor,
            "attn_factor": self.attn_factor,
            "beta_fast": lambda: self.key(self.position.key(p.YARN_BETA_FAST)),
            "beta_slow": lambda: self.key(self.position.key(p.YARN_BETA_SLOW)),
        }
        return _attempt(readers)

    def sliding(self, full: Arguments) -> Arguments:
        position, scaling = self.position, self.position.sliding_scaling
        if scaling is Scaling.SAME:
            return full
        unscaled = "sliding blocks are not scaled"
        readers: dict[str, Callable[[], Argument]] = {
            "n_dims": lambda: self.key(position.sliding_dims),
            "freq_base": lambda: self.key(position.sliding_base),
            "freq_scale": self.stored_scale,
        }
        own = _attempt(readers)
        if scaling is not Scaling.STORED:
            own["freq_scale"] = default(1.0, unscaled)
        if scaling in (Scaling.PLAIN, Scaling.BARE):
            own |= {"ext_factor": default(0.0, unscaled), "attn_factor": default(1.0, unscaled)}
        if scaling is Scaling.BARE:
            own |= dict.fromkeys(("beta_fast", "beta_slow"), default(0.0, unscaled))
            own["n_ctx_orig"] = default(0, unscaled)
        if position.sliding_context is not None:
            own["n_ctx_orig"] = self.key(position.sliding_context)
        if not position.sliding_factors:
            own["freq_factors"] = default(None, unscaled)
        return full | own

    def unread(self) -> list[str]:
        """The file's rope.* keys that have played no part so far."""
        prefix = f"{self.hparams.model.architecture}.rope."
        fields = self.hparams.model.fields
        return [name for name in fields if name.startswith(prefix) and name not in self._read]

    def key(self, key: Key) -> Argument:
        found = self.hparams[key]
        if found.origin != "defaulted":
            self._read.add(found.key)
        value = self.hparams.value(key)
        value = single(value) if isinstance(value, float) else value
        if found.origin == "stored":
            return Argument(value, "stored", key.name)
        if isinstance(other := self.hparams.declared(key).default, Key):
            return default(value, f"{_FALLBACKS.get(other.name, other.name)} (no {key.name})")
        if found.key in self.hparams.model.fields:
            return default(value, f"llama.cpp ignores {key.name}")
        return (
            default(value, f"no {key.name}")
            if self.hparams.value(key.read_when)
            else default(value)
        )

    def scaling_type(self) -> Argument:
        found = self.key(k.ROPE_SCALING_TYPE)
        if found.value not in p.SCALING_TYPES:
            raise UnknownValueError(
                f"{self.hparams[k.ROPE_SCALING_TYPE].key} is '{shorten(found.value)}', "
                f"not one of {', '.join(p.SCALING_TYPES)}"
            )
        return found

    def mode(self) -> Argument:
        if self.position.with_sections and min(self._sections().value[:2]) > 0:
            return Argument(
                self.position.with_sections.value, "stored", k.ROPE_DIMENSION_SECTIONS.name
            )
        return default(self.position.scheme.value, "the architecture")

    def sections(self) -> Argument:
        if self.mode().value not in SECTIONED:
            return default(None, "one position axis")
        return self._sections()

    def _sections(self) -> Argument:
        key = self.sections_key
        found = self.hparams[key]
        field = self.hparams.model.fields.get(found.key)
        if field and isinstance(field.value, np.ndarray) and found.fault == "length":
            # Ollama leaves out the fourth section. The rest of such a file can still be explained.
            self._read.add(found.key)
            if len(field.value) == SECTION_COUNT - 1:
                return Argument((*map(int, field.value), 0), "invalid", found.problem)
        return replace(self.key(key), value=tuple(map(found.at, range(SECTION_COUNT))))

    def n_dims(self) -> Argument:
        found = self.key(self.position.dims)
        if (divisor := self.position.dims_divisor) == 1:
            return found
        return Argument(
            found.value // divisor, found.origin, f"{found.source}, divided by {divisor}"
        )

    def n_ctx_orig(self) -> Argument:
        found = self.key(k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH)
        return (
            found
            if found.value
            else default(self.hparams.value(k.CONTEXT_LENGTH), k.CONTEXT_LENGTH.name)
        )

    def freq_base(self) -> Argument:
        base = self.key(self.position.base)
        alpha = self.key(p.ALPHA).value if p.ALPHA in self.position.extra_keys else 0
        if not alpha > 0 or (head := self.hparams.value(k.KEY_LENGTH)) <= 2:
            return base
        raised = single(base.value * alpha ** (head / (head - 2)))
        return Argument(raised, "stored", f"{base.source}, raised by {p.ALPHA.name}")

    def factor(self) -> Argument:
        """The stored scaling factor. 0 stands for none."""
        newer = self.key(k.ROPE_SCALING_FACTOR)
        if newer.origin == "stored":
            return newer
        older = self.key(k.ROPE_SCALE_LINEAR)
        return (
            older if older.origin == "stored" else default(0.0, f"no {k.ROPE_SCALING_FACTOR.name}")
        )

    def stored_scale(self) -> Argument:
        factor = self.factor()
        if not factor.value:
            return replace(factor, value=1.0)
        return Argument(single(1 / factor.value), "stored", f"1 / {factor.source}")

    def freq_scale(self) -> Argument:
        if self.scaling_type().value == "none":
            return Argument(1.0, "stored", f"{k.ROPE_SCALING_TYPE.name} is none")
        return self.stored_scale()

    def ext_factor(self) -> Argument:
        if (own := self.key(self.position.key(p.YARN_EXT_FACTOR))).value >= 0:
            return own
        kind = self.scaling_type()
        source = f"{kind.source} is {kind.value}" if kind.origin == "stored" else kind.source
        return Argument(float(kind.value == "yarn"), kind.origin, source)

    def log_multiplier(self) -> float:
        """The mscale_all_dim of the model's config, or 0."""
        unit = self.position.log_multiplier_unit
        return float(self.key(k.ROPE_SCALING_YARN_LOG_MULTIPLIER).value / unit) if unit else 0.0

    def attn_factor(self) -> Argument:
        if self.position.unit_magnitude:
            gain = yarn_gain(self.freq_scale().value) if self.ext_factor().value else 1.0
            return default(single(_ratio(1, gain)), "this architecture keeps the magnitude at 1")
        stored, own = (
            self.key(k.ROPE_SCALING_ATTN_FACTOR),
            self.key(self.position.key(p.YARN_ATTN_FACTOR)),
        )
        if not self.ext_factor().value:
            if own.origin != "stored":
                return stored
            return replace(own, value=single(own.value * stored.value))
        scale, multiplier = self.freq_scale().value, self.log_multiplier()
        # llama.cpp works out the magnitude that it wants, then takes out what ggml will add.
        wanted = yarn_gain(min(scale, 1))
        if multiplier:
            divisor = yarn_gain(min(scale, 1), multiplier)
            wanted = 1.0 if self.position.cancels_magnitude else _ratio(wanted, divisor)
        value = single(stored.value * _ratio(wanted, yarn_gain(scale)))
        if multiplier:
            return Argument(value, "stored", f"from {k.ROPE_SCALING_YARN_LOG_MULTIPLIER.name}")
        return replace(stored, value=value)

    def softmax_factor(self) -> float:
        """What the usual scale of the attention scores, 1 / √(head size), is multiplied by."""
        if not self.position.scales_softmax:
            return 1.0
        scale = self.freq_scale().value
        gain = self.attn_factor().value * yarn_gain(scale) * yarn_gain(scale, self.log_multiplier())
        return single(gain * gain)

    def factors(self, context: int | None) -> Argument:
        tensors = self.hparams.model.tensors_by_name
        if p.FACTORS in tensors and self.hparams.value(self.single_factors):
            return Argument(p.FACTORS, "stored", p.FACTORS)
        paired = p.LONG_FACTORS in tensors or p.SHORT_FACTORS in tensors
        if not paired or not self.hparams.value(self.paired_factors):
            if self.hparams.model.partial and self._takes_factors():
                return Argument(None, "unknown", "a factor tensor may be in a missing shard")
            return default(None, "no factor tensor applies")
        cells = padded(context or self.hparams.value(k.CONTEXT_LENGTH))
        original = self.hparams.value(k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH)
        name, relation = (p.LONG_FACTORS, ">") if cells > original else (p.SHORT_FACTORS, "≤")
        because = f"context {cells:,} {relation} {original:,}"
        if name not in tensors:
            return default(None, f"no {name} ({because})")
        return Argument(name, "stored", f"{name} ({because})")

    def _takes_factors(self) -> bool:
        return bool(self.hparams.value(self.single_factors | self.paired_factors))


_FALLBACKS = {k.KEY_LENGTH.name: "the head size"}


def _ratio(above: float, below: float) -> float:
    return above / below if below else math.nan


def _attempt(readers: dict[str, Callable[[], Argument]]) -> Arguments:
    arguments = {}
    for name, read in readers.items():
        try:
            arguments[name] = read()
        except UnknownValueError as reason:
            arguments[name] = Argument(None, "invalid", str(reason))
    return arguments
