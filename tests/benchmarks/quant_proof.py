"""The tests of quants on real weights: what honest ones measure, and which faults are found.

Needs GGUFSCOPE_MODELS and GGUFSCOPE_LLAMA_CPP. ggml itself quantizes some rows of each of MATRICES
matrices of each F16 model, with and without importance weights. Name types to run only those.
"""

import os
import sys
from collections import Counter
from pathlib import Path

import gguf
import numpy as np

from ggufscope.compare.tensors.codebook import CODEBOOKS
from ggufscope.compare.tensors.order import SLOPE_LIMITS
from tests.support.planted import COARSE_FAULTS, FAULTS, judged
from tests.support.quantizers import Ggml

MATRICES = 5
ROWS, ROW = 256, 512
CODEBOOK_ROWS = 64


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

    honest, found, inversions = [], Counter(), []
    for number, source in enumerate(matrices):
        choices = (None, random.lognormal(0, 1.5, ROW).astype(np.float32))
        honest += [compared(source, source, importance) for importance in choices]
        for fault, plant in FAULTS.items():
            result = compared(plant(source), source, choices[number % 2])
            found[fault] += not result.ok
            inversions += [result.proof.inversions] if fault == "1% noise" else []
    slopes = [t.proof.slope for t in honest]
    return (
        f"{sum(t.ok for t in honest)}/{len(honest)}",
        sum(t.proof.inversions for t in honest),
        f"{min(slopes):.3f} to {max(slopes):.3f}",
        f"{max(t.proof.worst_row_error for t in honest):.1%}",
        f"{min(inversions)} of {honest[0].proof.groups}",
        *(f"{count}/{len(matrices)}" for count in found.values()),
    )


def codebook_trial(ggml, name, matrices):
    """With even importance or none, with uneven, and with very uneven after Q8_0."""
    kind, random = gguf.GGMLQuantizationType[name], np.random.default_rng(0)
    q8, passed = gguf.GGMLQuantizationType.Q8_0, Counter()
    for source in (matrix[:: ROWS // CODEBOOK_ROWS].copy() for matrix in matrices):
        for values, importance in (
            (source, np.ones(ROW, np.float32) if ggml.needs_importance(kind) else None),
            (source, random.lognormal(0, 1.5, ROW).astype(np.float32)),
            (
                gguf.dequantize(gguf.quantize(source, q8), q8),
                random.lognormal(0, 3, ROW).astype(np.float32),
            ),
        ):
            levels = gguf.dequantize(ggml.quantize(values, kind, importance), kind)
            passed["honest"] += judged(levels, name, source).ok
            for fault, plant in COARSE_FAULTS.items():
                a, b = plant(levels, source)
                passed[fault] += judged(a, name, b).status == "different"
    return (f"{count}/{3 * len(matrices)}" for count in passed.values())


def main():
    ggml, matrices = Ggml(), list(samples(os.environ["GGUFSCOPE_MODELS"]))
    titles = ("inversions", "slope", "worst row", "fewest inversions at 1%", *FAULTS)
    for names, run, columns in (
        (SLOPE_LIMITS, trial, titles),
        (CODEBOOKS, codebook_trial, COARSE_FAULTS),
    ):
        print("type", "honest", *columns, sep=" | ")
        for name in (name for name in names if name in (sys.argv[1:] or names)):
            print(name, *run(ggml, name, matrices), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
