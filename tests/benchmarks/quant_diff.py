"""`diff --values` of a real quant against `stats` of it, both without the `fast` extra."""

import os
import sys
from pathlib import Path

from tests.benchmarks.measure import THREADS, Job, Row, compare, warm
from tests.support.running import command_line

MODEL = "SmolLM2-135M-Instruct"
TARGET = 1.7


def rows(inputs):
    if not (models := os.environ.get("GGUFSCOPE_MODELS")):
        print("GGUFSCOPE_MODELS is not set, so no real quant is timed.", file=sys.stderr)
        return
    quant, source = (Path(models, "gguf", f"{MODEL}-{kind}.gguf") for kind in ("Q4_K_M", "F16"))
    warm(quant, source)
    commands = {"diff": (["diff", quant, source, "--values"], 1), "stats": (["stats", quant], 0)}
    jobs = {
        name: Job(command_line(*words, "--threads", THREADS), (status,), {"GGUFSCOPE_FAST": "0"})
        for name, (words, status) in commands.items()
    }
    diff, stats = compare(jobs).values()
    what, threads = "`diff --values` of SmolLM2's Q4_K_M, without the extra", (THREADS, THREADS)
    yield Row(what, diff.seconds, "`stats`", stats.seconds, "s", threads, TARGET)
    yield Row(what, diff.cpu_seconds, "`stats`", stats.cpu_seconds, "CPU s", threads, TARGET)
