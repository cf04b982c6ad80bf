"""What a rule is, what it looks at, and the list of all rules.

A rule is a small generator with a docstring, which is its help:

    @rule("duplicate-token", "error", hint="Fix the tokenizer, then convert again.")
    def duplicate_token(subject: Subject) -> Iterator[Hit]:
        '''Two tokens have the same text. ...'''

It yields nothing to pass, a `Hit` for each fault, and a `Skipped` reason for what it could not
check. It yields `NOT_APPLICABLE` if the file has nothing of the kind that it looks at.

Its scope says what it is given: a `Subject` for "file", a `Sibling` for "group", and for "result"
the names of the rules that did not run in full.
"""

import inspect
import pkgutil
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ggufscope.checks.settings import Settings
from ggufscope.errors import UsageError
from ggufscope.model.edits import Edit
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress, no_progress
from ggufscope.text import nearest

if TYPE_CHECKING:
    from ggufscope.compare.checkpoint.files import Checkpoint

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Context:
    """The other files that a file is checked against, open."""

    base: Model | None = None
    why_no_base: str = "the run has no model beside it"
    reference: "Model | Checkpoint | None" = None


ALONE = Context()


class Subject:
    """One model under check."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        progress: Progress = no_progress,
        context: Context = ALONE,
    ) -> None:
        self.model = model
        self.settings = settings
        self.progress = progress
        self.context = context
        self._shared: dict[object, Any] = {}

    def shared(self, work: Callable[["Subject"], T]) -> T:
        """The result of `work(self)`, computed once however many rules ask for it."""
        if work not in self._shared:
            self._shared[work] = work(self)
        result: T = self._shared[work]
        return result


Severity = Literal["error", "warning", "note"]
Scope = Literal["file", "group", "result"]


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
    """The fault is a name that no known llama.cpp loads, so the model is not verified. If
    `--llama-cpp` loads it, it is a note."""
    edits: tuple[Edit, ...] = ()
    """What `fix` applies. Only for a fault that has exactly one right answer."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """Why all or part of a rule was not checked."""

    reason: str
    unknown: bool = False
    """For want of a record of the architecture, which `--llama-cpp` makes up for."""
    unverified: bool = False
    """It could hide a broken model and the user did not waive it, so the model is not verified."""


@dataclass(frozen=True, slots=True)
class NotApplicable:
    """The file has nothing for the rule to look at, so it neither passes nor fails."""


NOT_APPLICABLE = NotApplicable()
Outcome = Hit | Skipped | NotApplicable
Test = Callable[[Any], Iterable[Outcome]]
_Test = TypeVar("_Test", bound=Test)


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


RULES: dict[str, Rule] = {}


def rule(
    name: str,
    severity: Severity,
    *,
    hint: str,
    on_request: bool = False,
    kinds: Collection[Kind] = frozenset(Kind),
    scope: Scope = "file",
) -> Callable[[_Test], _Test]:
    """Register the decorated generator as a rule."""

    def register(test: _Test) -> _Test:
        assert name not in RULES, f"two rules are named {name}"
        description = " ".join((inspect.getdoc(test) or "").split())
        topic = test.__module__.rpartition(".")[2]
        RULES[name] = Rule(
            name, severity, hint, description, topic, test, on_request, frozenset(kinds), scope
        )
        return test

    return register


@cache
def all_rules() -> dict[str, Rule]:
    """Every rule in the `rules` package, by name, topic by topic."""
    package = import_module("ggufscope.checks.rules")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    return dict(sorted(RULES.items(), key=lambda entry: entry[1].topic))


def find_rule(name: str) -> Rule:
    if found := all_rules().get(name):
        return found
    remedy = nearest(name, all_rules()) or "`ggufscope rules` lists them."
    raise UsageError(f"no rule is named {name}", remedy=remedy)


def chosen_rules(settings: Settings) -> list[Rule]:
    """Return the rules to run. Raises UsageError if the settings name one that does not exist."""
    by_glob = (name for override in settings.overrides for name in override.ignore)
    for name in (*settings.select, *settings.ignore, *by_glob):
        find_rule(name)
    wanted = set(settings.select or all_rules()) - set(settings.waived) | settings.requested_rules
    return [rule for name, rule in all_rules().items() if name in wanted]


def located(hit: Hit, model: Model) -> Hit:
    """Fill in a hit's offset, and its shard if the model has several."""
    tensor = next(filter(None, map(model.tensors_by_name.get, hit.tensors)), None)
    shard, offset = tensor.shard if tensor else min(model.shards), hit.offset
    if offset is not None:
        shard = shard if hit.shard is None else hit.shard
    elif tensor:
        offset = tensor.data_offset
    elif field := next(filter(None, map(model.fields.get, hit.keys)), None):
        offset = field.offset
    is_split = model.shard_count > 1 and offset is not None
    return replace(hit, offset=offset, shard=shard if is_split else None)
