"""`--expect`: reads what a person requires of a key, and checks the key's value against it.

Expectations are held as a mapping. A name is a key, for equality, or a key, a space and one of
`>=`, `<=`, `in` and `present`. Its value is the text on the other side.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gguf import GGUFValueType, Keys

from ggufscope.errors import UsageError
from ggufscope.formats.ggml_types import file_type_label
from ggufscope.formats.header import Field, plain, value_text
from ggufscope.sizes import read_count
from ggufscope.text import listing, shorten

_QUOTES = ('""', "''", "“”", "‘’")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SHORT_TEXT = 60
_AROUND = 20
_BOUNDS = {">=": "at least", "<=": "at most"}
_NAME = re.compile(r"(?s)([^\s<>]+)\s*(>=|<=|(?<=\s)(?:in|present))")
_IN_WORDS = re.compile(r"(?s)([^\s=]+)\s+(?:(present|absent)|in\s+([^\s=].*))")
_FORMS = (
    "Write KEY=VALUE, or in quotes 'KEY>=N', 'KEY<=N', 'KEY in A|B', 'KEY present' or 'KEY absent'."
)


class Expectation(NamedTuple):
    key: str
    operator: str
    operand: str

    @classmethod
    def of(cls, name: str, operand: str) -> "Expectation":
        parts = _NAME.fullmatch(name.strip())
        return cls(parts[1], parts[2], operand) if parts else cls(name, "=", operand)

    @property
    def name(self) -> str:
        return self.key if self.operator == "=" else f"{self.key} {self.operator}"

    @property
    def wants_key(self) -> bool:
        return self.operator != "present" or _TRUTHS[self.operand.lower()]

    @property
    def choices(self) -> list[str]:
        """The values of `in`: a JSON array, or values with bars between."""
        if not self.operand.startswith("["):
            return [choice.strip() for choice in self.operand.split("|")]
        return [_as_text(choice) for choice in json.loads(self.operand)]

    @property
    def in_words(self) -> str:
        """What follows "expected" in a message."""
        if self.operator == "present":
            return "it to be " + ("present" if self.wants_key else "absent")
        if self.operator == "in":
            return "one of " + listing([shorten(choice) for choice in self.choices], 8)
        return " ".join(filter(None, (_BOUNDS.get(self.operator), shorten(self.operand))))


def expectations(given: Mapping[str, object] | Iterable[str]) -> dict[str, str]:
    """Read a table, or texts as `--expect` takes them. Raises UsageError for one that is wrong."""
    texts = [given] if isinstance(given, str) else given
    pairs = _flatten(given, "") if isinstance(given, Mapping) else map(_split, texts)
    found = [_valid(Expectation.of(name, operand)) for name, operand in pairs]
    return {one.name: one.operand for one in found}


def _flatten(table: Mapping[str, object], prefix: str) -> Iterator[tuple[str, str]]:
    """TOML nests a key whose dots are not quoted."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _as_text(value)


def _as_text(value: object) -> str:
    value = sorted(value, key=str) if isinstance(value, set | frozenset) else value
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _split(text: str) -> tuple[str, str]:
    if words := _IN_WORDS.fullmatch(text.strip()):
        key, state, choices = words.groups()
        return (f"{key} in", choices) if choices else (f"{key} present", str(state == "present"))
    name, equals, value = (part.strip() for part in text.partition("="))
    # A key alone is what a shell leaves of an unquoted KEY>=N, so it must not mean "present".
    if not (name and equals) or name[-1] in "!~":
        raise UsageError(f"expect: '{text}' is not of the form KEY=VALUE", remedy=_FORMS)
    return name + "=" * (name[-1] in "<>"), value


def _valid(one: Expectation) -> Expectation:
    wanted = ""
    if one.operator in _BOUNDS and _number(one.operand) is None:
        wanted = "a number, such as 8192, 8k or 1e-5"
    elif one.operator == "present" and one.operand.lower() not in _TRUTHS:
        wanted = "true or false"
    elif one.operator == "in" and not _has_choices(one):
        wanted = 'its values as A|B or ["A", "B"]'
    if wanted:
        cause = f"expect: '{one.name}' cannot take '{shorten(one.operand)}'"
        raise UsageError(cause, remedy=f"Give it {wanted}.")
    return one


def _has_choices(one: Expectation) -> bool:
    """False for `a,b`, and for `<|end|>` unless it is in a JSON array."""
    try:
        choices = one.choices
    except (ValueError, RecursionError):
        return False
    if one.operand.startswith("["):
        return bool(choices)
    return all(choices) and "<|" not in one.operand and (len(choices) > 1 or "," not in one.operand)


