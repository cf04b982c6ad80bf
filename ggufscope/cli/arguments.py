"""Arguments that several commands take, parsers for their values, and wildcards on Windows."""

import glob
import os
import re
from collections.abc import Container, Iterator, Sequence
from typing import Annotated, Any

import typer

from ggufscope.errors import UsageError
from ggufscope.sizes import read_count
from ggufscope.sources.names import scheme

SourceArgument = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A GGUF file or any one of its shards: a path, URL, hf:// or ollama:// name, "
        "or - for standard input.",
    ),
]
MatchOption = Annotated[
    str | None,
    typer.Option("--match", metavar="REGEX", help="Only the tensors whose names match."),
]

_INDEXES = re.compile(r"([0-9]{1,18})(?:\s*([-:])\s*([0-9]{1,18}))?")


def count_option(*names: str, help: str, most: int, least: int = 1) -> Any:
    """An option of type `int` that also takes `32,768` and `32k`."""

    def parse(given: str | int) -> int:
        count = read_count(str(given))
        if count is None:
            raise typer.BadParameter(f"'{given}' is not a count such as 32768, 32,768 or 32k")
        if not least <= count <= most:
            raise typer.BadParameter(f"{given} is not in the range {least:,} to {most:,}")
        return count

    return typer.Option(*names, metavar="N", parser=parse, help=help)


def parse_indexes(text: str, flag: str, count: int) -> list[int]:
    """`1,84,9`, `0-9` (both ends included) or `0:10` (as in Python), each below `count`."""
    indexes: list[int] = []
    for item in text.strip().rstrip(",").split(","):
        parts = _INDEXES.fullmatch(item.strip())
        if not parts:
            raise UsageError(
                f"{flag}: '{item}' is not an index or a range",
                remedy="Write them as 1,84,9 or 0-9.",
            )
        span = range(int(parts[1]), int(parts[3] or parts[1]) + (parts[2] != ":"))
        if not span:
            raise UsageError(f"{flag}: {item} is empty", remedy="Put the smaller number first.")
        if span[-1] >= count:
            remedy = f"Choose from 0 to {count - 1}." if count else "There is nothing to choose."
            raise UsageError(f"{flag}: {item} is out of range", remedy=remedy)
        indexes += span
    return indexes


def expand(arguments: Sequence[str], options_with_values: Container[str]) -> Iterator[str]:
    """An option's value keeps its wildcards: quotes, which would protect it, never reach us."""
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if argument.startswith("-") or scheme(argument):
            yield argument
            continue
        name = os.path.expanduser(argument)  # noqa: PTH111 - Path would also change the slashes
        if before.lower() in options_with_values:
            yield name
        else:
            # Brackets are ordinary characters in a Windows name.
            yield from sorted(glob.glob(name.replace("[", "[[]"))) or [name]  # noqa: PTH207
