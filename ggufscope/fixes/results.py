"""What `fix` changed or would change, and what it leaves."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ggufscope.checks.results import CheckResult
from ggufscope.compare.metadata.items import DiffItem
from ggufscope.compare.metadata.keys import ItemChange


@dataclass(frozen=True, slots=True)
class StoredValue:
    type: str
    """As `dump` shows it: `u32`, or `str[49152]` for an array."""
    value: Any = field(repr=False)
    """None for an array of more than 512 items."""
    text: str
    """On one line, for a person. A token's id comes with its text."""


@dataclass(frozen=True, slots=True)
class Change:
    """One key, before and after."""

    key: str
    action: Literal["add", "change", "remove"]
    reason: str
    """`--set`, `--set-file`, `--remove`, `--from`, or the name of the rule that found the fault."""
    old: StoredValue | None
    new: StoredValue | None
    changed_items: int = 0
    """Of an array."""
    items: tuple[ItemChange, ...] = field(default=(), repr=False)
    """The first 1,000 of them."""
    text_diff: str | None = field(default=None, repr=False)
    """For a chat template, or other text of several lines."""


@dataclass(frozen=True, slots=True)
class FixedModel:
    source: str
    output: str | None
    """The fixed file, or the first of its shards. None in a plan."""
    changes: tuple[Change, ...]
    differences: tuple[DiffItem, ...]
    """What still differs from the reference, or is not verified, and has no single answer."""
    check: CheckResult
    """Of the fixed file. In a plan, of its header."""
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.check.ok and not self.differences


@dataclass(frozen=True, slots=True)
class FixResult:
    """It is true only if every model, once fixed, passes `check` and matches the reference."""

    models: tuple[FixedModel, ...]
    applied: bool
    """False for a plan."""
    reference: str | None = None
    written: tuple[str, ...] = ()
    """Every file that this run wrote, copies too."""

    @property
    def ok(self) -> bool:
        return all(model.ok for model in self.models)

    def __bool__(self) -> bool:
        return self.ok
