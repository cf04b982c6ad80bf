"""Opens a source or a folder of files by its name. A local one imports no network code."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ggufscope.errors import UsageError
from ggufscope.sources.base import Folder, Source, named_errors
from ggufscope.sources.local import LocalSource, anchored
from ggufscope.sources.names import STDIN, display_name, may_be_on_hub, scheme
from ggufscope.sources.streams import is_pipe, open_pipe, open_stdin

if TYPE_CHECKING:
    from ggufscope.sources.hub import Repo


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


class LocalFolder(Folder):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = anchored(Path(path))

    def filenames(self) -> list[str]:
        with named_errors(self.name):
            return sorted(entry.name for entry in self.path.iterdir() if not entry.is_dir())

    def open(self, filename: str) -> Source:
        return LocalSource(self.path / filename, str(Path(self.name, filename)))


def open_folder(name: str | os.PathLike[str]) -> Folder | None:
    """The folder or Hub repo of that name, or None if the name is anything else."""
    return LocalFolder(name) if is_local_folder(name) else open_hub_repo(name)


def open_hub_repo(name: str | os.PathLike[str], whole: bool = False) -> "Repo | None":
    """The repo, or the folder in a repo, of that name. None if the name is anything else.

    With `whole`, the cache does not stand in for a Hub that is down: it may lack some files.
    """
    if not may_be_on_hub(name):
        return None
    from ggufscope.sources.hub import open_hub_folder
    from ggufscope.sources.hub_names import parse_hub_name

    place = parse_hub_name(os.fspath(name))
    return open_hub_folder(place, os.fspath(name), whole) if place else None


def is_local_folder(name: str | os.PathLike[str]) -> bool:
    return name != STDIN and os.path.isdir(name)  # noqa: PTH112 - Path.is_dir can raise
