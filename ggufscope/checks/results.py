"""What a check found."""

from dataclasses import dataclass

from ggufscope.checks.rule import Severity


@dataclass(frozen=True, slots=True)
class Finding:
    """One fault, or one fault's repeats."""

    rule: str
    severity: Severity
    message: str
    hint: str
    tensors: tuple[str, ...] = ()
    """The tensors concerned, missing ones too."""


@dataclass(frozen=True, slots=True)
class Skip:
    """A rule, or a part of one, that was not checked."""

    rule: str
    reason: str


@dataclass(frozen=True, slots=True)
class CheckResult:
    """The verdict on one model."""

    source: str
    ok: bool
    findings: tuple[Finding, ...]
    """Errors first."""
    skipped: tuple[Skip, ...]
    passed: tuple[str, ...]
    """The rules that ran and had nothing to say."""
