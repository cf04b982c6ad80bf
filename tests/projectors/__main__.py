"""Measures `check` against libmtmd on mutants of a tiny projector of each type."""

import argparse
import sys
from collections import Counter

from tests.projectors import judging
from tests.projectors.judging import ONLY_CURRENT, RECORDING, REFUSED, RUNS
from tests.projectors.samples import SAMPLES, laid_out

_HEADING = f"""\
# Written by `python -m tests.projectors --record`: sample, seed, count, checksum, answers.
# For each mutant: {RUNS} b9222 runs it, {ONLY_CURRENT} only the current build, {REFUSED} neither.
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", nargs="*", default=SAMPLES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=40, help="mutants of each sample")
    parser.add_argument("--record", action="store_true", help=f"write {RECORDING.name}")
    options, totals, wrong, lines = parser.parse_args(), Counter(), Counter(), []
    for name in options.samples:
        answer, reason = judging.ask(name, laid_out(name))
        if answer != RUNS:
            return f"b9222 does not run the sample {name}: {reason}"
        choice, answers = (name, options.seed, options.count), ""
        for trial in judging.trials(*choice):
            answers += trial.answer
            if trial.disagreement:
                print(trial, flush=True)
                wrong[trial.disagreement] += 1
        totals.update(answers)
        lines.append(" ".join(map(str, (*choice, judging.checksum(*choice), answers))) + "\n")
    if options.record:
        RECORDING.write_text(_HEADING + "".join(lines))
    refused = totals[REFUSED] + totals[ONLY_CURRENT]
    print(f"found {refused - wrong['MISSED']} of the {refused} that b9222 refuses")
    print(f"errors on {wrong['FALSE ALARM']} of the {totals[RUNS] + totals[ONLY_CURRENT]} that run")
    return bool(wrong["FALSE ALARM"] or wrong["MISSED"] > 0.02 * refused)


if __name__ == "__main__":
    sys.exit(main())
