"""ggml's own quantizers and decoders, from the llama.cpp that GGUFSCOPE_LLAMA_CPP names."""

import ctypes
import os
from functools import partial
from pathlib import Path

import gguf
import numpy as np


def _pointer(array):
    return None if array is None else array.ctypes.data_as(ctypes.c_void_p)


class Ggml:
    def __init__(self):
        prefix = Path(os.environ["GGUFSCOPE_LLAMA_CPP"])
        self.library = ctypes.CDLL(str(min(prefix.glob("lib/libggml-base.*"))))
        self.library.ggml_quantize_requires_imatrix.restype = ctypes.c_bool

    def needs_importance(self, kind):
        return self.library.ggml_quantize_requires_imatrix(int(kind))

    def quantize(self, values, kind, importance=None):
        """A float32 matrix becomes one of bytes."""
        raw = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
        extent = map(ctypes.c_int64, (0, *values.shape))
        self.library.ggml_quantize_chunk(
            int(kind), _pointer(values), _pointer(raw), *extent, _pointer(importance)
        )
        return raw

    def dequantize(self, raw, kind, values):
        """Fills `values`."""
        self.decoder(raw, kind, values)()
        return values

    def decoder(self, raw, kind, values):
        """A call that does so, with nothing left to prepare."""
        special = {"F16": "ggml_fp16_to_fp32_row", "BF16": "ggml_bf16_to_fp32_row"}
        name = special.get(kind.name, f"dequantize_row_{kind.name.lower().replace('_k', '_K')}")
        arguments = _pointer(raw), _pointer(values), ctypes.c_int64(values.size)
        return partial(getattr(self.library, name), *arguments)
