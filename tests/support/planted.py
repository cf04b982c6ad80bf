"""Faults in a matrix that are too small for its type's bound, and the comparison of two arrays."""

import numpy as np

from ggufscope.compare.tensors.pairs import Options, compare_tensors
from ggufscope.compare.tensors.refs import Heads, TensorRef
from ggufscope.progress import no_progress
from ggufscope.values.data import InMemory

WRONG_ROW = 37


def noisy(values, share=0.01):
    noise = np.random.default_rng(1).standard_normal(values.shape, np.float32)
    return values + noise * np.float32(share * np.sqrt(np.mean(values**2)))


def _with_row(values, row):
    changed = values.copy()
    changed[WRONG_ROW] = row
    return changed


FAULTS = {
    "1% noise": noisy,
    "scale 1.04": lambda values: values * np.float32(1.04),
    "wrong row": lambda values: _with_row(values, values[WRONG_ROW + 1]),
    "zero row": lambda values: _with_row(values, 0),
}


def _reversed_rows(values):
    changed = values.copy()
    changed[8:16] = values[8:16][::-1]
    return changed


# For codebook types. Each takes a quant's values and its source's, and spoils one of them.
COARSE_FAULTS = {
    "eight misplaced rows": lambda levels, source: (_reversed_rows(levels), source),
    "halved scales": lambda levels, source: (levels / 2, source),
    "a source 30% away": lambda levels, source: (levels, noisy(source, 0.3)),
}


def judged(a, type_a, b, type_b="F32", conversion=True, rounding=0.0):
    """The result for decoded values that were stored in these types."""
    sides = [
        {"t": TensorRef(name, values.shape, InMemory(values, values.shape), rounding=rounding)}
        for name, values in ((type_a, a), (type_b, b))
    ]
    options = Options(True, conversion, None, Heads(0, 0))
    return compare_tensors(*sides, bool, options, no_progress)["t"]
