"""What the library's `diff` gives."""

from dataclasses import dataclass
from typing import Literal

from ggufscope.compare.verdicts import Verdict

ItemKind = Literal["key", "setting", "tokenizer", "tensor", "problem"]


@dataclass(frozen=True, slots=True)
class DiffItem:
    """One thing that was compared."""

    kind: ItemKind
    name: str
    verdict: Verdict
    message: str
    relative_error: float | None = None
    """For a tensor whose values were compared."""


@dataclass(frozen=True, slots=True)
class DiffResult:
    """True if it is `ok`."""

    a: str
    b: str
    verdict: Verdict
    values_compared: bool
    """If not, the verdict says nothing of the weights."""
    relative_error: float | None
    """Over all the tensors whose values were compared."""
    worst_tensor: str | None
    items: tuple[DiffItem, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return self.verdict == "matches"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        faults = [item.name for item in self.items if item.verdict != "matches"]
        named = f": {', '.join(faults[:5])}{', …' if faults[5:] else ''}" if faults else ""
        return f"<DiffResult of {self.a!r} and {self.b!r}, {self.verdict}{named}>"
