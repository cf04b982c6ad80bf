"""Relations between keys that many architectures share."""

from dataclasses import replace

from ggufscope.architectures import keys as k
from ggufscope.architectures.builds import MAX_EXPERTS, OLDER_MAX_EXPERTS
from ggufscope.architectures.formula import ALWAYS, CURRENT, LAYER, Formula, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Topic

_INFINITY = float("inf")


def only_if(condition: Formula, *constraints: Constraint) -> tuple[Constraint, ...]:
    """The same constraints, for the files or blocks in which `condition` holds."""
    return tuple(replace(c, applies=condition & c.applies) for c in constraints)


def positive(key: Key, topic: Topic = Topic.VALUES, *, advisory: bool = False) -> Constraint:
    return Constraint(topic, key > 0, f"{key.name} must be positive", advisory)


def finite(key: Key) -> Formula:
    return (key > -_INFINITY) & (key < _INFINITY)


def scale(key: Key) -> Constraint:
    """Require a factor that reaches the activations to be finite."""
    return Constraint(Topic.VALUES, finite(key), f"{key.name} must be finite")


def epsilon(key: Key) -> tuple[Constraint, ...]:
    return (
        Constraint(Topic.VALUES, key >= 0, f"{key.name} must be a number that is not negative"),
        Constraint(
            Topic.VALUES,
            (key > 0) & (key <= 0.01),
            f"{key.name} is normally between 1e-12 and 1e-5",
            advisory=True,
        ),
    )


_GROUPED = k.EXPERT_GROUP_COUNT > 1
COMMON_CONSTRAINTS = (
    positive(k.BLOCK_COUNT),
    positive(k.EMBEDDING_LENGTH),
    positive(k.CONTEXT_LENGTH, advisory=True),
    Constraint(
        Topic.VALUES,
        k.NEXTN_PREDICT_LAYERS <= k.BLOCK_COUNT,
        "block_count includes the multi-token prediction blocks, so it cannot be smaller",
    ),
    Constraint(
        Topic.EXPERTS,
        k.EXPERT_USED_COUNT <= k.EXPERT_COUNT,
        "a token cannot use more experts than there are",
    ),
    Constraint(
        Topic.EXPERTS,
        k.EXPERT_COUNT.equals(0) | (k.EXPERT_USED_COUNT > 0),
        "a model with experts must use at least one",
    ),
    Constraint(
        Topic.EXPERTS,
        k.EXPERT_COUNT <= MAX_EXPERTS,
        f"there can be at most {MAX_EXPERTS:,} experts",
    ),
    Constraint(
        Topic.EXPERTS,
        CURRENT | (k.EXPERT_COUNT <= OLDER_MAX_EXPERTS),
        f"there can be at most {OLDER_MAX_EXPERTS} experts",
    ),
    Constraint(
        Topic.EXPERTS,
        k.EXPERT_GROUP_COUNT.equals(0) | (k.EXPERT_GROUP_COUNT < k.EXPERT_COUNT),
        "there must be fewer expert groups than experts",
    ),
    Constraint(
        Topic.EXPERTS,
        ~_GROUPED | k.EXPERT_GROUP_COUNT.divides(k.EXPERT_COUNT),
        "the experts must divide evenly into groups",
    ),
    Constraint(
        Topic.EXPERTS,
        ~_GROUPED
        | ((k.EXPERT_GROUP_USED_COUNT > 0) & (k.EXPERT_GROUP_USED_COUNT < k.EXPERT_GROUP_COUNT)),
        "a token must use some of the expert groups, and not all",
    ),
)
"""What holds for every architecture."""

HEADS = (
    positive(k.HEAD_COUNT, Topic.HEADS),
    positive(k.HEAD_COUNT_KV, Topic.HEADS),
    Constraint(
        Topic.HEADS,
        k.HEAD_COUNT_KV.divides(k.HEAD_COUNT),
        "the head count must be a multiple of the key/value head count",
    ),
)
EQUAL_HEAD_SIZES = Constraint(
    Topic.HEADS, k.KEY_LENGTH.equals(k.VALUE_LENGTH), "key and value heads must have one size"
)
NO_GQA = Constraint(
    Topic.HEADS, k.HEAD_COUNT_KV.equals(k.HEAD_COUNT), "each head needs its own key and value"
)
HEADS_FILL_WIDTH = Constraint(
    Topic.HEADS,
    (k.HEAD_COUNT * k.KEY_LENGTH).equals(k.EMBEDDING_LENGTH),
    "the heads together must be as wide as the embedding",
)
ROPE_FITS = Constraint(
    Topic.ROTARY, k.ROPE_DIMENSION_COUNT <= k.KEY_LENGTH, "RoPE cannot be wider than a head"
)
_EVEN_ROPE = Constraint(
    Topic.ROTARY,
    (k.ROPE_DIMENSION_COUNT % 2).equals(0),
    "RoPE turns pairs, so its width must be even",
)
PARTIAL_ROPE = (ROPE_FITS, _EVEN_ROPE, positive(k.ROPE_DIMENSION_COUNT, Topic.ROTARY))
OPTIONAL_ROPE = (
    *PARTIAL_ROPE[:2],
    positive(k.ROPE_DIMENSION_COUNT, Topic.ROTARY, advisory=True),
)
"""For a graph that llama.cpp also runs with a RoPE of no width."""
FULL_ROPE = (
    Constraint(
        Topic.ROTARY, k.ROPE_DIMENSION_COUNT.equals(k.KEY_LENGTH), "RoPE must span the whole head"
    ),
    *PARTIAL_ROPE,
)
HAS_EXPERTS = positive(k.EXPERT_COUNT, Topic.EXPERTS)
NEXTN_FITS = Constraint(
    Topic.VALUES,
    k.NEXTN_PREDICT_LAYERS < k.BLOCK_COUNT,
    "block_count includes the multi-token prediction blocks, so it must be larger",
)

