"""60,000 tensors, and the most rows that `tensor` writes, against an earlier commit."""

import compileall
import io
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ggufscope.describe.tensor import MAX_CHOSEN_VALUES
from ggufscope.values.workers import MOST_THREADS, usable_cores
from tests.benchmarks.measure import THREADS, Job, Row, compare, warm
from tests.support.running import command_line

BEFORE = "554f984"
"""A commit with none of the kernels, and no batches of small tensors."""
EMBEDDING_WIDTH = 1536


class Case(NamedTuple):
    title: str
    arguments: list
    status: int
    rounds: int
    faster: int | None
    smaller: int | None
    """The two targets."""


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
    cases = [
        Case("`diff --values --html`", ["diff", many, others, "--values", "--html"], 1, 1, 3, 3),
        Case("`check`", ["check", many, "--no-config"], 1, 3, 3, None),
        Case("`stats`", ["stats", many], 0, 1, 3, 3),
        Case("`tensor --rows --json`", ["tensor", quant, *chosen, "--json"], 0, 1, None, 3),
    ]

    def costs(case):
        now = Job(command_line(*case.arguments, "--threads", THREADS), (case.status,))
        then = Job(command_line(*case.arguments), now.statuses, {"PYTHONPATH": str(folder)}, folder)
        return compare({"now": now, "then": then}, case.rounds).values()

    warm(many, others)
    # The earlier `diff` takes as long as all the rest, and these are processor times.
    with ThreadPoolExecutor(2) as lanes:
        for case, (ours, theirs) in zip(cases, lanes.map(costs, cases), strict=True):
            size = "16.8 M values" if case.arguments[0] == "tensor" else "60,000 tensors"
            what, name = f"{case.title}, {size}", f"commit {BEFORE}"
            for mine, other, unit, target, word in (
                (ours.cpu_seconds, theirs.cpu_seconds, "CPU s", case.faster, "faster"),
                (ours.mebibytes, theirs.mebibytes, "MiB", case.smaller, "smaller"),
            ):
                yield Row(what, mine, name, other, unit, threads, target, word)
