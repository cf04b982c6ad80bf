"""From what the user typed to a source."""

import os

from ggufscope.sources.base import Source
from ggufscope.sources.local import LocalSource
from ggufscope.sources.streams import STDIN, is_pipe, open_pipe, open_stdin


def open_source(name: str | os.PathLike[str], rereadable: bool = False) -> Source:
    """With `rereadable`, a pipe is copied to a temporary file, to be read in any order."""
    if name in (STDIN, "/dev/stdin"):
        return open_stdin(rereadable)
    path = os.fspath(name)
    return open_pipe(path, rereadable) if is_pipe(path) else LocalSource(path)
