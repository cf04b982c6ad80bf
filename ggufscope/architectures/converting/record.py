"""The parts that describe a conversion.

Patterns are searched for in a checkpoint's tensor names. Renames and drops come first, in the order
given. Then come stacking, the rewrites in order, and the gguf package's map to GGUF names.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from ggufscope.architectures.formula import ALWAYS, Formula, Operand
from ggufscope.architectures.keys import Key


@dataclass(frozen=True)
class Transpose:
    """The last two axes change places."""


@dataclass(frozen=True)
class PermuteForRope:
    """Rows are put in the order that adjacent-pair RoPE needs."""

    heads: Formula


@dataclass(frozen=True)
class SplitPairs:
    """Of each head's rotated rows, the even ones come first and then the odd ones."""

    head_size: Formula
    rotated: Formula


@dataclass(frozen=True)
class AddOne:
    pass


@dataclass(frozen=True)
class NegateExp:
    pass


@dataclass(frozen=True)
class Multiply:
    factor: Formula
    first_row: Operand = 0
    rows: Operand | None = None
    """None for all the rest."""


@dataclass(frozen=True)
class Gather:
    """An axis is `groups` runs, each divided in the proportions `shares`.

    The result has the first share of every run, then the second of every run, and so on.
    """

    text: str
    shares: tuple[Operand, ...]
    groups: Operand | None = 1
    """None for as many as there can be, which takes alternate rows."""
    take: tuple[int, ...] = ()
    """The shares to keep, if not all."""
    repeat: Operand = 1
    """How often `shares` comes in a run."""
    axis: int = 0
    skip: Operand = 0
    """So many at the start stay where they are."""


@dataclass(frozen=True)
class KeepRows:
    start: Operand = 0
    stop: Operand | None = None


@dataclass(frozen=True)
class PadRows:
    """With zeros."""

    rows: Formula


@dataclass(frozen=True)
class Reshape:
    """The first axis is divided into this many."""

    parts: Formula


Step = (
    Transpose
    | PermuteForRope
    | SplitPairs
    | AddOne
    | NegateExp
    | Multiply
    | Gather
    | KeepRows
    | PadRows
    | Reshape
)


@dataclass(frozen=True)
class Rename:
    pattern: str
    replacement: str


@dataclass(frozen=True)
class Renumber:
    """What the pattern matches is a number. It becomes `number`, in which LAYER stands for it."""

    pattern: str
    number: Formula


@dataclass(frozen=True)
class Drop:
    pattern: str
    reason: str
    when: Formula = ALWAYS
    unless_beside: str = ""
    """It is needed after all if a tensor's name has this pattern."""


@dataclass(frozen=True)
class Pile:
    """Tensors whose names differ only in what this matches, `.NUMBER`, are stacked."""

    pattern: str


@dataclass(frozen=True)
class Rewrite:
    pattern: str
    outputs: tuple[tuple[str, tuple[Step, ...]], ...]
    """For each tensor that it becomes: what replaces the pattern in its name, and the steps."""
    when: Formula = ALWAYS


def change(pattern: str, *steps: Step, when: Formula = ALWAYS) -> Rewrite:
    return Rewrite(pattern, ((r"\g<0>", steps),), when)


@dataclass(frozen=True)
class IntoKey:
    """Tensors of one value, one in each block, become an array."""

    pattern: str
    key: str


@dataclass(frozen=True)
class AnswerHead:
    """In a reranker, the output matrix's rows for these tokens become the classifier."""

    tokens: tuple[str, ...]


@dataclass(frozen=True)
class TokenRow:
    """If the GGUF has the tensor `name`, it is the matrix's row for this added token."""

    pattern: str
    token: str
    name: str


@dataclass(frozen=True)
class Generate:
    """A tensor that is worked out from the config, if `values` is known."""

    name: str
    values: Formula


@dataclass(frozen=True)
class Expect:
    """What a key should hold, if `value` is known. It replaces an earlier one for that key."""

    key: Key
    value: Formula
    unset: Operand | None = None
    """What llama.cpp does where the key is absent or 0, if the key's default does not say."""
    if_stored: bool = False
    """Converters leave it out, or llama.cpp works it out, so its absence says nothing."""


@dataclass(frozen=True)
class Windows:
    """llama.cpp has sliding windows here, and the config wants one in these blocks."""

    blocks: Formula


@dataclass(frozen=True)
class Fixed:
    """llama.cpp always does this for the architecture, and no key can say otherwise."""

    option: Formula
    values: tuple[bool | str, ...]
    """Spellings of the one thing."""


@dataclass(frozen=True)
class FoldedRope:
    """Its "dynamic" RoPE scaling is constant, and the expected base accounts for it."""


@dataclass(frozen=True)
class FixedFlag:
    """The converter writes this setting of the tokenizer, whatever the checkpoint says."""

    key: str
    value: bool


Part = (
    Rename
    | Renumber
    | Drop
    | Pile
    | Rewrite
    | IntoKey
    | AnswerHead
    | TokenRow
    | Generate
    | Expect
    | Windows
    | Fixed
    | FoldedRope
    | FixedFlag
)
Parts = Part | tuple["Parts", ...]
_Kind = TypeVar("_Kind")


@dataclass(frozen=True)
class Conversion:
    parts: Parts
    known: Formula = ALWAYS
    """Otherwise whatever does not match may be so by design."""
    tried: bool = True
    """Otherwise it was read in the converter's source, and never held against its output."""
    names_as: str = "llama"
    """Whose tensor names to use if the gguf package lacks the architecture."""

    def in_order(self) -> Iterator[Part]:
        return _flattened(self.parts)

    def all(self, kind: type[_Kind]) -> list[_Kind]:
        return [part for part in self.in_order() if isinstance(part, kind)]


def _flattened(parts: Parts) -> Iterator[Part]:
    if isinstance(parts, tuple):
        for part in parts:
            yield from _flattened(part)
    else:
        yield parts
