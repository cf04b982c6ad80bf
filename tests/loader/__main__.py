"""python -m tests.loader: ask llama.cpp's loader about architectures, and judge our records."""

import argparse
import sys
from collections import Counter

from ggufscope.architectures import spec_for
from tests.loader.builds import builds, knowing
from tests.loader.judging import judge
from tests.loader.layout import lay_out_to_run, verdict
from tests.loader.sample import samples_named
from tests.loader.show import LEGEND, show


def _architectures():
    return list(dict.fromkeys(name for build in builds() for name in build.architectures))


def _samples(names):
    samples = [sample for name in names or _architectures() for sample in samples_named(name)]
    if unknown := [sample.name for sample in samples if not knowing(sample.architecture)]:
        raise SystemExit(f"no build has the architecture of {', '.join(unknown)}")
    return samples


def list_command(options):
    """Every sample: which builds run it, and whether we have a record of its tensors."""
    for sample in _samples(options.names):
        build, *others = knowing(sample.architecture)
        layout, spec = lay_out_to_run(build, sample), spec_for(sample.architecture)
        outcome = layout.failure or verdict(build, sample, layout.model).reason
        older = [b.name for b in others if verdict(b, sample, layout.model).ok]
        record = "record" if spec and (spec.stacks or spec.refusal) else "-"
        print(
            f"{sample.name:28} {record:6} {' '.join(older) or '-':5} {build.name} {outcome[:150]}"
        )


def show_command(options):
    """The keys and tensors that the loader asks for, its RoPE and its caches."""
    print(LEGEND)
    for sample in _samples(options.names):
        print(*show(sample, options.all), sep="\n")


def judge_command(options):
    """Each disagreement between `check`, `memory` or `rope` and the loader."""
    failed = False
    for sample in _samples(options.names):
        result = judge(sample, options.seed, options.only)
        wrong = [trial for trial in result.trials if trial.disagreement]
        counts = Counter(trial.disagreement.lower() for trial in wrong)
        summary = "".join(f", {count} {kind}" for kind, count in counts.items())
        print(f"== {sample.name}: {len(result.trials)} mutants{summary or ', all agree'}")
        for line in (*result.problems, *(result.trials if options.only else wrong[: options.most])):
            print(line, flush=True)
        failed |= bool(wrong or result.problems)
    return failed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.loader")
    commands = parser.add_subparsers(required=True)

    def add(function):
        name = function.__name__.removesuffix("_command")
        command = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        command.add_argument("names", nargs="*", help="architectures, samples or sample modules")
        command.set_defaults(function=function)
        return command

    add(list_command)
    add(show_command).add_argument(
        "--all", action="store_true", help="also the scales, and the keys that every model may have"
    )
    command = add(judge_command)
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--most", type=int, default=12, help="disagreements shown for a sample")
    command.add_argument("--only", default="", help="show the mutants with this text, and no other")
    options = parser.parse_args()
    return options.function(options)


if __name__ == "__main__":
    sys.exit(main())
