"""Times whole processes against each other, in one run."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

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


def run_once(command, status=0):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    seconds, peak, cpu, code = subprocess.check_output(launch, env=environment).split()
    if int(code) != status:
        raise SystemExit(f"{command} ended with {int(code)}")
    return Cost(float(seconds), float(peak), float(cpu))


def compare(commands, rounds=5):
    """The median cost of each named command. They take turns, so that noise falls on all."""
    runs = [{name: run_once(command) for name, command in commands.items()} for _ in range(rounds)]
    return {
        name: Cost(
            statistics.median(run[name].seconds for run in runs),
            max(run[name].mebibytes for run in runs),
            statistics.median(run[name].cpu_seconds for run in runs),
        )
        for name in commands
    }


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
