"""Inputs that the benchmarks share."""

import random

from tests.support.builder import File, Quant, Type, array, hole, strings, u32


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
