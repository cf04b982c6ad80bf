"""Compares the verdict of `check` with that of each build."""

from dataclasses import dataclass, field

from tests.loader import facts
from tests.loader.builds import CURRENT, OLDER, knowing, scratch
from tests.loader.files import ModelFile
from tests.loader.layout import lay_out_to_run, verdict
from tests.loader.mutants import Mutant, mutants
from tests.loader.sample import Sample
from tests.support.findings import check

NEWER_RULE = "needs-newer-build"
WRONG_OUTPUT = {"uneven-blocks", "rope-base", "rope-scaling", "rope-factors"}
WRONG_OUTPUT |= {"token-arrays", "special-token", "merges"}
"""Rules that also fail a file which llama.cpp runs, but computes wrongly."""


def findings_for(model, runs):
    """The rule on builds gives only notes and takes long, so it is left out where none is due."""
    ignore = () if any(runs.values()) else (NEWER_RULE,)
    return check(model.write(scratch() / "checked.gguf"), data=False, ignore=ignore).findings


@dataclass(frozen=True)
class Trial:
    mutant: Mutant
    runs: dict  # by build
    findings: tuple
    reasons: dict = field(default_factory=dict)

    @property
    def errors(self):
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def noted(self):
        return any(finding.rule == NEWER_RULE for finding in self.findings)

    def agrees(self, build):
        """Where the builds differ, the current one decides whether there is an error."""
        if build == OLDER and self.runs.get(CURRENT, self.runs[OLDER]) != self.runs[OLDER]:
            return self.runs[OLDER] or self.noted or bool(self.errors)
        if self.runs[build]:
            return all(error.rule in WRONG_OUTPUT for error in self.errors)
        return bool(self.errors)

    @property
    def disagreement(self):
        for build, runs in self.runs.items():
            if not self.agrees(build):
                return "FALSE ALARM" if runs else "NO NOTE" if self.runs.get(CURRENT) else "MISSED"
        return "NEEDLESS NOTE" if self.noted and self.runs.get(OLDER) else ""

    def __str__(self):
        reasons = {b: self.reasons.get(b, "runs" if ok else "fails") for b, ok in self.runs.items()}
        if len(set(reasons.values())) == 1:
            reasons = {"llama.cpp": reasons.popitem()[1]}
        shown = self.errors or [f for f in self.findings if f.severity == "warning"]
        lines = [f"{self.disagreement} {self.mutant}".strip()]
        lines += [f"    {build}: {reason[:200]}" for build, reason in reasons.items()]
        lines += [f"    ours: {f.severity} {f.rule}: {f.message[:240]}" for f in shown[:2]]
        return "\n".join(lines)


def try_on(builds, sample, mutant):
    answers = {build.name: verdict(build, sample, mutant.model) for build in builds}
    runs = {name: answer.ok for name, answer in answers.items()}
    reasons = {name: answer.reason for name, answer in answers.items()}
    return Trial(mutant, runs, findings_for(mutant.model, runs), reasons)


@dataclass
class Judgement:
    sample: Sample
    model: ModelFile
    problems: list = field(default_factory=list)  # with the sound model
    trials: list = field(default_factory=list)


def sound_problems(trial):
    """Any error or warning is a problem; so is a note that is missing or needless."""
    if any(finding.severity != "note" for finding in trial.findings):
        return [f"NOT PASSED {trial}"]
    return [str(trial)] if trial.disagreement else []


def judge(sample, seed, only="", count=None):
    """`only` keeps the mutants that have this text in their description."""
    builds = knowing(sample.architecture)
    layout = lay_out_to_run(builds[0], sample)
    result, answer = Judgement(sample, layout.model), verdict(builds[0], sample, layout.model)
    if layout.failure or not answer.ok:
        result.problems.append(f"THE SAMPLE IS NOT SOUND {layout.failure or answer.reason}")
        return result
    sound = try_on(builds, sample, Mutant("sound", "as laid out", layout.model))
    result.problems += sound_problems(sound)
    result.problems += facts.differences(layout.model, facts.measure_all(builds[0], sample, layout))
    # A build that refuses the sound model would refuse every mutant, which proves nothing.
    judges = [build for build in builds if sound.runs[build.name]]
    for mutant in mutants(builds[0], sample, layout, seed, count):
        if only in str(mutant):
            result.trials.append(try_on(judges, sample, mutant))
    return result
