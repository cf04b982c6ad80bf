"""The error that each storage type leaves in real weights, beside the bound that `diff` allows.

Needs GGUFSCOPE_MODELS and GGUFSCOPE_LLAMA_CPP. Every matrix of every F16 model is quantized by
ggml itself, with and without importance weights. Of each, ROWS runs of ROW values are used.
"""

import os
from pathlib import Path

import gguf
import numpy as np

from ggufscope.compare.tensors.tolerances import BOUNDS
from tests.support.quantizers import Ggml

ROWS = 32
ROW = 256


def samples(models):
    for path in sorted(Path(models, "gguf").glob("*-F16.gguf")):
        for tensor in gguf.GGUFReader(path).tensors:
            if tensor.data.ndim == 2 and tensor.n_elements >= ROWS * ROW:
                rows = tensor.data.reshape(-1, ROW)
                yield rows[:: len(rows) // ROWS][:ROWS].astype(np.float32)


def errors(ggml, values, kind, importance):
    for weights in (importance, np.ones_like(importance) if ggml.needs_importance(kind) else None):
        restored = gguf.dequantize(ggml.quantize(values, kind, weights), kind)
        yield np.linalg.norm(restored - values) / np.linalg.norm(values)


def main():
    ggml, matrices = Ggml(), list(samples(os.environ["GGUFSCOPE_MODELS"]))
    importance = np.random.default_rng(0).lognormal(0, 1, ROW).astype(np.float32)
    print(f"{len(matrices)} matrices\n{'type':<10}{'median':>9}{'worst':>9}{'bound':>9}")
    for name, bound in BOUNDS.items():
        kind = gguf.GGMLQuantizationType[name]
        if gguf.GGML_QUANT_SIZES[kind][0] > 1:
            found = [e for values in matrices for e in errors(ggml, values, kind, importance)]
            print(f"{name:<10}{np.median(found):>9.2%}{max(found):>9.2%}{bound:>9.1%}", flush=True)


if __name__ == "__main__":
    main()
