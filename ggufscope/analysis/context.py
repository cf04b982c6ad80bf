"""The lengths of context that llama.cpp can have."""

CELL_PADDING = 256
"""llama.cpp rounds each sequence's context up to a multiple of this."""
MAX_CONTEXT = 2**31 - CELL_PADDING
"""Positions are 32-bit signed integers in llama.cpp."""


def padded(tokens: int) -> int:
    return -(-tokens // CELL_PADDING) * CELL_PADDING
