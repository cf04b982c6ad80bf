"""Files that belong together, such as a checkpoint: a local folder or a Hub repo."""

import os
from abc import ABC, abstractmethod
from pathlib import Path

from ggufscope.sources.base import Source, named_errors
from ggufscope.sources.local import LocalSource


class Folder(ABC):
    name: str
    """What to call it in messages and JSON."""

    @abstractmethod
    def filenames(self) -> list[str]:
        """The files at its top level, sorted."""

    @abstractmethod
    def open(self, filename: str) -> Source:
        """One of them. If it is not there, this or the first read raises MissingSourceError."""

    def close(self) -> None:  # noqa: B027 - a local folder holds nothing open
        """Release whatever it and the sources that it opened hold open."""


class LocalFolder(Folder):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = Path(path)

    def filenames(self) -> list[str]:
        with named_errors(self.name):
            return sorted(entry.name for entry in self.path.iterdir() if not entry.is_dir())

    def open(self, filename: str) -> Source:
        return LocalSource(self.path / filename)


def open_folder(name: str | os.PathLike[str]) -> Folder | None:
    """The folder or Hub repo of that name, or None if the name is anything else."""
    return LocalFolder(name) if is_local_folder(name) else None


def is_local_folder(name: str | os.PathLike[str]) -> bool:
    return name != "-" and os.path.isdir(name)  # noqa: PTH112 - Path.is_dir can raise
