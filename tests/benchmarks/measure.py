"""Times whole processes against each other, in one run."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

THREADS = 2
"""What ggufscope is given, whatever the machine has."""

# A child's peak memory includes its parent's at the fork, so a small process stands between.
_LAUNCHER = """
import os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
if hasattr(os, "wait4"):
    _, status, usage = os.wait4(child.pid, 0)
    code = os.waitstatus_to_exitcode(status)
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    cpu = usage.ru_utime + usage.ru_stime
else:
    code, peak, cpu = child.wait(), float("nan"), float("nan")
print(time.perf_counter() - started, peak, cpu, code)
"""


@dataclass
class Cost:
    seconds: float
    mebibytes: float
    """Peak resident memory; NaN on Windows."""
    cpu_seconds: float
    """Of all its threads, in the program and in the kernel; NaN on Windows."""


class Job(NamedTuple):
    """A command that needs more than its words."""

    command: list
    statuses: tuple = (0,)
    variables: dict | None = None
    folder: Path | None = None


class Row(NamedTuple):
    """A line of the table."""

    what: str
    ours: float
    baseline: str
    theirs: float
    unit: str
    threads: tuple[int, int]
    target: float | None = None
    """The most for ours over theirs, or with `inverse` the least for theirs over ours."""
    inverse: str = ""
    """The word for theirs over ours, such as "faster"."""
    limit: str = ""
    """A target that is not a ratio, with whether it is met."""

    def cells(self):
        ratio = self.theirs / self.ours if self.inverse else self.ours / self.theirs
        target = self.limit
        if self.target:
            met = ratio >= self.target if self.inverse else ratio <= self.target
            target = verdict(f"{'≥' if self.inverse else '≤'} {self.target:g}", met)
        digits = 0 if self.unit == "MiB" else 2
        ours, theirs = (f"{value:,.{digits}f} {self.unit}" for value in (self.ours, self.theirs))
        times = f"{ratio:.2f}× {self.inverse}".strip()
        if self.inverse == "faster" and ratio < 1:
            times = f"{ratio:.2f}× the speed"
        threads = "{} / {}".format(*self.threads)
        return self.what, ours, self.baseline, theirs, threads, times, target


def verdict(target, met):
    return target if met else f"{target}: **not met**"


def run_once(job):
    command, statuses, variables, folder = job if isinstance(job, Job) else Job(job)
    unwanted = ("PYTHONDONTWRITEBYTECODE", "GGUFSCOPE_FAST")
    environment = {k: v for k, v in os.environ.items() if k not in unwanted} | (variables or {})
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    seconds, peak, cpu, code = subprocess.check_output(launch, env=environment, cwd=folder).split()
    if int(code) not in statuses:
        raise SystemExit(f"{command} ended with {int(code)}")
    return Cost(float(seconds), float(peak), float(cpu))


def warm(*paths):
    """Brings files into the page cache, where a second reading makes them stay."""
    run_once(["cat", *paths, *paths])


def compare(commands, rounds=5):
    """The median cost of each named command. They take turns, so that noise falls on all."""
    runs = [{name: run_once(command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: typical([run[name] for run in runs]) for name in commands}


def typical(costs):
    return Cost(
        statistics.median(cost.seconds for cost in costs),
        max(cost.mebibytes for cost in costs),
        statistics.median(cost.cpu_seconds for cost in costs),
    )


def seconds_of(function, rounds=3):
    """The median time of a call in this process."""
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def show(label, value, target=""):
    print(f"{label:<58}{value:>14}   {target and f'target: {target}'}".rstrip(), flush=True)
