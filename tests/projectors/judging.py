"""Compares the verdict of `check` on a projector with that of libmtmd, live or recorded."""

import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ggufscope.checks.rule import Context, Hit, Subject, all_rules
from ggufscope.checks.settings import Settings
from ggufscope.model.model import Model
from tests.loader.builds import CURRENT, OLDER, scratch
from tests.projectors import builds
from tests.projectors.mutants import mutants
from tests.projectors.samples import SAMPLES, laid_out
from tests.support.tiny import write_tiny

RECORDING = Path(__file__).with_name("recording.txt")
RUNS, REFUSED, ONLY_CURRENT = "+", "-", "~"
_RULES = ("projector", "missing-key", "key-type", "base-model")
_OPEN = ExitStack()


@cache
def base_of(recipe):
    return write_tiny(recipe, scratch() / f"text-{recipe}.gguf")


@cache
def _context(recipe):
    return Context(_OPEN.enter_context(Model.open(base_of(recipe))))


def written(model):
    return model.write(scratch() / "projector.gguf")


def findings(name, model):
    """The severity and message of each hit of the rules on projectors, beside the text model."""
    with Model.open(written(model)) as opened:
        subject = Subject(opened, Settings(data=False), context=_context(SAMPLES[name].base))
        rules = [all_rules()[rule] for rule in _RULES]
        hits = [(rule, hit) for rule in rules for hit in rule.test(subject) if isinstance(hit, Hit)]
    return [
        (hit.severity or rule.severity, hit.message)
        for rule, hit in hits
        if "no longer has" not in hit.message  # the type is b9222's alone, which judges here
    ]


def ask(name, model):
    """Return b9222's answer and its reason. What it refuses, the current build may run."""
    path, base = written(model), base_of(SAMPLES[name].base)
    verdict = builds.run_projector(OLDER, path, base)
    if verdict.sound:
        return RUNS, ""
    if verdict.outcome == "too slow":
        return None, ""
    newer = CURRENT in builds.available() and builds.run_projector(CURRENT, path, base).sound
    return ONLY_CURRENT if newer else REFUSED, f"{verdict.outcome}: {verdict.reason[-140:]}"


@dataclass(frozen=True)
class Trial:
    name: str
    mutant: object
    answer: str
    findings: list
    reason: str = ""

    @property
    def is_error(self):
        return any(severity == "error" for severity, _ in self.findings)

    @property
    def disagreement(self):
        """Where the builds differ, a warning is right."""
        if self.answer == REFUSED:
            return "" if self.is_error else "MISSED"
        if self.is_error:
            return "FALSE ALARM"
        return "MISSED" if self.answer == ONLY_CURRENT and not self.findings else ""

    def __str__(self):
        ours = [f"\n    ours: {severity}: {text[:160]}" for severity, text in self.findings[:1]]
        head = f"{self.disagreement} {self.answer} {self.name}, {self.mutant}"
        return head + f"\n    {self.reason}" * bool(self.reason) + "".join(ours)


def mutants_of(name, seed, count):
    return mutants(name, laid_out(name), seed, max(count // 4, 1) if SAMPLES[name].slow else count)


def trials(name, seed, count):
    for mutant in mutants_of(name, seed, count):
        answer, reason = ask(name, mutant.model)
        if answer:
            yield Trial(name, mutant, answer, findings(name, mutant.model), reason)


def checksum(name, seed, count):
    """Tells whether the files are still those that a recording is about."""
    models = (laid_out(name), *(mutant.model for mutant in mutants_of(name, seed, count)))
    return f"{zlib.crc32(b''.join(model.header for model in models)):08x}"


def recorded():
    """The seed, count, checksum and answers of each sample. An answer is one character."""
    rows = (line.split() for line in RECORDING.read_text().splitlines() if line[0] != "#")
    return {name: (int(seed), int(count), *rest) for name, seed, count, *rest in rows}
