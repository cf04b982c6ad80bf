"""Phi."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.spec import Spec

PHI3 = Spec(
    name="phi3",
    keys=(*k.COMMON_KEYS, k.RMS_EPSILON, k.WINDOW),  # llama.cpp reads the window, then ignores it
    tensors=p.group(p.TIED_ENDS, p.LONG_ROPE_FACTORS),
    stacks=p.blocks(p.norm("attn_norm"), p.SQUARE_ATTENTION, p.norm("ffn_norm"), p.FUSED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.PARTIAL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
)

SPECS = (PHI3,)
