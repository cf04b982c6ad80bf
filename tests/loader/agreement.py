"""Counts how often `check` and `memory` agree with each build, and reports the shares."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.loader import facts
from tests.loader.builds import CURRENT, OLDER, knowing
from tests.loader.judging import judge
from tests.loader.layout import lay_out_to_run
from tests.loader.mutants import REACHES, reach

LEAST_CAUGHT, MOST_FALSE, LEAST_FOR_EACH = 0.99, 0.005, 0.95


class Case(NamedTuple):
    build: str
    reach: str
    runs: bool
    agrees: bool


@dataclass
class Tally:
    sample: str
    architecture: str
    mutants: int
    disagreements: list
    cases: Counter = field(default_factory=Counter)
    noted: int = 0  # only the older build refuses it, and we give the note
    outdated: int = 0  # only the current build refuses it, so an error is meant
    facts: Counter = field(default_factory=Counter)  # by (build, topic, equal)


def count(sample, seed, each):
    result = judge(sample, seed, count=each)
    wrong = [str(trial) for trial in result.trials if trial.disagreement]
    tally = Tally(sample.name, sample.architecture, len(result.trials), result.problems + wrong)
    for trial in result.trials:
        for build, runs in trial.runs.items():
            if runs and not trial.runs.get(CURRENT, True):
                tally.outdated += 1
                continue
            tally.cases[
                Case(build, reach(result.model, trial.mutant), runs, trial.agrees(build))
            ] += 1
            tally.noted += not runs and trial.runs.get(CURRENT, False) and trial.noted
    builds = knowing(sample.architecture)
    layout = lay_out_to_run(builds[0], sample)
    for build in builds:
        for setting, found in facts.measure_all(build, sample, layout).items():
            for topic in facts.COMPARISONS:
                equal = not any(facts.differences(layout.model, {setting: found}, [topic]))
                tally.facts[build.name, topic, equal] += 1
    return tally


def _agreeing(tallies, **wanted):
    """(those on which we agree, all), of the cases with these fields."""
    found = Counter()
    for tally in tallies:
        for case, number in tally.cases.items():
            if all(getattr(case, name) == value for name, value in wanted.items()):
                found[case.agrees] += number
    return found[True], found.total()


def _share(part, whole):
    return f"{part:,} of {whole:,} ({part / whole:.2%})" if whole else "none"


def _row(tallies, title, **wanted):
    caught, refused = _agreeing(tallies, runs=False, **wanted)
    passed, running = _agreeing(tallies, runs=True, **wanted)
    shares = _share(caught, refused), _share(running - passed, running)
    return f"| {wanted['build']} | {title} | {' | '.join(shares)} |"


def _weak(tallies):
    """The architectures under the least share, among the refused mutants or the running ones."""
    groups = defaultdict(list)
    for tally in tallies:
        groups[tally.architecture].append(tally)
    for name, group in sorted(groups.items()):
        for build in (CURRENT, OLDER):
            for runs in (False, True):
                right, total = _agreeing(group, build=build, runs=runs)
                if right < LEAST_FOR_EACH * total:
                    kind = "running mutants without" if runs else "refused mutants with"
                    yield f"- {name}, {build}: {kind} an error: {_share(right, total)}"


def _facts(tallies, build, topic):
    equal, unequal = (sum(t.facts[build, topic, same] for t in tallies) for same in (True, False))
    wrong = sorted({t.architecture for t in tallies if t.facts[build, topic, False]})
    measured = {t.architecture for t in tallies if t.facts[build, topic, True]} | {*wrong}
    text = f"{_share(equal, equal + unequal)}, in {len(measured)} architectures"
    if build == CURRENT and (left := sorted({t.architecture for t in tallies} - measured)):
        text += f"; not measured: {', '.join(left)}"
    return text + (f"; differs: {', '.join(wrong)}" if wrong else "")


def report(tallies, seed, each):
    """Lines of Markdown."""
    chosen = f"{each} drawn from those of each sample" if each else "all that the seed gives"
    yield (
        f"Seed {seed}: {sum(t.mutants for t in tallies):,} mutants ({chosen}), "
        f"{len(tallies)} samples, {len({t.architecture for t in tallies})} architectures.\n"
    )
    yield "| build | what changed | errors in those it refuses | errors in those it runs |"
    yield "|---|---|--:|--:|"
    for build in (CURRENT, OLDER):
        yield _row(tallies, "**anything**", build=build)
        yield from (_row(tallies, where, build=build, reach=where) for where in REACHES)
    noted, outdated = sum(t.noted for t in tallies), sum(t.outdated for t in tallies)
    yield f"\nOnly {OLDER} refuses, and the note counts as an error: {noted}."
    yield f"Only {OLDER} runs, and they are left out of its rows: {outdated}.\n"
    weak = list(_weak(tallies))
    yield f"Architectures under {LEAST_FOR_EACH:.0%}:{'' if weak else ' none'}"
    yield from weak
    yield ""
    for build in (CURRENT, OLDER):
        yield f"Cache sizes equal to those of {build}: {_facts(tallies, build, 'cache')}"
        yield f"Position encodings equal to those of {build}: {_facts(tallies, build, 'position')}"


def reached(tallies):
    """Whether both builds' shares are within the bounds, and every cache is the current one's."""
    for build in (CURRENT, OLDER):
        caught, refused = _agreeing(tallies, build=build, runs=False)
        passed, running = _agreeing(tallies, build=build, runs=True)
        if caught < LEAST_CAUGHT * refused or running - passed > MOST_FALSE * running:
            return False
    judged = all(tally.mutants for tally in tallies)
    return judged and not any(tally.facts[CURRENT, "cache", False] for tally in tallies)
