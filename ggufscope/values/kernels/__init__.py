"""Compiled loops for the `fast` extra. They import numba, so only `values.fast` may load them."""
