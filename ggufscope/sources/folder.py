"""Files that belong together, such as a checkpoint: a local folder or a Hub repo."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ggufscope.sources.base import Folder, Source, named_errors
from ggufscope.sources.local import LocalSource, anchored
from ggufscope.sources.names import STDIN, may_be_on_hub

if TYPE_CHECKING:
    from ggufscope.sources.hub import Repo

__all__ = ["Folder", "LocalFolder", "is_local_folder", "open_folder", "open_hub_repo"]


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
