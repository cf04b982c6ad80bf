"""python -m tests.loader: ask llama.cpp's loader about architectures, and judge our records."""

import argparse
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from ggufscope.architectures import spec_for
from tests.loader import agreement, drafts, recording, tables
from tests.loader.builds import VARIABLES, Build, builds, knowing
from tests.loader.judging import judge
from tests.loader.layout import lay_out_to_run, verdict
from tests.loader.sample import all_samples, samples_named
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


def record_command(options):
    """Write the loader's answers to recording.txt, for the tests that run without llama.cpp."""
    _need_both_builds()
    samples = _samples(options.names) if options.names else all_samples()
    with _workers(options) as pool:
        texts = dict(
            zip([s.name for s in samples], pool.map(recording.record, samples), strict=True)
        )
    recording.save({name: text for name, text in texts.items() if text})
    if unsound := [name for name, text in texts.items() if not text]:
        raise SystemExit(f"Not recorded, since they do not run (see `show`): {' '.join(unsound)}")


def measure_command(options):
    """The shares of mutants on which `check` agrees with each build, and of equal caches."""
    _need_both_builds()
    samples = _samples(options.names) if options.names else all_samples()
    count = partial(agreement.count, seed=options.seed, each=options.each)
    with _workers(options) as pool:
        tallies = []
        for tally in pool.map(count, samples):
            tallies.append(tally)
            for line in tally.disagreements:
                print(f"{tally.sample}: {line}", file=sys.stderr, flush=True)
    print(*agreement.report(tallies, options.seed, options.each), sep="\n")
    return not agreement.reached(tallies)


def compare_command(options):
    """What a build of llama.cpp has that our tables lack, and the reverse. Drafts new records."""
    build = Build("given", options.build)
    lines = list(tables.compare(build))
    print(*(line.text for line in lines), sep="\n")
    for name in tables.new_architectures(build):
        text = drafts.draft(build, name)
        if options.drafts:
            options.drafts.mkdir(parents=True, exist_ok=True)
            path = options.drafts / f"{drafts.identifier(name).lower()}.py"
            if path.exists():
                print(f"{path} exists, and is left as it is")
                continue
            path.write_text(text)
            print(f"drafted {path}")
        else:
            print(f"\n{text}")
    return any(line.differs for line in lines)


def _need_both_builds():
    if len(builds()) < len(VARIABLES):
        raise SystemExit(
            f"This needs {' and '.join(VARIABLES.values())}: see docs/architecture.md."
        )


def _workers(options):
    # A forked worker would share its parent's pipes to the drivers.
    return ProcessPoolExecutor(options.jobs, get_context("spawn"))


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.loader")
    commands = parser.add_subparsers(required=True)

    def add(function, *, names=True, jobs=False):
        name = function.__name__.removesuffix("_command")
        command = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        if names:
            command.add_argument("names", nargs="*", help="architectures, samples or their modules")
        if jobs:
            command.add_argument("--jobs", type=int, default=1, help="processes to use")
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
    add(record_command, jobs=True)
    command = add(measure_command, jobs=True)
    command.add_argument("--seed", type=int, default=random.randrange(10**6), help="else a new one")
    command.add_argument("--each", type=int, default=40, help="mutants of a sample; 0 for all")
    command = add(compare_command, names=False)
    command.add_argument("build", help="an installed prefix, or a source tree built in build/")
    command.add_argument("--drafts", type=Path, help="a folder for the drafts; else they are shown")
    options = parser.parse_args(arguments)
    return options.function(options)


if __name__ == "__main__":
    sys.exit(main())
