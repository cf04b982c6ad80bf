"""The data scan of `check` against `cat`, on 3 GB in the page cache, for several type mixes."""

import tempfile
from pathlib import Path

import gguf
import numpy as np

from tests.benchmarks.measure import compare, show
from tests.support.builder import Blob, File, Quant
from tests.support.running import command_line

TOTAL_BYTES = 3.2e9
DIMS = [4096, 4096]
MIXES = {
    "Q4_K and Q6_K": [Quant.Q4_K] * 3 + [Quant.Q6_K],
    "Q8_0": [Quant.Q8_0],
    "Q4_0": [Quant.Q4_0],
    "F16": [Quant.F16],
}


def tensor(kind):
    """Bytes below 0x40 make every scale finite."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    count = DIMS[0] * DIMS[1] // values * size
    return Blob(DIMS, kind, np.random.default_rng(0).integers(1, 0x40, count, np.uint8).tobytes())


def main(path):
    for name, kinds in MIXES.items():
        cycle = [tensor(kind) for kind in kinds]
        count = round(TOTAL_BYTES / sum(len(t.data) for t in cycle)) * len(cycle)
        File(tensors={f"w.{n}.weight": cycle[n % len(cycle)] for n in range(count)}).write(path)
        check = command_line("check", path, "--no-config")
        costs = compare({"cat": ["cat", path], "all": check, "header": [*check, "--no-data"]}, 7)
        cat, whole = costs["cat"].seconds, costs["all"].seconds
        show(f"{name}: cat of {path.stat().st_size / 1e9:.1f} GB", f"{cat:.2f} s")
        show(
            "  the scan, against cat", f"{(whole - costs['header'].seconds) / cat:.2f}", "2 or less"
        )
        show("  the whole process, against cat", f"{whole / cat:.2f}")
        show("  peak memory", f"{costs['all'].mebibytes:.0f} MiB", "under 200 MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary) / "model.gguf")
