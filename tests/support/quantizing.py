"""Tiny models with rows long enough for K-quants, and the real llama-quantize."""

import re
import subprocess

import numpy as np
from gguf import GGUFReader

from tests.support.builder import File, blob, strings, u32
from tests.support.llama import prefix
from tests.support.tiny import build_tiny

WIDE = {"embedding_length": 256, "feed_forward_length": 256}


def write_wide(name, path, **sizes):
    plain = {"rope.dimension_count": None} if name == "llama" else {}
    model = build_tiny(name, sizes=WIDE | plain | sizes)
    for tensor, values in model.tensors.items():
        model.tensors[tensor] = values.astype(np.float16) if values.ndim > 1 else values
    return model.write(path)


def write_imatrix(source, path):
    """Even weights for every matrix in the blocks of the model at `source`."""
    keys = {"general.type": "imatrix", "imatrix.datasets": strings(["wiki.txt"])}
    keys |= {"imatrix.chunk_count": u32(2), "imatrix.chunk_size": u32(64)}
    tensors = {}
    for tensor in GGUFReader(source).tensors:
        if len(tensor.shape) > 1 and "blk." in tensor.name and "rel_b" not in tensor.name:
            row, _, experts, *_ = *map(int, tensor.shape), 1
            tensors[f"{tensor.name}.in_sum2"] = blob(np.ones((experts, row)))
            tensors[f"{tensor.name}.counts"] = blob(np.ones((experts, 1)))
    return File(keys, tensors).write(path)


def quantize(*arguments):
    done = subprocess.run(
        [prefix() / "bin/llama-quantize", *map(str, arguments)], capture_output=True, timeout=120
    )
    log = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, log[-400:]
    return log


def planned_types(*arguments):
    """By tensor, the type that llama-quantize would write. It reads no weights."""
    lines = re.findall(
        r"(?m)^\[ *\d+/ *\d+\] +(\S+) +- .*type = +(\w+), (.*)", quantize("--dry-run", *arguments)
    )
    assert lines
    return {name: [old, *re.findall(r"\((\w+)\)", rest)][-1].upper() for name, old, rest in lines}
