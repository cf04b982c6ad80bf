"""One thing that a diff compared, and its verdict."""

import difflib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Literal

from ggufscope.model.edits import Edit

Verdict = Literal["matches", "differs", "not-verified"]
"""`not-verified` is for what was there to compare, and could not be shown right or wrong."""
ItemKind = Literal["key", "setting", "tokenizer", "tensor", "problem", "run"]

# difflib's time can grow with the cube of this. The longest chat templates have about 400 lines.
MAX_DIFF_LINES = 1000
_LONG_LINE = 100
_BEFORE_TAG = re.compile(r"(?<=.)(?=\{%)")


@dataclass(frozen=True, slots=True)
class SettingValues:
    """A hyperparameter's value on each side."""

    config_key: str
    value: float | str | None
    """What llama.cpp will use; None if the key is missing or invalid."""
    expected: float | str
    note: str = ""
    reason: str | None = None
    """Why it is not verified."""


@dataclass(frozen=True, slots=True)
class DiffItem:
    """One thing that was compared."""

    kind: ItemKind
    name: str
    """The GGUF key or tensor that it concerns, if there is one. `--ignore` matches it."""
    verdict: Verdict
    message: str
    """What each side has, or why that could not be told. No full stop."""
    relative_error: float | None = None
    """For a tensor whose values were compared."""
    text_diff: str | None = field(default=None, repr=False)
    values: SettingValues | None = field(default=None, repr=False)
    edits: tuple[Edit, ...] = field(default=(), repr=False)
    """What `fix` applies to make it match. Empty unless there is exactly one right answer."""

    @property
    def ok(self) -> bool:
        return self.verdict == "matches"

    def fixed_by(self, *edits: Edit) -> "DiffItem":
        """Return the item with these edits, unless it matches or is not verified."""
        return replace(self, edits=edits) if self.verdict == "differs" else self


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """Return "differs" if any differs, else "not-verified" if any is that, else "matches"."""
    found = set(verdicts)
    return "differs" if "differs" in found else "not-verified" if found - {"matches"} else "matches"


def setting_item(name: str, verdict: Verdict, message: str) -> DiffItem:
    return DiffItem("setting", name, verdict, message)


def tokenizer_item(name: str, verdict: Verdict, message: str, lines: str | None = None) -> DiffItem:
    return DiffItem("tokenizer", name, verdict, message, text_diff=lines)


def hyperparameter_item(key: str, ok: bool, values: SettingValues) -> DiffItem:
    both = f"{values.value} in the GGUF, {values.expected} from {values.config_key}"
    message = "; ".join(filter(None, (both, values.note)))
    return DiffItem("setting", key, "matches" if ok else "differs", message, values=values)


def unverified(item: DiffItem, reason: str) -> DiffItem:
    """Return the item as not verified, for when what differs may yet be right."""
    values = replace(item.values, reason=reason) if item.values else None
    message = f"{item.message}; {reason}"
    return replace(item, verdict="not-verified", message=message, values=values, edits=())


def text_diff(a: str, b: str, names: tuple[str, str] = ("A", "B")) -> str:
    lines = [list(_lines(text)) for text in (a, b)]
    if max(map(len, lines)) > MAX_DIFF_LINES:
        pairs = enumerate(zip_longest(*lines, fillvalue=""), 1)
        number, (old, new) = next((n, pair) for n, pair in pairs if pair[0] != pair[1])
        return f"@@ too long to diff; the first change is in line {number} @@\n-{old}\n+{new}"
    return "\n".join(difflib.unified_diff(lines[0], lines[1], *names, n=2, lineterm=""))


def _lines(text: str) -> Iterator[str]:
    """Many templates are one long line. That is broken before each tag, and the break marked."""
    for line in text.split("\n"):
        *parts, last = _BEFORE_TAG.split(line) if len(line) > _LONG_LINE else [line]
        yield from (f"{part}⤶" for part in parts)
        yield last
