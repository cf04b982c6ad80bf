"""`stats` and `diff --values` against the plain script, their peak memory, and decoding by type.

With GGUFSCOPE_LLAMA_CPP set, ggml's own decoders are timed too.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from ggufscope.analysis.weights.stats import model_statistics
from ggufscope.compare.diff import diff
from ggufscope.formats.ggml_types import tensor_type
from ggufscope.model.model import Model
from ggufscope.values.data import PIECE
from ggufscope.values.decode import decode
from ggufscope.values.obstacles import type_obstacle
from ggufscope.values.workers import MOST_THREADS, thread_count
from tests.benchmarks.measure import run_once, seconds_of, show
from tests.support.builder import Blob, File, Quant, hole
from tests.support.quantizers import Ggml

# Where the F16 scales lie in a block, and a size that gives weights of about 0.03.
SCALES = {Quant.Q4_K: {0: 1e-4, 2: 8e-4}, Quant.Q6_K: {208: 2e-5}}
WIDTH, FEED_FORWARD, TOKENS, BLOCKS = 1536, 6144, 32768, 6
# The command line, as on a machine with many cores.
MANY_CORES = """
import sys
from ggufscope.cli.main import run
from ggufscope.values import workers
workers.thread_count = lambda: workers.MOST_THREADS
sys.exit(run(sys.argv[1:]) > 1)
"""


def layout():
    """A llama of 254M parameters, typed as Q4_K_M types it."""
    yield "token_embd.weight", (TOKENS, WIDTH), Quant.Q6_K
    for n in range(BLOCKS):
        better = Quant.Q6_K if n % 2 else Quant.Q4_K
        yield f"blk.{n}.attn_q.weight", (WIDTH, WIDTH), Quant.Q4_K
        yield f"blk.{n}.attn_k.weight", (WIDTH // 4, WIDTH), Quant.Q4_K
        yield f"blk.{n}.attn_v.weight", (WIDTH // 4, WIDTH), better
        yield f"blk.{n}.attn_output.weight", (WIDTH, WIDTH), Quant.Q4_K
        yield f"blk.{n}.ffn_gate.weight", (FEED_FORWARD, WIDTH), Quant.Q4_K
        yield f"blk.{n}.ffn_up.weight", (FEED_FORWARD, WIDTH), Quant.Q4_K
        yield f"blk.{n}.ffn_down.weight", (WIDTH, FEED_FORWARD), better


def write_models(folder):
    """Random blocks, and an F16 model that lies a few percent from them."""
    generator, quantized, halves = np.random.default_rng(0), {}, {}
    for name, shape, kind in layout():
        size = gguf.GGML_QUANT_SIZES[kind][1]
        blocks = generator.integers(0, 256, (WIDTH * 24, size), np.uint8)
        for at, scale in SCALES[kind].items():
            blocks[:, at : at + 2] = np.array([scale], np.float16).view(np.uint8)
        values = gguf.dequantize(blocks, kind)
        values += generator.standard_normal(values.shape, np.float32) * 0.02 * values.std()
        count = shape[0] * shape[1]
        raw = np.resize(blocks, count // 256 * size).tobytes()
        quantized[name] = Blob(shape[::-1], kind, raw)
        halves[name] = Blob(shape[::-1], Quant.F16, np.resize(values.astype("f2"), count).tobytes())
    return File({}, quantized).write(folder / "q.gguf"), File({}, halves).write(folder / "h.gguf")


def plain_stats(reader):
    for tensor in reader.tensors:
        x = gguf.dequantize(tensor.data, tensor.tensor_type)
        counts = np.isnan(x).sum(), np.isinf(x).sum(), (x == 0).sum()
        yield x.min(), x.max(), x.mean(), x.std(), np.sqrt(np.mean(x * x)), *counts


def plain_diff(first, second):
    for pair in zip(first.tensors, second.tensors, strict=True):
        a, b = (gguf.dequantize(t.data, t.tensor_type).ravel() for t in pair)
        error, norm = a - b, np.linalg.norm(b)
        yield np.linalg.norm(error) / norm, a @ b / np.linalg.norm(a) / norm, np.abs(error).max()


def against_the_plain_script(paths):
    readers, models = [*map(gguf.GGUFReader, paths)], [*map(Model.open, paths)]
    count = sum(tensor.elements for tensor in models[0].tensors)
    show("parameters, threads", f"{count / 1e6:.0f}M, {thread_count()}")
    jobs = {
        "stats": (lambda: model_statistics(models[0]), lambda: [*plain_stats(readers[0])]),
        "diff --values": (lambda: diff(*models, values=True), lambda: [*plain_diff(*readers)]),
    }
    for name, pair in jobs.items():
        turns = [[seconds_of(job, rounds=1) for job in pair] for _ in range(3)]
        ours, plain = np.median(turns, axis=0)
        show(f"{name}: ours, the plain script", f"{ours:.2f} s, {plain:.2f} s")
        show(f"{name}: times faster", f"{plain / ours:.1f}", "3 or more")


def peak_memory(folder):
    """One tensor of 2.1 GB. Its data is a hole, which costs as much memory to decode as any."""
    dims = (16384, 65536)
    big = File({}, {"t": hole(dims, Quant.F16)}).write(folder / "big.gguf")
    small = File({}, {"t": hole(dims, Quant.Q5_0)}).write(folder / "small.gguf")
    for arguments in (["stats", big], ["tensor", big, "t"], ["diff", small, big, "--values"]):
        cost = run_once([sys.executable, "-c", MANY_CORES, *arguments])
        label = f"{arguments[0]}: peak memory, 2 GB tensor, {MOST_THREADS} threads"
        show(label, f"{cost.mebibytes:.0f} MiB", "under 200 MiB")


def decoding_by_type():
    ggml = Ggml() if os.environ.get("GGUFSCOPE_LLAMA_CPP") else None
    show("millions of values a second on one core", "ours, ggml" if ggml else "ours")
    generator, values = np.random.default_rng(0), np.empty(PIECE, np.float32)
    for member in Quant:
        kind = tensor_type(member)
        if (kind.block_size > 1 or "F16" in kind.name) and not type_obstacle(kind, "little"):
            # These bytes make no scale subnormal, which would be slow.
            raw = generator.integers(17, 60, PIECE // kind.block_size * kind.block_bytes, np.uint8)
            decoders = [partial(decode, raw, kind, "little")]
            decoders += [partial(ggml.dequantize, raw, member, values)] if ggml else []
            rates = (PIECE / seconds_of(decoder, rounds=21) / 1e6 for decoder in decoders)
            show(f"  {kind.name}", ", ".join(f"{rate:.0f}" for rate in rates))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        against_the_plain_script(write_models(Path(temporary)))
        peak_memory(Path(temporary))
        decoding_by_type()