def _number(text: str) -> float | None:
    try:
        number = read_count(text) or float(text)
    except ValueError:
        return None
    return None if math.isnan(number) else number


def unmet(field: Field | None, expected: Expectation, source: str) -> str:
    """What differs, or nothing. Raises UsageError if the key's type cannot meet it."""
    if field is None:
        wanted = "" if expected.operator == "present" else f", expected {expected.in_words}"
        return f"{expected.key} is absent{wanted}" if expected.wants_key else ""
    if expected.operator == "=":
        return _unequal(field, expected.operand, source)
    if expected.operator == "in":
        met = "" in [_unequal(field, choice, source) for choice in expected.choices]
    elif expected.operator == "present":
        met = expected.wants_key
    else:
        met = _within(field, expected, source)
    return "" if met else f"{field.key} is {_shown(field)}, expected {expected.in_words}"


def _within(field: Field, expected: Expectation, source: str) -> bool:
    """Of an array, such as a size for each layer, every item must be."""
    values, bound = field.value, _number(expected.operand)
    assert bound is not None
    if not isinstance(values, int | float | np.ndarray) or field.types[-1] is GGUFValueType.BOOL:
        cause = f"expect: {field.key} is {field.type_text}, and {expected.operator} needs a number"
        raise UsageError(cause, source=source, remedy=_FORMS)
    if field.types[-1] is GGUFValueType.FLOAT32:
        with np.errstate(over="ignore"):
            bound = float(np.float32(bound))
    items = values.tolist() if isinstance(values, np.ndarray) else [values]
    return all(item >= bound if expected.operator == ">=" else item <= bound for item in items)


def _unequal(field: Field, expected: str, source: str) -> str:
    bare = _unquoted(expected.strip())
    if isinstance(field.value, str):
        return "" if field.value in (expected, bare) else _text_difference(field, expected)
    if bare.upper() == _label(field):
        return ""
    wanted = _read(bare, field)
    if wanted is None and field.key != Keys.General.FILE_TYPE:
        form = "JSON, such as [1, 2]" if field.items is not None else "8192, 8k, 1e-5 or true"
        cause = f"expect: {field.key} is {field.type_text}, and cannot be '{shorten(expected)}'"
        raise UsageError(cause, source=source, remedy=f"Write the value as {form}.")
    if plain(field.value) == wanted:
        return ""
    spelled = f" ({wanted:,.0f})" if bare[-1:].isalpha() and read_count(bare) else ""
    return f"{field.key} is {_shown(field)}, expected {shorten(expected)}{spelled}"


def _shown(field: Field) -> str:
    label = _label(field)
    return value_text(field) + (f" ({label})" if label else "")


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] + text[-1] in _QUOTES else text


def _label(field: Field) -> str | None:
    labelled = field.key == Keys.General.FILE_TYPE and isinstance(field.value, int)
    return file_type_label(plain(field.value)) if labelled else None


def _read(text: str, field: Field) -> Any:
    if field.type is GGUFValueType.BOOL and text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    try:
        count = read_count(text)
        wanted = json.loads(text) if count is None else count
        if field.types[-1] is GGUFValueType.FLOAT32:
            with np.errstate(over="ignore"):
                return np.asarray(wanted, np.float32).tolist()
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    return wanted


def _text_difference(field: Field, expected: str) -> str:
    if long := first_difference(str(field.value), expected):
        return (
            f"{field.key} differs from {long.place}: it has {long.found}, expected {long.expected}"
        )
    return f"{field.key} is {value_text(field)}, expected {expected}"


class Divergence(NamedTuple):
    """Where two texts part, and each one's words there."""

    place: str
    found: str
    expected: str


def first_difference(found: str, expected: str) -> Divergence | None:
    """None if both are short enough to show whole."""
    if max(len(found), len(expected)) <= _SHORT_TEXT and "\n" not in found + expected:
        return None
    pairs = enumerate(zip(found, expected, strict=False))
    at = next((n for n, (a, b) in pairs if a != b), min(len(found), len(expected)))
    line, column = found.count("\n", 0, at) + 1, at - found.rfind("\n", 0, at)
    place = f"line {line:,}, column {column:,}"
    return Divergence(place, _excerpt(found, at), _excerpt(expected, at))


def _excerpt(text: str, at: int) -> str:
    start, stop = max(0, at - _AROUND), at + 2 * _AROUND
    quoted = json.dumps(text[start:stop], ensure_ascii=False)
    return "…" * (start > 0) + quoted + ("…" if stop < len(text) else " and then ends")
