"""The order test on real weights: what honest quants measure, and which planted faults are found.

Needs GGUFSCOPE_MODELS and GGUFSCOPE_LLAMA_CPP. ggml itself quantizes ROWS rows of each of
MATRICES matrices of each F16 model, with and without importance weights.
"""

import os
from collections import Counter
from pathlib import Path

import gguf
import numpy as np

from ggufscope.compare.tensors.proof import SLOPE_LIMITS
from tests.support.planted import FAULTS, judged
from tests.support.quantizers import Ggml

MATRICES = 5
ROWS, ROW = 256, 512


def samples(models):
    for path in sorted(Path(models, "gguf").glob("*-F16.gguf")):
        large = [t.data for t in gguf.GGUFReader(path).tensors if t.n_elements >= ROWS * ROW]
        for index in np.linspace(0, len(large) - 1, MATRICES).astype(int):
            flat = large[index].reshape(-1)
            rows = flat[: flat.size - flat.size % ROW].reshape(-1, ROW)
            yield rows[:: len(rows) // ROWS][:ROWS].astype(np.float32)


def trial(ggml, name, matrices):
    kind, random = gguf.GGMLQuantizationType[name], np.random.default_rng(0)

    def compared(values, source, importance):
        levels = gguf.dequantize(ggml.quantize(values, kind, importance), kind)
        return judged(levels, name, source)

    honest, found = [], Counter()
    for number, source in enumerate(matrices):
        choices = (None, random.lognormal(0, 1.5, ROW).astype(np.float32))
        honest += [compared(source, source, importance) for importance in choices]
        for fault, plant in FAULTS.items():
            found[fault] += not compared(plant(source), source, choices[number % 2]).ok
    slopes = [t.proof.slope for t in honest]
    return (
        f"{sum(t.ok for t in honest)}/{len(honest)}",
        sum(t.proof.inversions for t in honest),
        f"{min(slopes):.3f} to {max(slopes):.3f}",
        f"{max(t.proof.worst_row_error for t in honest):.1%}",
        *(f"{count}/{len(matrices)}" for count in found.values()),
    )


def main():
    ggml, matrices = Ggml(), list(samples(os.environ["GGUFSCOPE_MODELS"]))
    print("type", "honest", "inversions", "slope", "worst row", *FAULTS, sep=" | ")
    for name in SLOPE_LIMITS:
        print(name, *trial(ggml, name, matrices), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
