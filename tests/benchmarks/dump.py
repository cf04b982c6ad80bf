"""`dump --markdown` against gguf-dump, bare imports, and itself on larger inputs."""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks.inputs import large_header
from tests.benchmarks.measure import Row, compare, run_once, show
from tests.support.running import command_line


def rows(inputs):
    dump = command_line("dump", inputs["header"], "--markdown")
    bare = [sys.executable, "-c", "import gguf, typer"]
    ours, theirs = (cost.seconds for cost in compare({"dump": dump, "bare": bare}, 31).values())
    what = "`dump --markdown`, 262,144 tokens"
    yield Row(what, ours, "`import gguf, typer`", theirs, "s", (1, 1), 1.25)


def main(folder):
    inputs = {
        "base": large_header(),
        "sparse 400 GB file": large_header(rows=695_000),
        "5 times the tokens": large_header(tokens=5 * 262_144),
        "10 times the tokens": large_header(tokens=10 * 262_144),
        "10,000 tensors": large_header(tensors=10_000),
        "20,000 tensors": large_header(tensors=20_000),
    }
    paths = {
        name: file.write(folder / f"{n}.gguf") for n, (name, file) in enumerate(inputs.items())
    }
    commands = {name: command_line("dump", path, "--markdown") for name, path in paths.items()}
    costs = compare(commands, 7)
    base = costs.pop("base")
    stock = run_once([sys.executable, "-m", "gguf.scripts.gguf_dump", paths["base"], "--markdown"])

    show("dump --markdown", f"{base.seconds:.3f} s")
    show("gguf-dump --markdown", f"{stock.seconds:.1f} s")
    show("gguf-dump's peak memory", f"{stock.mebibytes:.0f} MiB")
    show("times faster than gguf-dump", f"{stock.seconds / base.seconds:.1f}", "35 or more")
    show("peak memory", f"{base.mebibytes:.0f} MiB", "under 80 MiB")
    for name, cost in costs.items():
        show(f"{name}, against the base", f"{cost.seconds / base.seconds:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
