"""From a file's keys to the arguments that llama.cpp passes to ggml, each with its origin."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ggufscope.analysis.blocks import Blocks, Unknowable, padded
from ggufscope.analysis.rope.rotation import SECTIONED
from ggufscope.architectures import keys as k
from ggufscope.architectures import positions as p
from ggufscope.architectures.caches import Layout
from ggufscope.architectures.positions import Encoding, Scaling
from ggufscope.architectures.spec import Key
from ggufscope.model.hyperparameters import SECTION_COUNT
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
    """One method for each argument. They raise Unknowable where llama.cpp would refuse the file."""

    def __init__(self, blocks: Blocks, encoding: Encoding) -> None:
        self.blocks = blocks
        self.encoding = encoding
        self.sections_key = k.ROPE_SECTIONS if encoding.with_sections else k.ROPE_SECTIONS.needed()
        self._read: set[str] = set()

    def rotating_layers(self, layout: Layout) -> tuple[int, ...]:
        if self.encoding.position not in p.ROTARY:
            return ()
        attends = layout.attends & ~layout.predicts & (k.KV_HEADS > 0)
        return self.blocks.where(attends & self.encoding.rotates)

    def full(self, context: int | None) -> Arguments:
        """For the full-attention blocks. `freq_factors` is the name of a tensor, or None."""
        readers: dict[str, Callable[[], Argument]] = {
            "freq_factors": lambda: self.factors(context),
            "n_dims": self.n_dims,
            "sections": self.sections,
            "mode": self.mode,
        }
        if self.encoding.fixed:
            fixed = {"n_ctx_orig": 0, "freq_base": 10000.0, "freq_scale": 1.0, "ext_factor": 0.0}
            fixed |= {"attn_factor": 1.0, "beta_fast": 0.0, "beta_slow": 0.0}
            constants = {
                name: default(v, "fixed for this architecture") for name, v in fixed.items()
            }
            return _attempt(readers) | constants
        readers |= {
            "n_ctx_orig": self.n_ctx_orig,
            "freq_base": self.freq_base,
            "freq_scale": self.freq_scale,
            "ext_factor": self.ext_factor,
            "attn_factor": self.attn_factor,
            "beta_fast": lambda: self.key(self.encoding.key(p.BETA_FAST)),
            "beta_slow": lambda: self.key(self.encoding.key(p.BETA_SLOW)),
        }
        return _attempt(readers)

    def sliding(self, full: Arguments) -> Arguments:
        encoding, scaling = self.encoding, self.encoding.sliding_scaling
        if scaling is Scaling.SAME:
            return full
        unscaled = "sliding blocks are not scaled"
        readers: dict[str, Callable[[], Argument]] = {
            "n_dims": lambda: self.key(encoding.sliding_dims),
            "freq_base": lambda: self.key(encoding.sliding_base),
            "freq_scale": self.stored_scale,
        }
        own = _attempt(readers)
        if scaling is not Scaling.STORED:
            own["freq_scale"] = default(1.0, unscaled)
        if scaling is Scaling.PLAIN:
            own |= {"ext_factor": default(0.0, unscaled), "attn_factor": default(1.0, unscaled)}
        if not encoding.sliding_factors:
            own["freq_factors"] = default(None, unscaled)
        return full | own

    def unread(self) -> list[str]:
        """The file's rope.* keys that have played no part so far."""
        prefix = f"{self.blocks.model.architecture}.rope."
        fields = self.blocks.model.fields
        return [name for name in fields if name.startswith(prefix) and name not in self._read]

    def key(self, key: Key) -> Argument:
        found = self.blocks.keys[key]
        if found.origin != "defaulted":
            self._read.add(found.key)
        value = self.blocks.value(key)
        value = single(value) if isinstance(value, float) else value
        if found.origin == "stored":
            return Argument(value, "stored", key.name)
        if isinstance(other := self.blocks.keys.declared(key).default, Key):
            return default(value, f"{_FALLBACKS.get(other.name, other.name)} (no {key.name})")
        if found.key in self.blocks.model.fields:
            return default(value, f"llama.cpp ignores {key.name}")
        return (
            default(value, f"no {key.name}") if self.blocks.value(key.read_when) else default(value)
        )

    def scaling_type(self) -> Argument:
        found = self.key(k.ROPE_SCALING)
        if found.value not in p.SCALING_TYPES:
            raise Unknowable(
                f"{self.blocks.keys[k.ROPE_SCALING].key} is '{shorten(found.value)}', "
                f"not one of {', '.join(p.SCALING_TYPES)}"
            )
        return found

    def mode(self) -> Argument:
        if self.encoding.with_sections and min(self._sections().value[:2]) > 0:
            return Argument(self.encoding.with_sections.value, "stored", k.ROPE_SECTIONS.name)
        return default(self.encoding.position.value, "the architecture")

    def sections(self) -> Argument:
        if self.mode().value not in SECTIONED:
            return default(None, "one position axis")
        return self._sections()

    def _sections(self) -> Argument:
        key = self.sections_key
        found = self.blocks.keys[key]
        field = self.blocks.model.fields.get(found.key)
        if field and isinstance(field.value, np.ndarray) and found.fault == "length":
            # Ollama leaves out the fourth section. The rest of such a file can still be explained.
            self._read.add(found.key)
            if len(field.value) == SECTION_COUNT - 1:
                return Argument((*map(int, field.value), 0), "invalid", found.problem)
        return replace(self.key(key), value=tuple(map(found.at, range(SECTION_COUNT))))

    def n_dims(self) -> Argument:
        found = self.key(k.ROPE_DIMS)
        if (divisor := self.encoding.dims_divisor) == 1:
            return found
        return Argument(
            found.value // divisor, found.origin, f"{found.source}, divided by {divisor}"
        )

    def n_ctx_orig(self) -> Argument:
        found = self.key(k.ROPE_ORIGINAL_CONTEXT)
        return found if found.value else default(self.blocks.value(k.CONTEXT), k.CONTEXT.name)

    def freq_base(self) -> Argument:
        base = self.key(k.ROPE_BASE)
        alpha = self.key(p.ALPHA).value if p.ALPHA in self.encoding.extra_keys else 0
        if not alpha > 0 or (head := self.blocks.value(k.KEY_LENGTH)) <= 2:
            return base
        raised = single(base.value * alpha ** (head / (head - 2)))
        return Argument(raised, "stored", f"{base.source}, raised by {p.ALPHA.name}")

    def factor(self) -> Argument:
        """The stored scaling factor. 0 stands for none."""
        newer = self.key(k.ROPE_FACTOR)
        if newer.origin == "stored":
            return newer
        older = self.key(k.ROPE_SCALE_LINEAR)
        return older if older.origin == "stored" else default(0.0, f"no {k.ROPE_FACTOR.name}")

    def stored_scale(self) -> Argument:
        factor = self.factor()
        if not factor.value:
            return replace(factor, value=1.0)
        return Argument(single(1 / factor.value), "stored", f"1 / {factor.source}")

    def freq_scale(self) -> Argument:
        if self.scaling_type().value == "none":
            return Argument(1.0, "stored", f"{k.ROPE_SCALING.name} is none")
        return self.stored_scale()

    def ext_factor(self) -> Argument:
        if (own := self.key(self.encoding.key(p.EXT_FACTOR))).value >= 0:
            return own
        kind = self.scaling_type()
        source = f"{kind.source} is {kind.value}" if kind.origin == "stored" else kind.source
        return Argument(float(kind.value == "yarn"), kind.origin, source)

    def log_multiplier(self) -> float:
        """The mscale_all_dim of the model's config, or 0."""
        unit = self.encoding.log_multiplier_unit
        return float(self.key(k.ROPE_LOG_MULTIPLIER).value / unit) if unit else 0.0

    def attn_factor(self) -> Argument:
        stored, own = self.key(k.ROPE_ATTN_FACTOR), self.key(self.encoding.key(p.YARN_ATTN_FACTOR))
        if not self.ext_factor().value:
            if own.origin != "stored":
                return stored
            return replace(own, value=single(own.value * stored.value))
        scale, multiplier = self.freq_scale().value, self.log_multiplier()
        # llama.cpp works out the magnitude that it wants, then takes out what ggml will add.
        wanted = yarn_gain(min(scale, 1))
        if multiplier:
            divisor = yarn_gain(min(scale, 1), multiplier)
            wanted = 1.0 if self.encoding.cancels_magnitude else _ratio(wanted, divisor)
        value = single(stored.value * _ratio(wanted, yarn_gain(scale)))
        if multiplier:
            return Argument(value, "stored", f"from {k.ROPE_LOG_MULTIPLIER.name}")
        return replace(stored, value=value)

    def softmax_factor(self) -> float:
        """What the usual scale of the attention scores, 1 / √(head size), is multiplied by."""
        if not self.encoding.scales_softmax:
            return 1.0
        scale = self.freq_scale().value
        gain = self.attn_factor().value * yarn_gain(scale) * yarn_gain(scale, self.log_multiplier())
        return single(gain * gain)

    def factors(self, context: int | None) -> Argument:
        tensors = self.blocks.model.tensors_by_name
        if p.FACTORS in tensors and self.blocks.value(self.encoding.single_factors):
            return Argument(p.FACTORS, "stored", p.FACTORS)
        paired = p.LONG_FACTORS in tensors or p.SHORT_FACTORS in tensors
        if not paired or not self.blocks.value(self.encoding.paired_factors):
            if self.blocks.model.partial and self._takes_factors():
                return Argument(None, "unknown", "a factor tensor may be in a missing shard")
            return default(None, "no factor tensor applies")
        cells = padded(context or self.blocks.value(k.CONTEXT))
        original = self.blocks.value(k.ROPE_ORIGINAL_CONTEXT)
        name, relation = (p.LONG_FACTORS, ">") if cells > original else (p.SHORT_FACTORS, "≤")
        because = f"context {cells:,} {relation} {original:,}"
        if name not in tensors:
            return default(None, f"no {name} ({because})")
        return Argument(name, "stored", f"{name} ({because})")

    def _takes_factors(self) -> bool:
        return bool(self.blocks.value(self.encoding.single_factors | self.encoding.paired_factors))


_FALLBACKS = {k.KEY_LENGTH.name: "the head size"}


def _ratio(above: float, below: float) -> float:
    return above / below if below else math.nan


def _attempt(readers: dict[str, Callable[[], Argument]]) -> Arguments:
    arguments = {}
    for name, read in readers.items():
        try:
            arguments[name] = read()
        except Unknowable as reason:
            arguments[name] = Argument(None, "invalid", str(reason))
    return arguments
