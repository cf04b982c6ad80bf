"""The RoPE keys and tensors that the converter works out from a config."""

import math

from ggufscope.architectures import keys as k
from ggufscope.architectures.conversion import (
    Expect,
    Fixed,
    Generate,
    Note,
    Parts,
    Unsupported,
    Unused,
)
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting.options import computed, first, number, only_if, whole
from ggufscope.architectures.formula import Formula, Operand, choose
from ggufscope.architectures.positions import YARN_BETA_FAST, YARN_BETA_SLOW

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


def _yarn_gain(factor: float, mscale: float = 1.0) -> float:
    return 1 + 0.1 * mscale * math.log(max(factor, 1))


def _ramp(
    base: float, dims: float, context: float, fast: float, slow: float, rounded: bool
) -> tuple[float, float]:
    """Return the pairs between which YaRN goes from extrapolating to interpolating."""
    low, high = (dims * math.log(context / (2 * math.pi * n), base) / 2 for n in (fast, slow))
    if rounded:
        low, high = math.floor(low), math.ceil(high)
    return max(low, 0), min(high, dims - 1)


_FACTOR, _MSCALE_ALL_DIM = number("rope.factor"), number("rope.mscale_all_dim")
_GAIN = computed(_yarn_gain, _FACTOR)
_ALL_DIM_GAIN = computed(_yarn_gain, _FACTOR, _MSCALE_ALL_DIM)
_YARN_MAGNITUDE = first(
    number("rope.attention_factor"),
    only_if(
        (number("rope.mscale") > 0) & (_MSCALE_ALL_DIM > 0),
        o.ratio(computed(_yarn_gain, _FACTOR, number("rope.mscale")), _ALL_DIM_GAIN),
    ),
    _GAIN,
)
"""What transformers multiplies the rotated channels by."""


def _attn_factor(under_yarn: Operand) -> Expect:
    """Expect the factor by which llama.cpp multiplies its own magnitude."""
    # A config may state the usual magnitude, rounded.
    under_yarn = computed(lambda factor: 1.0 if abs(factor - 1) < 1e-3 else factor, under_yarn)
    others = choose(_LONG, _LONG_MAGNITUDE, only_if(KNOWN_ROPE, 1.0))
    return Expect(k.ROPE_SCALING_ATTN_FACTOR, choose(_YARN, under_yarn, others))


def default_base(default: Operand) -> Expect:
    """Expect the RoPE base, with the default that transformers uses if the config has none."""
    described = o.given(o.MODEL_TYPE) & o.given(
        first(o.HIDDEN_SIZE, o.NUM_HIDDEN_LAYERS, o.MAX_POSITION_EMBEDDINGS)
    )
    return Expect(k.ROPE_FREQ_BASE, first(o.ROPE_THETA, only_if(described, default)))


def whole_heads(size: Formula = o.HEAD_SIZE) -> Expect:
    """Expect RoPE on the whole head. Most classes of transformers ignore a partial factor."""
    return Expect(k.ROPE_DIMENSION_COUNT, size)


def dimension_count(size: Formula = o.HEAD_SIZE, share: float = 1.0) -> Expect:
    """Expect the RoPE width that a partial rotary factor gives. `share` is its default."""
    return Expect(
        k.ROPE_DIMENSION_COUNT, computed(int, size * first(o.PARTIAL_ROTARY_FACTOR, share))
    )


