"""Measures how often `diff`, without a run, tells tokenizers that agree from those that do not.

    python -m tests.benchmarks.tokenizer_options FOLDER SEED [--record]

It needs GGUFSCOPE_CONVERTER and GGUFSCOPE_LLAMA_CPP. The cases in FOLDER are kept for reuse, so
another build of llama.cpp can judge the same ones. `--record` rewrites the tests' recording.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from ggufscope.compare.checkpoint.files import open_either
from ggufscope.compare.metadata.items import overall
from ggufscope.compare.run.recording import Tokenized
from ggufscope.compare.run.texts import PROSE, SAMPLES
from ggufscope.compare.run.tokens import compare_tokens
from ggufscope.model.tokenizer import read_vocabulary
from tests.support.llama import ask
from tests.support.schemas import ROOT
from tests.support.tokenized import compared

RECORDING = ROOT / "tests" / "compare" / "tokenizer" / "options.tar.xz"
_MOST_RECORDED = 100_000
"""In bytes. A larger file holds SentencePiece's own table of characters."""


class Case(NamedTuple):
    name: str
    agrees: bool
    """Whether llama.cpp gives the reference's ids for all ordinary text."""
    verdict: str
    limits: list[str]

    @property
    def missed(self):
        return not self.agrees and self.verdict == "matches" and not self.limits

    @property
    def false_alarm(self):
        return self.agrees and self.verdict != "matches"


def make_cases(folder, seed):
    folder.mkdir(parents=True, exist_ok=True)
    ordinary = [text for text, category in SAMPLES.items() if category == "ordinary"]
    texts = {"prose": PROSE.split("\n\n"), "ordinary": ordinary, "samples": [*SAMPLES, PROSE]}
    (folder / "texts.json").write_text(json.dumps(texts))
    python = Path(os.environ["GGUFSCOPE_CONVERTER"], "bin", "python")
    command = [python, "-m", "tests.support.tokenizer_options", folder, str(seed)]
    subprocess.run(command, check=True, cwd=ROOT)


def splits(folder):
    """The ordinary texts that llama.cpp splits otherwise, as `diff --run` would count them."""
    theirs = json.loads((folder / "ids.json").read_text())
    texts, given, written = list(theirs["ids"]), folder.parent / "input", folder.parent / "output"
    given.write_bytes("".join(f"{text}\0" for text in texts).encode())
    if ask("outputs_driver.c", folder / "model.gguf", given, written, "ids")[0]:
        return ["llama.cpp fails"]
    rows = [[*map(int, line.split())] for line in written.read_text().splitlines()]
    ours = dict(zip(texts, rows[::2], strict=True))
    samples = {text: SAMPLES.get(text, "ordinary") for text in texts}
    reference = Tokenized(samples, theirs["ids"], {}, theirs["prompt"])
    with ExitStack() as closing:
        vocabulary = read_vocabulary(open_either(str(folder / "model.gguf"), closing))
        found = compare_tokens(
            lambda some: [*map(ours.get, some)], vocabulary, reference, rows[1], texts[0]
        )
    return [split.text for split in found.shortest if split.category == "ordinary"]


def judge(folder, agrees):
    found = compared(folder / "model.gguf", folder)
    verdict = overall(item.verdict for item in found.items)
    return Case(folder.name, agrees, verdict, [limit.name for limit in found.limits])


def measure(folder):
    return [judge(one, not splits(one)) for one in sorted(folder.iterdir()) if one.is_dir()]


def record(folder, cases):
    def files(case):
        return sorted(path for path in (folder / case.name).iterdir() if path.name != "ids.json")

    kept = [c for c in cases if all(path.stat().st_size < _MOST_RECORDED for path in files(c))]
    contents = {f"{c.name}/{path.name}": path.read_bytes() for c in kept for path in files(c)}
    contents["verdicts.json"] = json.dumps(kept).encode()
    with tarfile.open(RECORDING, "w:xz", preset=9) as archive:
        for name, raw in contents.items():
            (entry := tarfile.TarInfo(name)).size = len(raw)
            archive.addfile(entry, io.BytesIO(raw))


def main(folder, seed, *flags):
    if not (folder := Path(folder).resolve()).exists():
        make_cases(folder, seed)
    cases = measure(folder)
    agreeing, others = ([case for case in cases if case.agrees == side] for side in (True, False))
    for title, among, names in (
        ("split otherwise, and a plain match", others, [c.name for c in others if c.missed]),
        (
            "split otherwise, and a match with limits",
            others,
            [c.name for c in others if c.verdict == "matches" and c.limits],
        ),
        ("agree, and no match", agreeing, [c.name for c in agreeing if c.false_alarm]),
    ):
        print(f"{title}: {len(names)} of {len(among)}", *names, sep="\n  ")
    if "--record" in flags:
        record(folder, cases)


if __name__ == "__main__":
    main(*sys.argv[1:])
