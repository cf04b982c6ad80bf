"""Runs the rules on a file, for tests."""

from dataclasses import dataclass

from ggufscope.checks.pipeline import check_model
from ggufscope.checks.settings import Settings
from ggufscope.model.model import Model
from tests.support.llama import run_llama
from tests.support.tiny import write_tiny


def check(path, **settings):
    with Model.open(path) as model:
        return check_model(model, Settings(strict=True, **settings))


def faults(path, **settings):
    """The errors and warnings."""
    return [finding for finding in check(path, **settings).findings if finding.severity != "note"]


def only_fault(path, rule, severity, *words):
    """Assert that there is exactly one error or warning, and that it says these words."""
    found = faults(path)
    assert [(finding.rule, finding.severity) for finding in found] == [(rule, severity)], found
    for word in words:
        assert word in found[0].message, found[0].message
    return found[0]


@dataclass(frozen=True)
class Case:
    """One fault planted in a tiny model, and the one finding that it must give."""

    name: str
    model: str
    changes: dict
    finding: str  # "SEVERITY RULE"
    words: tuple = ()
    newer: bool = False  # the reference build refuses the file, and a later one might not
    runs: bool = False  # llama.cpp runs the file in spite of the error, with a wrong result

    def __str__(self):
        return self.name

    def assert_found(self, path):
        severity, rule = self.finding.split()
        write_tiny(self.model, path, **self.changes)
        found = only_fault(path, rule, severity, *self.words)
        assert found.keys or found.tensors or found.offset is not None, "it does not say where"

    def assert_loader_agrees(self, path):
        verdict = run_llama(write_tiny(self.model, path, **self.changes))
        runs = self.runs or (self.finding.startswith("warning") and not self.newer)
        assert verdict.sound == runs, verdict.log


def case(name, model, finding, *words, newer=False, runs=False, **changes):
    return Case(name, model, changes, finding, words, newer, runs)
