"""The RoPE keys and tensors that the converter works out from a config."""

import math

from ggufscope.architectures import keys as k
from ggufscope.architectures.conversion import Expect, Generate
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting.options import computed, first, number, only_if, whole
from ggufscope.architectures.formula import Formula, Operand, choose

# Real heads have at most 512 channels.
_MAX_PAIRS = 2**15
# A frequency divided by this gives no rotation.
_NO_ROTATION = 1e30

_YARN, _LONG = o.ROPE_TYPE.equals("yarn"), o.ROPE_TYPE.equals("longrope")
_SCALED = o.one_of(o.ROPE_TYPE, "linear", "yarn")
_FACTORLESS = o.one_of(
    o.ROPE_TYPE, "default", "dynamic", "longrope", "llama3", "mrope", "proportional"
)
_UNSCALED = only_if(_FACTORLESS & ~first(k.ROPE_SCALING_TYPE.equals("none"), False), 1.0)
KNOWN_ROPE = _SCALED | _FACTORLESS


def _pairs(dims: float) -> range:
    if not 0 < dims <= 2 * _MAX_PAIRS:
        raise ValueError(dims)
    return range(int(dims) // 2)


def _llama3(
    base: float, dims: float, factor: float, low: float, high: float, context: float
) -> list[float]:
    factors = []
    for pair in _pairs(dims):
        turns = context / (2 * math.pi * math.pow(base, 2 * pair / dims))
        smooth = 1 if turns > high else 0 if turns <= low else (turns - low) / (high - low)
        factors.append(1 / ((1 - smooth) / factor + smooth))
    return factors


def _proportional(dims: float, share: float) -> list[float]:
    return [1.0 if pair < int(dims * share / 2) else _NO_ROTATION for pair in _pairs(dims)]


def _longrope_magnitude(context: float, original: float, kind: str) -> float:
    log_factor = max(0, math.log(context / original))
    return (
        1 + 0.1 * log_factor if kind == "yarn" else math.sqrt(1 + log_factor / math.log(original))
    )


def default_base(default: Operand) -> Expect:
    """Expect the RoPE base, with the default that transformers uses if the config has none."""
    described = o.given(o.MODEL_TYPE) & o.given(
        first(o.HIDDEN_SIZE, o.NUM_HIDDEN_LAYERS, o.MAX_POSITION_EMBEDDINGS)
    )
    return Expect(k.ROPE_FREQ_BASE, first(o.ROPE_THETA, only_if(described, default)))


def dimension_count(size: Formula = o.HEAD_SIZE, share: float = 1.0) -> Expect:
    """Expect the RoPE width. `share` is the default partial rotary factor."""
    return Expect(
        k.ROPE_DIMENSION_COUNT, computed(int, size * first(o.PARTIAL_ROTARY_FACTOR, share))
    )


def log_multiplier(unit: float) -> Expect:
    """Expect YaRN's log multiplier. `unit` is the stored value for an `mscale_all_dim` of 1."""
    return Expect(
        k.ROPE_SCALING_YARN_LOG_MULTIPLIER, only_if(_YARN, number("rope.mscale_all_dim") * unit)
    )


def proportional(size: Formula) -> Generate:
    """Generate the factors of proportional RoPE, which leave part of each head unrotated."""
    factors = computed(_proportional, size, o.PARTIAL_ROTARY_FACTOR)
    return Generate("rope_freqs.weight", only_if(o.ROPE_TYPE.equals("proportional"), factors))


_LLAMA3_FACTORS = computed(
    _llama3,
    first(o.ROPE_THETA, 10_000.0),
    o.HEAD_SIZE,
    first(number("rope.factor"), 8),
    first(number("rope.low_freq_factor"), 1),
    first(number("rope.high_freq_factor"), 4),
    first(o.ORIGINAL_MAX_POSITION_EMBEDDINGS, 8192),
)
_MAGNITUDE = computed(
    _longrope_magnitude,
    o.MAX_POSITION_EMBEDDINGS,
    o.ORIGINAL_MAX_POSITION_EMBEDDINGS,
    o.word("rope.rope_type", "rope.type"),
)
_SECTIONS = only_if(o.given(whole("rope.mrope_section")), first(number("rope.mrope_section"), 0))

ROPE_KEYS = (
    Expect(k.ROPE_FREQ_BASE, o.ROPE_THETA),
    Expect(
        k.ROPE_FREQ_BASE_SWA,
        number("local_rope.rope_theta", "rope_local_base_freq", "local_rope_theta"),
    ),
    dimension_count(),
    Expect(k.ROPE_DIMENSION_SECTIONS, _SECTIONS),
    Expect(k.ROPE_SCALING_TYPE, only_if(_SCALED, o.ROPE_TYPE)),
    Expect(k.ROPE_SCALING_FACTOR, choose(_SCALED, number("rope.factor"), _UNSCALED), unset=1.0),
    Expect(
        k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH,
        only_if(_YARN | _LONG, o.ORIGINAL_MAX_POSITION_EMBEDDINGS),
    ),
    Expect(
        k.ROPE_SCALING_ATTN_FACTOR,
        choose(_LONG, _MAGNITUDE, only_if(o.ROPE_TYPE.equals("default"), 1.0)),
        if_stored=True,
    ),
    Expect(k.real("rope.scaling.yarn_beta_fast", 32.0), only_if(_YARN, number("rope.beta_fast"))),
    Expect(k.real("rope.scaling.yarn_beta_slow", 1.0), only_if(_YARN, number("rope.beta_slow"))),
    Expect(
        k.real("rope.scaling.yarn_attn_factor", 1.0),
        only_if(_YARN, number("rope.attention_factor", "rope.attn_factor")),
        if_stored=True,
    ),
    Generate("rope_factors_long.weight", whole("rope.long_factor")),
    Generate("rope_factors_short.weight", whole("rope.short_factor")),
    Generate("rope_freqs.weight", only_if(o.ROPE_TYPE.equals("llama3"), _LLAMA3_FACTORS)),
)
LONG_ROPE = (
    Expect(k.ROPE_SCALING_ATTN_FACTOR, only_if(_LONG, _MAGNITUDE)),
    Expect(k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH, o.ORIGINAL_MAX_POSITION_EMBEDDINGS),
)
NO_ROPE = Expect(k.ROPE_FREQ_BASE, o.UNKNOWN)
"""With no base, no RoPE key is compared."""
