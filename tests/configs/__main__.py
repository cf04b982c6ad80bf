"""Measures `diff` against the logits. It needs the converter and both builds of llama.cpp.

python -m tests.configs measure FOLDER [--seed N] [--share S] [MODEL ...]
    Makes and runs the cases that FOLDER lacks, then prints where `diff` is wrong, and the totals.
python -m tests.configs record FOLDER
    Writes the sample of FOLDER's cases that the default tests use.
python -m tests.configs classes CORPUS
    Writes the table of transformers' config classes.
"""

import argparse
import os
import subprocess
from collections import Counter
from pathlib import Path

from tests.configs import recording
from tests.configs.judging import cases, faults, outcome
from tests.configs.models import MEASURED

ROOT = Path(__file__).parents[2]
CLASSES = ROOT / "ggufscope/architectures/converting/config_classes.json"


def with_torch(module, *arguments):
    python = Path(os.environ["GGUFSCOPE_CONVERTER"], "bin", "python")
    quiet = {"OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    command = [python, "-m", f"tests.configs.{module}", *map(str, arguments)]
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | quiet)


def measure(folder, seed, share, models):
    """Return the number of cases by what the run showed, and by `diff`'s verdict."""
    if absent := [name for name in models if not (folder / name).exists()]:
        with_torch("making", folder.resolve(), seed, share, *absent)
    counts = Counter()
    for case in (case for name in models for case in cases(folder / name)):
        run, found = outcome(case), faults(case)
        verdict = (
            "differs" if "differs" in found.values() else "not-verified" if found else "matches"
        )
        counts[run["outcome"], verdict] += 1
        if (run["outcome"] == "agrees") != (verdict == "matches"):
            change = f"{run['field']} = {run['value']}"
            print(
                f"{case}: {change}: {run['outcome']}, but {verdict}", *list(found)[:3], flush=True
            )
    return counts


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("action", choices=["measure", "record", "classes"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--share", type=float, default=1.0, help="of the fields, at random")
    parser.add_argument("models", nargs="*")
    given = parser.parse_intermixed_args()
    if given.action == "classes":
        CLASSES.write_bytes(with_torch("classes", given.folder.resolve()))
    elif given.action == "record":
        recording.write(given.folder)
    else:
        counts = measure(given.folder, given.seed, given.share, given.models or MEASURED)
        for (run, verdict), count in sorted(counts.items()):
            print(f"{run:14}{verdict:14}{count:6}")


if __name__ == "__main__":
    main()
