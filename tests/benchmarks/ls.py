"""`ls` of 100 models with large headers, against a plain loop over their strings alone."""

import shutil
import struct
import tempfile
from pathlib import Path

from tests.benchmarks.inputs import large_header
from tests.benchmarks.measure import compare, seconds_of, show
from tests.support.running import command_line

MODELS = 100
TOKENS = 262_144


def plain_loop(header, start):
    for _ in range(MODELS):
        offset = start
        for _ in range(TOKENS):
            offset += 8 + struct.unpack_from("<Q", header, offset)[0]


def main(folder):
    model = large_header(TOKENS, rows=1)
    first = model.write(folder / "tenth" / "0.gguf")
    for number in range(1, MODELS):
        shutil.copyfile(
            first, (first.parent if number < MODELS // 10 else folder) / f"{number}.gguf"
        )
    header = model.header()
    key = b"tokenizer.ggml.tokens"
    start = header.index(key) + len(key) + struct.calcsize("<IIQ")

    loop = seconds_of(lambda: plain_loop(header, start))
    costs = compare({"all": command_line("ls", folder), "tenth": command_line("ls", first.parent)})
    show(f"ls of {MODELS} models, start-up included", f"{costs['all'].seconds:.2f} s")
    show("a plain loop over their tokens, already in memory", f"{loop:.2f} s")
    show("ls against the loop", f"{costs['all'].seconds / loop:.2f}", "0.5 or less")
    show(f"peak memory for {MODELS // 10} models", f"{costs['tenth'].mebibytes:.0f} MiB")
    show(f"peak memory for {MODELS} models", f"{costs['all'].mebibytes:.0f} MiB", "about the same")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
