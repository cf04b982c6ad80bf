"""Runs the rules on a file, for tests."""

from ggufscope.checks.runner import check_model
from ggufscope.checks.settings import Settings
from ggufscope.model.model import Model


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
