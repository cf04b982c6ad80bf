"""`stats` and `diff --values` of 1.54 G values, against `gguf.dequantize` alone."""

from functools import partial
from importlib.util import find_spec

import gguf
import numpy as np

from tests.benchmarks.measure import THREADS, Job, Row, run_once, seconds_of, typical, verdict, warm
from tests.support.running import command_line

ROUNDS = 3
"""The baseline does a share of the tensors in each."""
BASELINE = "`gguf.dequantize`"


def dequantize(tensors):
    """A million values at a time, which is faster than whole tensors."""
    np.empty(2**24, np.uint8)  # as in `ordered_map`, so that temporaries are not faulted in anew
    for tensor in tensors:
        step = 2**20 // int(tensor.shape[0])
        for at in range(0, len(data := np.atleast_2d(tensor.data)), step):
            gguf.dequantize(data[at : at + step], tensor.tensor_type)


def rows(inputs):
    if not find_spec("numba"):
        raise SystemExit("This needs the extra: pip install -e '.[fast]'")
    quant, source = inputs["Q4_K_M"], inputs["F16"]
    reader = gguf.GGUFReader(quant)
    jobs = {
        "`stats`": Job(command_line("stats", quant, "--threads", THREADS)),
        "`diff --values` against F16": Job(
            command_line("diff", quant, source, "--values", "--threads", THREADS), (1,)
        ),
    }
    for job in jobs.values():
        run_once(job)  # compiles the kernels, if this is their first use
    baseline, costs = 0, {name: [] for name in jobs}
    for turn in range(ROUNDS):
        warm(quant)
        baseline += seconds_of(partial(dequantize, reader.tensors[turn::ROUNDS]), rounds=1)
        warm(quant, source)
        for name, job in jobs.items():
            costs[name].append(run_once(job))
    idle = run_once(command_line("dump", quant)).mebibytes
    threads = (THREADS, 1)
    for (name, job), target in zip(jobs.items(), (6, 4), strict=True):
        warm(quant, source)
        plain = run_once(job._replace(variables={"GGUFSCOPE_FAST": "0"}))
        for what, cost, least, most in (
            (name, typical(costs[name]), target, 350),
            (f"{name}, without the extra", plain, None, 200),
        ):
            yield Row(what, cost.seconds, BASELINE, baseline, "s", threads, least, "faster")
            limit = verdict(f"≤ {most} MiB", cost.mebibytes <= most)
            yield Row(what, cost.mebibytes, "`dump`", idle, "MiB", threads, limit=limit)
