"""Runs the rules on a model."""

import pkgutil
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import get_args

from ggufscope.checks import rules
from ggufscope.checks.findings import finding_of
from ggufscope.checks.llama_cpp import loader_accepts
from ggufscope.checks.results import CheckResult, Finding, Skip
from ggufscope.checks.rule import NOT_APPLICABLE, RULES, Hit, Outcome, Rule, Severity, Skipped
from ggufscope.checks.settings import Settings
from ggufscope.checks.subject import ALONE, Context, Subject
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.progress import Progress, no_progress
from ggufscope.text import listing, nearest

INCOMPLETE = "incomplete"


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
    """Raises UsageError if the settings name a rule that does not exist."""
    by_glob = (name for override in settings.overrides for name in override.ignore)
    for name in (*settings.select, *settings.ignore, *by_glob):
        find_rule(name)
    wanted = set(settings.select or all_rules()) - set(settings.ignore) | settings.gates
    return [rule for name, rule in all_rules().items() if name in wanted]


def check_model(
    model: Model, settings: Settings, progress: Progress = no_progress, context: Context = ALONE
) -> CheckResult:
    subject, chosen = Subject(model, settings, progress, context), chosen_rules(settings)
    findings, passed, idle = [], [], []
    ran = {rule.name for rule in chosen}
    skipped = [Skip(name, "ignored on request") for name in settings.ignore if name not in ran]
    for rule in chosen:
        outcomes = list(dict.fromkeys(_outcomes(rule, subject)))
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


def _unselected(settings: Settings) -> tuple[str, ...]:
    named = {*(rule.name for rule in chosen_rules(settings)), *settings.ignore}
    return tuple(n for n, rule in all_rules().items() if n not in named and not rule.on_request)


def _outcomes(rule: Rule, subject: Subject) -> Iterable[Outcome]:
    """What the user's own llama.cpp has loaded is no longer unknown."""
    for outcome in rule.test(subject) if subject.model.kind in rule.kinds else [NOT_APPLICABLE]:
        if not (isinstance(outcome, Hit | Skipped) and outcome.unknown and loader_accepts(subject)):
            yield outcome
        elif isinstance(outcome, Hit):
            message = f"{outcome.message}; your llama.cpp loads the file"
            hint = "Say on the model card which build it needs."
            yield replace(outcome, message=message, hint=hint, severity="note")
        else:
            yield NOT_APPLICABLE


def verdict(
    source: str,
    settings: Settings,
    findings: Iterable[Finding],
    skipped: Iterable[Skip],
    passed: Iterable[str] = (),
    idle: Iterable[str] = (),
) -> CheckResult:
    skips, found = tuple(skipped), [finding for finding in findings if finding.rule != INCOMPLETE]
    unselected = _unselected(settings)
    unasked = [*dict.fromkeys(s.rule for s in skips if s.rule not in settings.ignore), *unselected]
    if settings.require_complete and unasked:
        message = f"a complete check is required, and these rules fell short: {listing(unasked, 8)}"
        found.append(finding_of(find_rule(INCOMPLETE), Hit(message), None))
    ordered = sorted(found, key=lambda finding: get_args(Severity).index(finding.severity))
    ok = not any(fails(finding, settings.strict) for finding in ordered)
    said = {*(finding.rule for finding in ordered), *(skip.rule for skip in skips)}
    return CheckResult(
        source,
        ok,
        tuple(ordered),
        skips,
        tuple(name for name in passed if name not in said),
        tuple(name for name in idle if name not in said),
        complete=not (skips or unselected),
        unselected=unselected,
    )


def revised(result: CheckResult, settings: Settings) -> CheckResult:
    """A result whose findings or skips were changed, with its verdict worked out again."""
    return verdict(
        result.source,
        settings,
        result.findings,
        result.skipped,
        result.passed,
        result.not_applicable,
    )


def fails(finding: Finding, strict: bool) -> bool:
    serious = finding.severity == "error" or (strict and finding.severity == "warning")
    return serious and not finding.accepted
