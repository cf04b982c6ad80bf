"""How an architecture encodes position, and which RoPE keys it reads."""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

from ggufscope.architectures import keys as k
from ggufscope.architectures.formula import ALWAYS, NEVER, Formula, formula
from ggufscope.architectures.keys import Key


class Position(StrEnum):
    """How a token's position reaches the model."""

    NORMAL = "normal"  # RoPE on channels 2i and 2i + 1
    NEOX = "neox"  # RoPE on channels i and i + n_dims / 2
    MROPE = "mrope"  # NeoX pairs, with a run of pairs for each position axis
    IMROPE = "imrope"  # NeoX pairs, with the position axes taking turns
    LEARNED = "learned"
    BUCKETS = "buckets"
    RELATIVE = "relative"  # each query weighs a learned table with a row for each distance
    NONE = "none"


FACTORS = "rope_freqs.weight"
LONG_FACTORS = "rope_factors_long.weight"
SHORT_FACTORS = "rope_factors_short.weight"
FACTOR_TENSORS = (FACTORS, LONG_FACTORS, SHORT_FACTORS)
SCALING_TYPES = ("none", "linear", "yarn", "longrope")
ROTARY = (Position.NORMAL, Position.NEOX, Position.MROPE, Position.IMROPE)

YARN_BETA_FAST = k.real("rope.scaling.yarn_beta_fast", 32.0)
YARN_BETA_SLOW = k.real("rope.scaling.yarn_beta_slow", 1.0)
YARN_EXT_FACTOR = k.real("rope.scaling.yarn_ext_factor", -1.0)  # a negative one is unset
YARN_ATTN_FACTOR = k.real("rope.scaling.yarn_attn_factor", 1.0)
ALPHA = k.real("rope.scaling.alpha")
MAX_ALIBI_BIAS = k.real("attention.max_alibi_bias")
_ZERO = formula(0)


class Scaling(Enum):
    """What rope.scaling.* does to the blocks that slide."""

    SAME = auto()  # nothing sets them apart, so they have no base of their own either
    STORED = auto()  # scaled by the stored factor, even if the type is `none`
    UNSCALED = auto()  # freq_scale is 1
    PLAIN = auto()  # the common base, with no scaling, YaRN or attn_factor
    BARE = auto()  # the same, and the YaRN arguments that then do nothing are 0


@dataclass(frozen=True)
class Positioning:
    """The position encoding of an architecture. Formulas describe one block.

    Factor tensors apply where the record lists them as computed with.
    """

    scheme: Position
    with_sections: Position | None = None  # when the first two sections are positive
    rotates: Formula = ALWAYS
    learned: Formula = NEVER  # a table of positions that only some files have
    alibi: Formula = _ZERO  # the largest bias
    rotates_last: bool = False  # MLA hands ggml a view of the end of each head
    dims_divisor: int = 1  # of rope.dimension_count, in full-attention blocks
    extra_keys: tuple[Key, ...] = ()  # of those above, the ones that it reads
    log_multiplier_unit: float = 0.0  # the stored value for an mscale_all_dim of 1; 0 if unread
    cancels_magnitude: bool = False  # whether any log multiplier undoes all of YaRN's magnitude
    scales_softmax: bool = False  # whether the magnitude also reaches the attention scores
    fixed: bool = False  # calls ggml_rope, so only n_dims comes from the file
    unscaled: bool = False  # the same, except that the base does too
    unit_magnitude: bool = False  # YaRN leaves the magnitude alone, whatever the keys say
    base: Key = k.ROPE_FREQ_BASE
    dims: Key = k.ROPE_DIMENSION_COUNT
    apart: Formula | None = None  # the blocks that count as sliding here, if not all that slide
    sliding_scaling: Scaling = Scaling.SAME
    sliding_base: Key = k.ROPE_FREQ_BASE_SWA
    sliding_dims: Key = k.ROPE_DIMENSION_COUNT
    sliding_factors: bool = True
    sliding_context: Key | None = None  # the n_ctx_orig of sliding blocks, if it is their own
    instead: "tuple[Formula, Positioning] | None" = None  # for the files in which that holds

    def key(self, key: Key) -> Key:
        """One of the rarely read keys, as this architecture reads it or passes over it."""
        return next((own for own in self.extra_keys if own.name == key.name), key.only_when(NEVER))


NORMAL = Positioning(Position.NORMAL)
NEOX = Positioning(Position.NEOX)
MROPE = Positioning(Position.MROPE)
IMROPE = Positioning(Position.IMROPE)
LEARNED = Positioning(Position.LEARNED)
BUCKETS = Positioning(Position.BUCKETS)
RELATIVE = Positioning(Position.RELATIVE)
NONE = Positioning(Position.NONE)
ALIBI = replace(NONE, alibi=formula(8))
MLA = replace(NORMAL, rotates_last=True, scales_softmax=True)
"""As in DeepSeek's attention."""
OWN_SLIDING_BASE = replace(
    NEOX, sliding_scaling=Scaling.UNSCALED, sliding_base=k.ROPE_FREQ_BASE_SWA.defaulting_to(10000.0)
)
"""As in Gemma 3: the blocks that slide have a base of their own, and no scaling."""

UNKNOWN = replace(NEOX, with_sections=Position.MROPE)
"""How to read the keys of an unknown architecture. The pairing is only a stand-in."""

STORED_ALIBI = replace(NONE, alibi=MAX_ALIBI_BIAS)


def swa_rope(rotates: Formula) -> Positioning:
    """NeoX RoPE in which sliding-window blocks have their own base and width."""
    return replace(
        NEOX,
        rotates=rotates,
        sliding_scaling=Scaling.STORED,
        sliding_dims=k.ROPE_DIMENSION_COUNT_SWA,
    )


SCALED_SWA = replace(NEOX, sliding_scaling=Scaling.STORED)
