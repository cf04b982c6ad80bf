"""Inputs that the benchmarks share."""

import hashlib
import random
import shutil
from functools import cache
from math import prod
from pathlib import Path

import gguf
import numpy as np

from tests.support.builder import Blob, File, Quant, Type, array, hole, strings, u32


class Inputs:
    """Files that are made when first asked for, and kept until this module changes."""

    def __init__(self, root):
        self.folder = root / f"inputs-{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]}"
        for stale in {*root.glob("inputs-????????")} - {self.folder}:
            shutil.rmtree(stale)
        self.folder.mkdir(parents=True, exist_ok=True)

    def __getitem__(self, name):
        path = self.folder / f"{name}.gguf"
        if not path.exists():
            _MODELS[name]().write(path.with_suffix(".partial")).rename(path)
        return path


def vocabulary(count):
    """Distinct tokens with lengths like a real vocabulary's, the rare long one included."""
    generator = random.Random(0)
    lengths = (100 if n % 2000 == 1999 else generator.randint(1, 8) for n in range(count))
    return [f"{n:x}" + "xyzt"[n % 4] * length for n, length in enumerate(lengths)]


def large_header(tokens=262_144, tensors=250, rows=64):
    """A model whose tensor data is a hole in the file."""
    keys = {
        "general.architecture": "llama",
        "llama.block_count": u32(tensors // 10),
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": strings(vocabulary(tokens)),
        "tokenizer.ggml.scores": array(Type.FLOAT32, (-n for n in range(tokens))),
        "tokenizer.ggml.token_type": array(Type.INT32, [1] * tokens),
    }
    names = (f"blk.{n // 10}.ffn_{n % 10}.weight" for n in range(tensors))
    return File(keys, {name: hole((4096, rows), Quant.Q4_K) for name in names})


# Where the F16 scales lie in a block, and a size that gives weights of about 0.03.
SCALES = {
    Quant.Q4_K: {0: 1e-4, 2: 8e-4},
    Quant.Q6_K: {208: 2e-5},
    Quant.Q5_0: {0: 3e-3},
    Quant.Q8_0: {0: 4e-4},
}
# Tensors repeat this many values, which is more than a read takes and than a core's cache holds.
_POOL = 3 * 2**20


@cache
def pool(kind):
    """Random blocks, and F16 values that they could be the quant of."""
    generator = np.random.default_rng(kind)
    if kind not in SCALES:
        values = generator.standard_normal(_POOL, np.float32) * 0.03 + (kind == Quant.F32)
        return gguf.quantize(values, kind).tobytes(), values.astype("f2").tobytes()
    block, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = generator.integers(0, 256, (_POOL // block, size), np.uint8)
    for at, scale in SCALES[kind].items():
        blocks[:, at : at + 2] = np.array([scale], np.float16).view(np.uint8)
    values = gguf.dequantize(blocks, kind).reshape(-1, 16)
    # Less than half a step, so that the values keep their order.
    steps = np.diff(np.sort(values))
    step = np.where(steps > 0, steps, np.inf).min(axis=1, keepdims=True)
    noise = generator.uniform(-0.3, 0.3, values.shape) * np.where(np.isfinite(step), step, 0)
    return blocks.tobytes(), (values + noise).astype("f2").tobytes()


@cache
def _filled(data, size):
    return (data * -(-size // len(data)))[:size]


def quantized(layout):
    """From names, dims and types."""
    return File({}, {n: Blob(d, k, _filled(pool(k)[0], hole(d, k).data)) for n, d, k in layout})


def source_of(layout):
    """The F16 model that `quantized` could be made from."""
    tensors = quantized(entry for entry in layout if entry[2] == Quant.F32).tensors
    return File(
        {},
        {
            name: tensors.get(name) or Blob(dims, Quant.F16, _filled(pool(kind)[1], 2 * prod(dims)))
            for name, dims, kind in layout
        },
    )


def _llama(blocks, width, kv, feed_forward, tokens, usual, better, down):
    yield "token_embd.weight", [width, tokens], better
    for n in range(blocks):
        yield f"blk.{n}.attn_k.weight", [width, kv], usual
        yield f"blk.{n}.attn_norm.weight", [width], Quant.F32
        yield f"blk.{n}.attn_output.weight", [width, width], usual
        yield f"blk.{n}.attn_q.weight", [width, width], usual
        yield f"blk.{n}.attn_v.weight", [width, kv], better if n % 2 else usual
        yield f"blk.{n}.ffn_down.weight", [feed_forward, width], down[n % 2]
        yield f"blk.{n}.ffn_gate.weight", [width, feed_forward], usual
        yield f"blk.{n}.ffn_norm.weight", [width], Quant.F32
        yield f"blk.{n}.ffn_up.weight", [width, feed_forward], usual


_K_MIX = (Quant.Q4_K, Quant.Q6_K)


def q4_k_m_layout(blocks=28):
    """The shapes of Qwen2.5-1.5B, typed as Q4_K_M types them: 1.54 G values."""
    return list(_llama(blocks, 1536, 256, 8960, 151_936, *_K_MIX, _K_MIX))


def small_tensor_layout(blocks=1150):
    """The blocks of SmolLM2-135M in Q4_K_M, whose rows fall back to Q5_0 and Q8_0: 2.9 GB."""
    return list(_llama(blocks, 576, 192, 1536, 49_152, Quant.Q5_0, Quant.Q8_0, _K_MIX))


def many_tensors(count=60_000, seed=0):
    """Tiny ones, ten to a block. Those of another seed all differ."""
    values = np.random.default_rng(seed).normal(0, 0.05, (count, 4, 64)).astype(np.float32)
    data = gguf.quantize(values, Quant.Q8_0)
    names = (f"blk.{n // 10}.ffn_{n % 10}.weight" for n in range(count))
    tensors = {name: Blob([64, 4], Quant.Q8_0, data[n].tobytes()) for n, name in enumerate(names)}
    return File({"general.architecture": "llama", "llama.block_count": u32(count // 10)}, tensors)


_MODELS = {
    "Q4_K_M": lambda: quantized(q4_k_m_layout()),
    "F16": lambda: source_of(q4_k_m_layout()),
    "small": lambda: quantized(small_tensor_layout()),
    "many": many_tensors,
    "others": lambda: many_tensors(seed=1),
    "header": large_header,
}
