"""What a check found, and the verdict that follows from it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from ggufscope.checks.rule import Hit, Rule, Severity
from ggufscope.model.edits import Edit

Verdict = Literal["failed", "not-verified", "passed"]
"""Worst first."""


@dataclass(frozen=True, slots=True)
class Finding:
    """One fault, or one fault's repeats."""

    rule: str
    severity: Severity
    message: str
    hint: str
    tensors: tuple[str, ...] = ()
    """The tensors concerned, missing ones too."""
    keys: tuple[str, ...] = ()
    """The keys concerned, missing ones too."""
    shard: int | None = None
    """In a set of shards, the one that holds `offset`, from 1."""
    offset: int | None = None
    """The byte in the file, where one is known."""
    fingerprint: str = ""
    """The same for the same fault, however it is worded and wherever the file lies."""
    accepted: bool = False
    """It is in the baseline, so it fails nothing."""
    unverified: bool = False
    """It is about a name that no known llama.cpp loads, so the model is not verified."""
    edits: tuple[Edit, ...] = ()
    """What `fix` applies. Empty unless there is exactly one right answer."""

    @property
    def is_fixable(self) -> bool:
        return bool(self.edits) and not self.accepted


@dataclass(frozen=True, slots=True)
class Skip:
    """A rule, or a part of one, that was not checked."""

    rule: str
    reason: str
    accepted: bool = False
    """It is `unverified` and in the baseline, so it fails nothing."""
    unverified: bool = False
    """What was left out could hide a broken model, so the model is not verified."""


@dataclass(frozen=True, slots=True)
class CheckResult:
    """The verdict on one model. It is true only if it is `ok`."""

    source: str
    ok: bool
    findings: tuple[Finding, ...]
    """Errors first."""
    skipped: tuple[Skip, ...]
    passed: tuple[str, ...]
    """The rules that ran and had nothing to say."""
    not_applicable: tuple[str, ...] = ()
    """The rules for things that this file does not have."""
    complete: bool = True
    """Whether no rule was skipped or unselected."""
    unselected: tuple[str, ...] = ()
    """The rules that `select` left out."""
    verdict: Verdict = "passed"
    fix_command: str | None = None
    """The `ggufscope fix` command that applies the findings' edits, if any has some."""

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True, slots=True)
class CheckResults(CheckResult):
    """The verdict on a folder, repo or list. The fields of `CheckResult` cover all its models."""

    models: tuple[CheckResult, ...] = ()
    siblings: tuple[tuple[str, ...], ...] = ()
    """The sources that were compared as quants of one model, widest type first."""
    excluded: tuple[str, ...] = ()


def finding_of(rule: Rule, hit: Hit, accepted: bool = False) -> Finding:
    severity = hit.severity or rule.severity
    return Finding(
        rule.name,
        severity,
        hit.message,
        hit.hint or rule.hint,
        hit.tensors,
        hit.keys,
        None if hit.shard is None else hit.shard + 1,
        hit.offset,
        fingerprint(rule.name, severity, hit),
        accepted,
        unverified=hit.unknown and severity != "note",
        edits=hit.edits,
    )


def fingerprint(rule: str, severity: str, hit: Hit) -> str:
    """Saved baselines depend on this exact form."""
    facts = json.dumps([rule, severity, hit.about, sorted(hit.keys), sorted(hit.tensors)])
    return hashlib.sha256(facts.encode()).hexdigest()[:16]


def errors_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity)))


def verdict_of(item: Finding | Skip, strict: bool) -> Verdict:
    """The verdict on a model that has only this finding or skip."""
    if item.accepted:
        return "passed"
    if item.unverified:
        return "not-verified"
    failing = ("error", "warning") if strict else ("error",)
    return "failed" if isinstance(item, Finding) and item.severity in failing else "passed"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=get_args(Verdict).index, default="passed")
