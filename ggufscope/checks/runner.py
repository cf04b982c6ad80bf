"""Runs the rules on a model."""

import pkgutil
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import get_args

from ggufscope.checks import rules
from ggufscope.checks.findings import finding_of
from ggufscope.checks.results import CheckResult, Finding, Skip
from ggufscope.checks.rule import NOT_APPLICABLE, RULES, Hit, Rule, Severity, Skipped
from ggufscope.checks.settings import Settings
from ggufscope.checks.subject import Subject
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.progress import Progress, no_progress
from ggufscope.text import nearest


@cache
def all_rules() -> dict[str, Rule]:
    """Every rule in the `rules` package, by name, topic by topic."""
    for module in pkgutil.iter_modules(rules.__path__):
        import_module(f"{rules.__name__}.{module.name}")
    return dict(sorted(RULES.items(), key=lambda entry: entry[1].topic))


def find_rule(name: str) -> Rule:
    if found := all_rules().get(name):
        return found
    remedy = nearest(name, all_rules()) or "`ggufscope rules` lists them."
    raise UsageError(f"no rule is named {name}", remedy=remedy)


def chosen_rules(settings: Settings) -> list[Rule]:
    for name in (*settings.select, *settings.ignore):
        find_rule(name)
    wanted = set(settings.select or all_rules()) - set(settings.ignore)
    return [rule for name, rule in all_rules().items() if name in wanted]


def check_model(model: Model, settings: Settings, progress: Progress = no_progress) -> CheckResult:
    subject = Subject(model, settings, progress)
    findings, passed, idle = [], [], []
    skipped = [Skip(name, "ignored on request") for name in settings.ignore]
    for rule in chosen_rules(settings):
        outcomes = list(dict.fromkeys(rule.test(subject)))
        if not outcomes:
            passed.append(rule.name)
        elif outcomes == [NOT_APPLICABLE]:
            idle.append(rule.name)
        for outcome in outcomes:
            if isinstance(outcome, Hit):
                findings.append(finding_of(rule, outcome, model))
            elif isinstance(outcome, Skipped):
                skipped.append(Skip(rule.name, outcome.reason))
    return verdict(model.source.name, settings, findings, skipped, passed, idle)


def verdict(
    source: str,
    settings: Settings,
    findings: Iterable[Finding],
    skipped: Iterable[Skip],
    passed: Iterable[str] = (),
    idle: Iterable[str] = (),
) -> CheckResult:
    ordered = sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))
    ok = not any(fails(finding, settings.strict) for finding in ordered)
    return CheckResult(source, ok, tuple(ordered), tuple(skipped), tuple(passed), tuple(idle))


def fails(finding: Finding, strict: bool) -> bool:
    return finding.severity == "error" or (strict and finding.severity == "warning")
