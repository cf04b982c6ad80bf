"""What a rule is.

A rule is a small generator with a docstring, which is its help:

    @rule("duplicate-token", "error", hint="Fix the tokenizer, then convert again.")
    def duplicate_token(subject: Subject) -> Iterator[Hit]:
        '''Two tokens have the same text. ...'''

It yields nothing to pass, a `Hit` for each fault, and a `Skipped` reason for what it could not
check. It yields `NOT_APPLICABLE` if the file has nothing of the kind that it looks at.
"""

import inspect
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from ggufscope.checks.subject import Subject
from ggufscope.model.model import Kind

Severity = Literal["error", "warning", "note"]
Scope = Literal["file", "group"]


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
    keys: tuple[str, ...] = ()
    """Every key concerned, missing ones too, by its full name."""
    about: str = ""
    """A fixed word that tells apart a rule's hits on the same keys and tensors."""
    offset: int | None = None
    """The byte at fault. By default, where the first tensor or key that is present lies."""
    shard: int | None = None
    """The shard that holds that byte, from 0. By default, that of the first tensor."""
    unknown: bool = False
    """The fault is only a name that our tables lack. If `--llama-cpp` loads it, it is a note."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """Why all or part of a rule was not checked."""

    reason: str
    unknown: bool = False
    """For want of a record of the architecture, which `--llama-cpp` makes up for."""


@dataclass(frozen=True, slots=True)
class NotApplicable:
    """The file has nothing for the rule to look at, so it neither passes nor fails."""


NOT_APPLICABLE = NotApplicable()
Outcome = Hit | Skipped | NotApplicable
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
    on_request: bool = False
    """It has work only with a setting of its own."""
    kinds: frozenset[Kind] = frozenset(Kind)
    """The kinds of file that it runs on. For the others it is not applicable."""
    scope: Scope = "file"
    """Whether it looks at one file, or compares a file with the other quants of its model."""


RULES: dict[str, Rule] = {}


def rule(
    name: str,
    severity: Severity,
    *,
    hint: str,
    on_request: bool = False,
    kinds: Collection[Kind] = frozenset(Kind),
) -> Callable[[Test], Test]:
    """Register the decorated generator as a rule."""

    def register(test: Test) -> Test:
        assert name not in RULES, f"two rules are named {name}"
        description = " ".join((inspect.getdoc(test) or "").split())
        topic = test.__module__.rpartition(".")[2]
        RULES[name] = Rule(
            name, severity, hint, description, topic, test, on_request, frozenset(kinds)
        )
        return test

    return register
