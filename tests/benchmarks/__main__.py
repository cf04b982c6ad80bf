"""Prints the speed table of docs/accuracy.md, with the machine that it was measured on."""

import argparse
import os
import platform
import re
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from ggufscope.values.workers import usable_cores
from tests.benchmarks.inputs import Inputs

SECTIONS = ("values", "quant_diff", "scan", "dump", "many", "diff", "fix", "kernels")
TITLES = ("job", "ggufscope", "baseline", "its figure", "threads", "ratio", "target")


def machine():
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", about.read_text() if about.exists() else "")
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "gguf"))
    load = f" The load average was {os.getloadavg()[0]:.1f}." if hasattr(os, "getloadavg") else ""
    return (
        f"Measured on {usable_cores()} cores ({named[1] if named else platform.machine()}), with "
        f"{platform.system()}, Python {platform.python_version()}, {packages}.{load}"
    )


def line(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"some of {', '.join(SECTIONS)}")
    kept = Path.home() / ".cache" / "ggufscope-benchmarks"
    parser.add_argument("--inputs", type=Path, default=kept, help="where to keep 7 GB of inputs")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}")
    inputs = Inputs(options.inputs.resolve())
    sys.stdout.reconfigure(encoding="utf-8")
    print(machine(), end="\n\n")
    line(TITLES)
    print("|---|--:|---|--:|---|--:|---|")
    for name in options.sections or SECTIONS:
        for row in import_module(f"tests.benchmarks.{name}").rows(inputs):
            line(row.cells())


if __name__ == "__main__":
    main()
