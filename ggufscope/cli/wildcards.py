"""Expands `*.gguf` and `~` on Windows, whose shells leave that to the program."""

import glob
import os
from collections.abc import Container, Iterator, Sequence

from ggufscope.sources.names import scheme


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
