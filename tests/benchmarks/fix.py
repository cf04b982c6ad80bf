"""`fix` against `cp`, on a model in the page cache. Each run starts with nothing left to flush."""

import os
import shutil

from tests.benchmarks.measure import THREADS, Job, Row, run_once, typical, warm
from tests.support.running import command_line

ROUNDS = 3
REPLACING = "cp && sync && mv"


def rows(inputs):
    path = inputs["F16"]
    folder = path.parent / "fixed"
    copy = folder / path.name

    def fix(*words):  # this file has no keys, so it fails its check
        flags = "--set", "general.name=A longer header", "--no-config"
        return Job(command_line("fix", *words, *flags), (1,))

    jobs = {
        "cp": ["cp", path, copy],
        REPLACING: ["sh", "-c", 'cp "$0" "$0.new" && sync "$0.new" && mv "$0.new" "$0"', copy],
        "-o": fix(path, "-o", folder),
        "--in-place": fix(copy, "--in-place"),
    }
    runs = {name: [] for name in jobs}
    warm(path)
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            folder.mkdir()
            if name in ("--in-place", REPLACING):
                shutil.copyfile(path, copy)
            os.sync()
            runs[name].append(run_once(job))
            shutil.rmtree(folder)
    costs = {name: typical(found) for name, found in runs.items()}
    size = f"{path.stat().st_size / 1e9:.1f} GB"
    for name in list(jobs)[2:]:
        # In place, the new file must be on the disk before it replaces the only other copy.
        baseline = REPLACING if "--in-place" in name else "cp"
        ours, theirs = costs[name].seconds, costs[baseline].seconds
        yield Row(f"`fix {name}`, {size}", ours, f"`{baseline}`", theirs, "s", (THREADS, 1), 1.3)
    peaks = costs["-o"].mebibytes, costs["cp"].mebibytes
    yield Row(f"memory of `fix -o`, {size}", peaks[0], "`cp`", peaks[1], "MiB", (1, 1))