KNOWN_POOLING = Constraint(
    Topic.VALUES,
    (k.POOLING_TYPE <= 4) | k.POOLING_TYPE.equals(2**32 - 1),  # -1 means unspecified
    "llama.cpp knows pooling types 0 to 4",
)


SWA_ROPE = Constraint(
    Topic.ROTARY,
    (k.ROPE_DIMENSION_COUNT_SWA <= k.KEY_LENGTH_SWA) & (k.ROPE_DIMENSION_COUNT_SWA % 2).equals(0),
    "the RoPE of sliding blocks must be even, and no wider than a head",
)
FULL_SWA_ROPE = Constraint(
    Topic.ROTARY,
    k.ROPE_DIMENSION_COUNT_SWA.equals(k.KEY_LENGTH_SWA),
    "the RoPE of sliding blocks must span the whole head",
)
"""With FULL_ROPE, if the first block slides: the graph then takes its sizes for all."""
SAME_SWA_HEADS = tuple(
    Constraint(Topic.HEADS, own.equals(full), f"{own.name} must be {full.name}")
    for own, full in ((k.KEY_LENGTH_SWA, k.KEY_LENGTH), (k.VALUE_LENGTH_SWA, k.VALUE_LENGTH))
)
EQUAL_SWA_HEAD_SIZES = Constraint(
    Topic.HEADS,
    k.KEY_LENGTH_SWA.equals(k.VALUE_LENGTH_SWA),
    "the key and value heads of sliding blocks must have one size",
)


def swa_pattern_length(blocks: Formula) -> Constraint:
    return Constraint(
        Topic.VALUES,
        k.SLIDING_WINDOW_PATTERN_ARRAY.length.equals(blocks),
        "the sliding-window pattern needs one entry for each block",
    )


def sliding_window(condition: Formula, *, full_first: bool = False) -> tuple[Constraint, ...]:
    """The constraints of a model that has sliding-window blocks if `condition` holds."""
    period, main_blocks = k.SLIDING_WINDOW_PATTERN, k.MAIN_BLOCK_COUNT
    listed, flagged = period.length > 0, (period.length > LAYER) & (period > 0)
    some_slide = Constraint(
        Topic.VALUES,
        choose(
            listed,
            flagged.at(0) | flagged.at(1) | (flagged.summed(k.BLOCK_COUNT) > 0),  # seldom counted
            period.equals(0) | ((period > 1) & (main_blocks > int(full_first))),
        ),
        "llama.cpp aborts unless some block has a sliding window",
    )
    some_full = Constraint(
        Topic.VALUES,
        CURRENT | listed | ((period > 0) & ((1 if full_first else period) <= main_blocks)),
        "some block must have full attention",
    )
    return only_if(condition, some_slide, some_full, *SAME_SWA_HEADS, SWA_ROPE)


ATTENTION = (*COMMON_CONSTRAINTS, *HEADS, EQUAL_HEAD_SIZES)
DECODER = (*ATTENTION, *epsilon(k.LAYER_NORM_RMS_EPSILON))
"""What holds for a transformer with RMS norms."""

ENCODER = (*ATTENTION, HEADS_FILL_WIDTH, KNOWN_POOLING)
SWA_DECODER = (
    *DECODER,
    positive(k.SLIDING_WINDOW),
    *sliding_window(ALWAYS),
    positive(k.ROPE_DIMENSION_COUNT_SWA, Topic.ROTARY),
)


def has_rope(sliding: Formula, rotates: Formula = ALWAYS) -> Formula:
    """Whether a block applies RoPE: llama.cpp skips it where its width is 0."""
    return rotates & (choose(sliding, k.ROPE_DIMENSION_COUNT_SWA, k.ROPE_DIMENSION_COUNT) > 0)


def rope_with_swa(sliding: Formula, rotates: Formula = ALWAYS) -> tuple[Constraint, ...]:
    """RoPE constraints where rope.dimension_count applies only to full-attention blocks."""
    some_rope = Constraint(
        Topic.ROTARY,
        has_rope(sliding, rotates).summed(k.MAIN_BLOCK_COUNT) > 0,
        "llama.cpp aborts unless some block has RoPE",
        applies=LAYER.equals(0),
    )
    return (some_rope, *only_if(rotates & ~sliding, *OPTIONAL_ROPE))


# The graph takes the width of RoPE from the first block, whether that rotates or not.
FULL_ROPE_IN_FIRST_BLOCK = (
    *only_if(k.IS_SWA.at(0), FULL_SWA_ROPE),
    *only_if(~k.IS_SWA.at(0), FULL_ROPE[0]),
)
