"""The parts that describe a conversion.

Patterns are searched for in a checkpoint's tensor names. Renames and drops come first, in the order
given. Then come stacking, the rewrites in order, and the gguf package's map to GGUF names.

`check` imports these classes with every record. Each generated method adds to its start-up time, so
they have only those that are used. Records share instances: never change one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from ggufscope.architectures.formula import ALWAYS, NEVER, Formula, Operand
from ggufscope.architectures.keys import Key


@dataclass(eq=False, repr=False)
class Transpose:
    """Swap the last two axes."""


@dataclass(eq=False, repr=False)
class PermuteForRope:
    """Reorder rows for RoPE on adjacent pairs."""

    heads: Formula


@dataclass(eq=False, repr=False)
class SplitPairs:
    """Reorder each head's rotated rows: first the even ones, then the odd ones."""

    head_size: Formula
    rotated: Formula


@dataclass(eq=False, repr=False)
class AddOne:
    """Add 1 to each value."""


@dataclass(eq=False, repr=False)
class NegateExp:
    """Replace each value x with -exp(x)."""


@dataclass(eq=False, repr=False)
class Multiply:
    """Multiply a range of rows by a factor."""

    factor: Formula
    first_row: Operand = 0
    rows: Operand | None = None
    """None for all the rest."""


@dataclass(eq=False, repr=False)
class Gather:
    """Regroup an axis that consists of `groups` runs, each divided in the proportions `shares`.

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
    """The number of leading entries that stay in place."""


@dataclass(eq=False, repr=False)
class KeepRows:
    """Keep a range of rows."""

    start: Operand = 0
    stop: Operand | None = None


@dataclass(eq=False, repr=False)
class PadRows:
    """Append rows of zeros until there are `rows`."""

    rows: Formula


@dataclass(eq=False, repr=False)
class Reshape:
    """Split the first axis into `parts` equal parts."""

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


@dataclass(eq=False, repr=False)
class Rename:
    """Replace a pattern in a tensor's name."""

    pattern: str
    replacement: str


@dataclass(eq=False, repr=False)
class Renumber:
    """Replace the number that the pattern matches with `number`, in which LAYER is the old one."""

    pattern: str
    number: Formula


@dataclass(eq=False, repr=False)
class Drop:
    """Leave the matching tensors out of the GGUF."""

    pattern: str
    reason: str
    when: Formula = ALWAYS
    unless_present: str = ""
    """Keep the tensor if any tensor's name matches this pattern."""


@dataclass(eq=False, repr=False)
class StackTensors:
    """Stack the tensors whose names differ only in the `.NUMBER` that the pattern matches."""

    pattern: str


@dataclass(eq=False, repr=False)
class Rewrite:
    """Turn each matching tensor into one or more, each with a name and steps."""

    pattern: str
    outputs: tuple[tuple[str, tuple[Step, ...]], ...]
    """For each tensor that it becomes: what replaces the pattern in its name, and the steps."""
    when: Formula = ALWAYS


def change(pattern: str, *steps: Step, when: Formula = ALWAYS) -> Rewrite:
    """Apply steps to the matching tensors, and keep their names."""
    return Rewrite(pattern, ((r"\g<0>", steps),), when)


@dataclass(eq=False, repr=False)
class IntoKey:
    """Store a tensor of one value per block as an array in the metadata."""

    pattern: str
    key: str


@dataclass(eq=False, repr=False)
class AnswerHead:
    """Make a reranker's classifier from the output matrix's rows for these tokens."""

    tokens: tuple[str, ...]


@dataclass(eq=False, repr=False)
class TokenRow:
    """Store a matrix's row for an added token as the tensor `name`."""

    pattern: str
    token: str
    name: str
    required: Formula = NEVER
    """Otherwise it is expected only if the GGUF has it."""


@dataclass(eq=False, repr=False)
class Generate:
    """Compute a tensor from the config, if `values` is known."""

    name: str
    values: Formula


@dataclass(eq=False, repr=False)
class Expect:
    """The value that a key should have, if it is known. Replaces an earlier one for that key."""

    key: Key
    value: Formula
    unset: Operand | None = None
    """What llama.cpp does where the key is absent or 0, if the key's default does not say."""
    if_stored: bool = False
    """Compare the key only if the file has it: converters omit it, or llama.cpp derives it."""


@dataclass(eq=False, repr=False)
class Windows:
    """The blocks in which the config asks for sliding-window attention. The last part counts."""

    blocks: Formula
    size: Formula


@dataclass(eq=False, repr=False)
class Fixed:
    """A config setting that llama.cpp hard-codes for the architecture.

    A field of transformers' config class needs no part if llama.cpp has its default.
    """

    option: Formula
    value: Operand
    """What llama.cpp computes with. Both are compared block by block."""


@dataclass(eq=False, repr=False)
class Unsupported:
    """Something that a config can ask for, and that llama.cpp computes otherwise."""

    name: str
    """The setting to name."""
    when: Formula
    reason: str
    """A clause that says what each side does."""


@dataclass(eq=False, repr=False)
class Unused:
    """Config settings that need no comparison, or GGUF tensors that neither side computes with.

    The pattern must match a whole name.
    """

    pattern: str
    when: Formula = ALWAYS


@dataclass(eq=False, repr=False)
class Note:
    """A difference that changes no likeliest token within the context. A later one of the same
    name replaces it."""

    name: str
    when: Formula
    text: str = ""


@dataclass(frozen=True)
class FixedFlag:
    """A tokenizer flag that the converter hard-codes, whatever the checkpoint says."""

    key: str
    value: bool


Part = (
    Rename
    | Renumber
    | Drop
    | StackTensors
    | Rewrite
    | IntoKey
    | AnswerHead
    | TokenRow
    | Generate
    | Expect
    | Windows
    | Fixed
    | Unsupported
    | Unused
    | Note
    | FixedFlag
)
Parts = Part | tuple["Parts", ...]
_Kind = TypeVar("_Kind")


@dataclass(eq=False, repr=False)
class Conversion:
    """What the converter does to the tensors and the config of a checkpoint."""

    parts: Parts
    known: Formula = ALWAYS
    """Whether the conversion is known. If not, a mismatch may be intended."""
    tried: bool = True
    """Whether it was tested against the converter's output, and not just read from its source."""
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
