"""What a rule is.

A rule is a small generator with a docstring, which is its help:

    @rule("duplicate-token", "error", hint="Fix the tokenizer, then convert again.")
    def duplicate_token(subject: Subject) -> Iterator[Hit]:
        '''Two tokens have the same text. ...'''

It yields nothing to pass, a `Hit` for each fault, and a `Skipped` reason for what it could not
check. A rule that does not apply to this kind of file just returns.
"""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from ggufscope.checks.subject import Subject

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Hit:
    """One fault. The message names the key or tensor, and the found and expected values."""

    message: str
    hint: str = ""
    """In place of the rule's own."""
    severity: Severity | None = None
    """In place of the rule's own."""
    tensors: tuple[str, ...] = ()
    """Every tensor concerned, missing ones too, for JSON and the model map."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """Why all or part of a rule was not checked."""

    reason: str


Outcome = Hit | Skipped
Test = Callable[[Subject], Iterable[Outcome]]


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    severity: Severity
    """The worst that it reports."""
    hint: str
    description: str
    topic: str
    """The name of its module."""
    test: Test


RULES: dict[str, Rule] = {}


def rule(name: str, severity: Severity, *, hint: str) -> Callable[[Test], Test]:
    """Register the decorated generator as a rule."""

    def register(test: Test) -> Test:
        assert name not in RULES, f"two rules are named {name}"
        description = " ".join((inspect.getdoc(test) or "").split())
        topic = test.__module__.rpartition(".")[2]
        RULES[name] = Rule(name, severity, hint, description, topic, test)
        return test

    return register
