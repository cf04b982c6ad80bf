"""Adds what a file's siblings show to the result of its own check."""

from collections.abc import Iterator
from dataclasses import replace

from ggufscope.checks.findings import finding_of
from ggufscope.checks.loader.wording import quoted
from ggufscope.checks.release.differences import differences
from ggufscope.checks.release.portrait import IDENTITY_KEYS, Trait
from ggufscope.checks.release.siblings import Example, Standing
from ggufscope.checks.results import CheckResult, Finding, Skip
from ggufscope.checks.rule import Hit
from ggufscope.checks.runner import find_rule
from ggufscope.errors import GGUFScopeError
from ggufscope.model.model import Model


def with_siblings(result: CheckResult, name: str, standing: Standing) -> CheckResult:
    """The rules on siblings that were chosen for the file stand in `not_applicable` until now."""
    chosen = [trait for trait in Trait if trait in result.not_applicable]
    findings = [
        finding
        for trait in chosen
        for example, items in standing.odd.get(trait, {}).items()
        for finding in _findings(trait, name, example, items)
    ]
    skips = [Skip(trait.value, standing.gaps[trait]) for trait in chosen if trait in standing.gaps]
    compared = [trait.value for trait in chosen if trait in standing.odd]
    return replace(
        result,
        findings=(*result.findings, *findings),
        skipped=(*result.skipped, *skips),
        passed=(*result.passed, *compared),
        not_applicable=tuple(rule for rule in result.not_applicable if rule not in compared),
    )


def _findings(trait: Trait, name: str, example: Example, items: list[str]) -> Iterator[Finding]:
    rule = find_rule(trait)
    try:
        with Model.open(name) as model, Model.open(example.name) as sibling:
            if example.filename == model.source.filename:  # as in Q4_0/m.gguf and F16/m.gguf
                example = example._replace(filename=sibling.source.name)
            for hit in differences(trait, model, sibling, example, items):
                told = replace(hit, message=hit.message + _other_name(model, sibling))
                yield finding_of(rule, told, model)
    except GGUFScopeError as error:
        message = (
            f"it differs from {example.filename}, and reading both again failed: {error.cause}"
        )
        yield finding_of(rule, Hit(message, error.remedy, about="unread"), None)


def _other_name(model: Model, sibling: Model) -> str:
    for key in IDENTITY_KEYS[1:]:
        if (own := model.string(key) or "") != (other := sibling.string(key) or ""):
            return f"; its {key} is {quoted(own)}, not {quoted(other)}"
    return ""
