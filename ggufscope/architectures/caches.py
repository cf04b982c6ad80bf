"""What an architecture's blocks keep between tokens, and which of them slide."""

from dataclasses import dataclass
from typing import Literal

from ggufscope.architectures import keys as k
from ggufscope.architectures.formula import ALWAYS, LAYER, NEVER, Formula, choose, formula
from ggufscope.architectures.keys import Key


def convolution(channels: Formula) -> Formula:
    """The values that a causal convolution keeps."""
    return choose(k.SSM_CONV_KERNEL > 0, k.SSM_CONV_KERNEL - 1, 0) * channels


# The float32 values in one block's recurrent state, for one sequence.
MAMBA_STATE = convolution(k.SSM_INNER_SIZE) + k.SSM_STATE_SIZE * k.SSM_INNER_SIZE
MAMBA2_STATE = MAMBA_STATE + convolution(2 * k.SSM_GROUP_COUNT * k.SSM_STATE_SIZE)

ABSORBED = (k.KEY_LENGTH_MLA > 0) & (k.VALUE_LENGTH_MLA > 0)
"""Newer MLA files describe the cached vector in key_length, and a head in the *_mla keys."""
NO_KV_HEADS = k.HEAD_COUNT_KV.equals(0)
"""How most hybrids mark a recurrent block."""
_ZERO, _ONE = formula(0), formula(1)

StoreKind = Literal["full", "sliding", "indexer", "compressed", "recurrent"]


@dataclass(frozen=True)
class Store:
    """A further cache that blocks keep beside their KV cache or recurrent state.

    A recurrent store is one cell of float32 values for each sequence. The others grow with the
    context, a sliding one up to the window.
    """

    kind: StoreKind
    key_length: Formula  # of a recurrent store, all its values
    blocks: Formula = ALWAYS  # prediction blocks never have one
    value_length: Formula = _ZERO
    heads: Formula = _ONE
    tokens: Formula = _ONE  # how many share a cell
    stored_as: str | None = None  # a type such as "f32", if the cache type does not apply

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.key_length, self.blocks, self.value_length, self.heads, self.tokens


@dataclass(frozen=True)
class Caching:
    """The KV cache and recurrent state of an architecture. Formulas describe one block."""

    cached: bool = True  # otherwise the model reads its whole input at once
    uncached: Formula = NEVER  # the same, for some files only
    used: bool = True  # otherwise llama.cpp allocates the cache and never writes to it
    attends: Formula = ALWAYS
    sliding: Formula = NEVER
    window: Formula = k.SLIDING_WINDOW
    latent: Formula = NEVER  # MLA: the values are a part of the keys, and take no room
    recurrent: Formula = NEVER
    state: Formula = NEVER  # the size of a recurrent block's state
    predicts: Formula = k.IS_NEXTN_LAYER  # a multi-token prediction block, which is not run
    prediction_cached: bool = False  # such a block gets keys and values all the same
    borrows: Formula = NEVER  # reads an earlier block's keys and values
    quantizable: bool = True  # a quantized V cache needs flash attention
    note: str = ""
    heads: Formula = k.HEAD_COUNT_KV
    key_length: Formula | None = None  # if not that of the block's attention heads
    value_length: Formula | None = None
    passes: Formula = _ONE  # a block that runs several times for a token keeps as many caches
    stores: tuple[Store, ...] = ()

    @property
    def formulas(self) -> tuple[Formula, ...]:
        """Those whose keys llama.cpp reads for this architecture."""
        kinds = self.attends, self.sliding, self.latent, self.recurrent, self.predicts, self.borrows
        sizes = self.state, self.heads, self.key_length, self.value_length, self.passes
        return (
            self.uncached,
            *kinds,
            *(size for size in sizes if size is not None),
            *(() if self.sliding is NEVER else (self.window,)),
            *(size for store in self.stores for size in store.formulas),
        )


PASSES_NOTE = "A block that runs several times for a token keeps a cache for each pass."
FULL = Caching()
NONE = Caching(cached=False)


def periodic(period: Key = k.SLIDING_WINDOW_PATTERN, *, full_first: bool = False) -> Formula:
    """Whether a block has a sliding window: all do but the last, or first, of each period.

    If the key holds an array, the blocks that it flags slide.
    """
    regular = period.equals(0) | ~period.divides(LAYER if full_first else LAYER + 1)
    return choose(period.length > 0, (period.length > LAYER) & (period > 0), regular)


def hybrid(recurrent: Formula, state: Formula) -> Caching:
    """The cache of a model whose blocks each keep either a recurrent state or a KV cache."""
    return Caching(attends=~recurrent, recurrent=recurrent, state=state)


SLIDING = Caching(sliding=(k.SLIDING_WINDOW > 0) & periodic())
"""The record's keys give the default window and period."""
