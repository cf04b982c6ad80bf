"""The builds of llama.cpp that the records are checked against, and their limits."""

LLAMA_CPP_BUILD = "f5e6915"
"""The commit that the records and name lists follow: that of llama-cpp-python 0.3.38."""
OLDER_BUILD = "b9222"
"""A file that only this build refuses gets a note."""

MAX_LAYERS = 512
"""llama.cpp keeps per-layer values in arrays of this size (LLAMA_MAX_LAYERS)."""
MAX_EXPERTS = 1024
"""LLAMA_MAX_EXPERTS."""
OLDER_MAX_EXPERTS = 512


CELL_PADDING = 256
"""llama.cpp rounds each sequence's context up to a multiple of this."""
MAX_CONTEXT = 2**31 - CELL_PADDING
"""Positions are 32-bit signed integers in llama.cpp."""


def padded(tokens: int) -> int:
    return -(-tokens // CELL_PADDING) * CELL_PADDING
