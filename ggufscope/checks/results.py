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
    not_applicable: tuple[str, ...] = ()
    """The rules for things that this file does not have."""
    complete: bool = True
    """Whether no rule was skipped or unselected."""
    unselected: tuple[str, ...] = ()
    """The rules that `select` left out."""

    def __bool__(self) -> bool:
        return self.ok
