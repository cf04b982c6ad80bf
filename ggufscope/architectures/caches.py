"""What an architecture's blocks keep between tokens, and which of them slide."""

from dataclasses import dataclass

from ggufscope.architectures import keys as k
from ggufscope.architectures.formula import ALWAYS, LAYER, NEVER, Formula, choose
from ggufscope.architectures.keys import Key


def convolution(channels: Formula) -> Formula:
    """The values that a causal convolution keeps."""
    return choose(k.SSM_KERNEL > 0, k.SSM_KERNEL - 1, 0) * channels


# The float32 values in one block's recurrent state, for one sequence.
MAMBA_STATE = convolution(k.SSM_INNER) + k.SSM_STATE * k.SSM_INNER
MAMBA2_STATE = MAMBA_STATE + convolution(2 * k.SSM_GROUPS * k.SSM_STATE)

ABSORBED = (k.KEY_LENGTH_MLA > 0) & (k.VALUE_LENGTH_MLA > 0)
"""Newer MLA files describe the cached vector in key_length, and a head in the *_mla keys."""
HEADLESS = k.KV_HEADS.equals(0)
"""How most hybrids mark a recurrent block."""


@dataclass(frozen=True)
class Caching:
    """Formulas describe one block at a time."""

    cached: bool = True  # otherwise the model reads its whole input at once
    used: bool = True  # otherwise llama.cpp allocates the cache and never writes to it
    attends: Formula = ALWAYS
    sliding: Formula = NEVER
    window: Formula = k.WINDOW
    latent: Formula = NEVER  # MLA: the values are a part of the keys, and take no room
    recurrent: Formula = NEVER
    state: Formula = NEVER  # the size of a recurrent block's state
    predicts: Formula = k.PREDICTS  # a multi-token prediction block, which is not run
    borrows: Formula = NEVER  # reads an earlier block's keys and values
    quantizable: bool = True  # a quantized V cache needs flash attention
    note: str = ""

    @property
    def formulas(self) -> tuple[Formula, ...]:
        """Those whose keys llama.cpp reads for this architecture."""
        kinds = self.attends, self.sliding, self.latent, self.recurrent, self.predicts, self.borrows
        return (*kinds, self.state, *(() if self.sliding is NEVER else (self.window,)))


FULL = Caching()
NONE = Caching(cached=False)


def periodic(period: Key = k.WINDOW_PERIOD, *, full_first: bool = False) -> Formula:
    """Every block slides but one of each period: the last, or else the first."""
    return period.equals(0) | ~period.divides(LAYER if full_first else LAYER + 1)


def hybrid(recurrent: Formula, state: Formula) -> Caching:
    """Each block keeps either a state, or keys and values."""
    return Caching(attends=~recurrent, recurrent=recurrent, state=state)


SLIDING = Caching(sliding=(k.WINDOW > 0) & periodic())
"""The record's keys give the default window and period."""