def log_multiplier(unit: float) -> Parts:
    """Expect YaRN's log multiplier. `unit` is the stored value for an `mscale_all_dim` of 1."""
    return (
        Expect(k.ROPE_SCALING_YARN_LOG_MULTIPLIER, only_if(_YARN, _MSCALE_ALL_DIM * unit)),
        _attn_factor(o.ratio(_YARN_MAGNITUDE * first(_ALL_DIM_GAIN, 1), _GAIN)),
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
_LONG_MAGNITUDE = first(
    number("rope.attention_factor"),
    computed(
        _longrope_magnitude,
        first(_FACTOR * o.ORIGINAL_MAX_POSITION_EMBEDDINGS, o.MAX_POSITION_EMBEDDINGS),
        o.ORIGINAL_MAX_POSITION_EMBEDDINGS,
        o.word("rope.rope_type", "rope.type"),
    ),
)
_BETA_FAST, _BETA_SLOW = first(number("rope.beta_fast"), 32), first(number("rope.beta_slow"), 1)
_RAMP_SIZES = (o.ROPE_THETA, k.ROPE_DIMENSION_COUNT, o.ORIGINAL_MAX_POSITION_EMBEDDINGS)
_RAMP = computed(_ramp, *_RAMP_SIZES, _BETA_FAST, _BETA_SLOW, True)
_ROUNDS_RAMP = ~_RAMP.equals(computed(_ramp, *_RAMP_SIZES, _BETA_FAST, _BETA_SLOW, False))
_USUAL_RAMP = first(_RAMP.equals(computed(_ramp, *_RAMP_SIZES, 32, 1, True)), False)
_LOCAL_TYPE = o.word("local_rope.rope_type", "local_rope.type")
_SECTIONS = only_if(o.given(whole("rope.mrope_section")), first(number("rope.mrope_section"), 0))

ROPE_KEYS = (
    Expect(k.ROPE_FREQ_BASE, o.ROPE_THETA),
    Expect(
        k.ROPE_FREQ_BASE_SWA,
        number("local_rope.rope_theta", "rope_local_base_freq", "local_rope_theta"),
    ),
    whole_heads(),
    Expect(k.ROPE_DIMENSION_SECTIONS, _SECTIONS),
    Expect(k.ROPE_SCALING_TYPE, only_if(_SCALED, o.ROPE_TYPE)),
    Expect(k.ROPE_SCALING_FACTOR, choose(_SCALED, number("rope.factor"), _UNSCALED), unset=1.0),
    Expect(
        k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH,
        only_if(_YARN | _LONG, o.ORIGINAL_MAX_POSITION_EMBEDDINGS),
    ),
    _attn_factor(o.ratio(_YARN_MAGNITUDE, _GAIN)),
    Expect(YARN_BETA_FAST, only_if(_YARN, choose(_USUAL_RAMP, 32, _BETA_FAST))),
    Expect(YARN_BETA_SLOW, only_if(_YARN, choose(_USUAL_RAMP, 1, _BETA_SLOW))),
    Expect(
        k.real("rope.scaling.yarn_attn_factor", 1.0),
        only_if(_YARN, number("rope.attention_factor", "rope.attn_factor")),
        if_stored=True,
    ),
    Generate("rope_factors_long.weight", whole("rope.long_factor")),
    Generate("rope_factors_short.weight", whole("rope.short_factor")),
    Generate("rope_freqs.weight", only_if(o.ROPE_TYPE.equals("llama3"), _LLAMA3_FACTORS)),
    Fixed(only_if(~_LOCAL_TYPE.equals("dynamic"), _LOCAL_TYPE), "default"),
    Unused(r"local_rope\.(partial_rotary_)?factor"),
    Note(
        "dynamic",
        o.ROPE_TYPE.equals("dynamic"),
        "config.json has dynamic RoPE scaling, and llama.cpp has none. Past the context length "
        "the output will differ.",
    ),
    Fixed(number("rope.extrapolation_factor"), 1),
    Fixed(o.switch("rope_interleaved"), False),
    Unsupported(
        "truncate",
        ~o.switch("rope.truncate") & _YARN & (_FACTOR > 1) & _ROUNDS_RAMP,
        "config.json leaves the ends of YaRN's ramp as they are, and llama.cpp rounds them, which "
        "changes some frequencies a little",
    ),
    Unused(r"rope\.(type|partial_rotary_factor|finetuned|attn_factor|(mrope_)?interleaved)"),
    Unused(r"rope\.original_max_position_embeddings", ~_YARN),
    Unused(r"rope\.(factor|beta_.*|mscale.*|.*_freq_factor)", _FACTORLESS),
    Unused(r"rope\..*", ~KNOWN_ROPE),  # the type is named instead
)
YARN_BETAS = (
    Expect(YARN_BETA_FAST, only_if(_YARN, _BETA_FAST)),
    Expect(YARN_BETA_SLOW, only_if(_YARN, _BETA_SLOW)),
)
"""For the few architectures for which llama.cpp reads them."""
LONG_ROPE = (
    dimension_count(),
    Expect(k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH, o.ORIGINAL_MAX_POSITION_EMBEDDINGS),
)
SCALED_SOFTMAX = (
    log_multiplier(0.1),
    _attn_factor(1.0),
    Unsupported(
        "mscale",
        _SCALED & (_FACTOR > 1) & ~(_YARN & o.given(_MSCALE_ALL_DIM) & _YARN_MAGNITUDE.equals(1)),
        "llama.cpp scales this attention as transformers does only under YaRN, with mscale and "
        "mscale_all_dim given and equal",
    ),
)
"""YaRN as DeepSeek has it, where the magnitude goes into the attention scores."""
NO_ROPE = Expect(k.ROPE_FREQ_BASE, o.UNKNOWN)
"""With no base, no RoPE key is compared."""
