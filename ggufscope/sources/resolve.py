"""Opens a source by its name. A local file imports no code for the other kinds of source."""

import os
from pathlib import Path

from ggufscope.errors import UsageError
from ggufscope.sources.base import Source
from ggufscope.sources.local import LocalSource
from ggufscope.sources.names import STDIN, display_name, may_be_on_hub, scheme
from ggufscope.sources.streams import is_pipe, open_pipe, open_stdin


def open_source(name: str | os.PathLike[str], rereadable: bool = False) -> Source:
    """With `rereadable`, a pipe is copied to a temporary file, to be read in any order."""
    text = os.fspath(name)
    if name in (STDIN, "/dev/stdin"):
        return open_stdin(rereadable)
    if may_be_on_hub(name):
        from ggufscope.sources.hub import open_hub_file
        from ggufscope.sources.hub_names import parse_hub_name

        if place := parse_hub_name(text):
            return open_hub_file(place, text)
    match scheme(name):
        case None if Path(text).match("blobs/sha256-*"):
            from ggufscope.sources.ollama import open_blob

            return open_blob(text)
        case None:
            return open_pipe(text, rereadable) if is_pipe(text) else LocalSource(text)
        case "http" | "https":
            from ggufscope.sources.http import open_url

            return open_url(text)
        case "ollama":
            from ggufscope.sources.ollama import open_ollama

            return open_ollama(text)
        case other:
            raise UsageError(
                f"{other}:// names cannot be read",
                source=display_name(name),
                remedy="Give a path, an https://, hf:// or ollama:// name, or pipe it to -.",
            )
