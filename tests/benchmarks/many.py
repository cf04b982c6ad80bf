"""60,000 tensors, and the most rows that `tensor` writes, against an earlier commit."""

import compileall
import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from ggufscope.analysis.weights.inspection import MAX_CHOSEN_VALUES
from ggufscope.values.workers import MOST_THREADS, usable_cores
from tests.benchmarks.measure import THREADS, Job, Row, compare, warm
from tests.support.running import command_line

BEFORE = "554f984"
"""A commit with none of the kernels, and no batches of small tensors."""
EMBEDDING_WIDTH = 1536


def earlier(inputs):
    """A folder with the package as it was, or None if git does not have that commit."""
    folder = inputs.folder / BEFORE
    if not folder.exists():
        command = ["git", "archive", BEFORE, "ggufscope"]
        done = subprocess.run(command, capture_output=True, cwd=Path(__file__).parents[2])
        if done.returncode:
            return None
        shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
        with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
            archive.extractall(partial, filter="data")
        compileall.compile_dir(partial.rename(folder), quiet=1)
    return folder


def rows(inputs):
    if not (folder := earlier(inputs)):
        print(f"Commit {BEFORE} is not in this clone, so there is no baseline.", file=sys.stderr)
        return
    many, others, quant = inputs["many"], inputs["others"], inputs["Q4_K_M"]
    chosen = ["token_embd.weight", "--rows", f"0:{MAX_CHOSEN_VALUES // EMBEDDING_WIDTH}"]
    threads = (THREADS, min(MOST_THREADS, usable_cores()))
    # Each with its exit status, its rounds, and the targets for time and for memory.
    cases = {
        "`check`, 60,000 tensors": (["check", many, "--no-config"], 1, 3, 3, None),
        "`stats`, 60,000 tensors": (["stats", many], 0, 1, 3, 3),
        "`diff --values --html`, 60,000 tensors": (
            (["diff", many, others, "--values", "--html"], 1, 1, 3, 3)
        ),
        "`tensor --rows --json`, 16.8 M values": (
            (["tensor", quant, *chosen, "--json"], 0, 1, None, 3)
        ),
    }
    for what, (arguments, status, rounds, faster, smaller) in cases.items():
        warm(many, others)
        now = Job(command_line(*arguments, "--threads", THREADS), (status,))
        then = Job(command_line(*arguments), (status,), {"PYTHONPATH": str(folder)}, folder)
        ours, theirs = compare({"now": now, "then": then}, rounds).values()
        name = f"commit {BEFORE}"
        yield Row(
            what, ours.cpu_seconds, name, theirs.cpu_seconds, "CPU s", threads, faster, "faster"
        )
        yield Row(what, ours.mebibytes, name, theirs.mebibytes, "MiB", threads, smaller, "smaller")
