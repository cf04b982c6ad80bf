"""Files on this machine: one as a source, and all those below a folder."""

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from ggufscope.errors import SourceError
from ggufscope.sources.base import Source, changed, named_errors

_SYSTEM_FOLDERS = {
    "$recycle.bin",
    "#recycle",
    "system volume information",
    "lost+found",
    "__macosx",
}


class LocalSource(Source):
    """Opens the file anew for each read.

    That costs microseconds, lets threads read side by side without `os.pread`, and holds no
    handle: a thousand shards fit any limit on open files, and Windows can delete the file.
    """

    path: Path
    size: int

    def __init__(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        self.name = name or os.fspath(path)
        self._given = Path(path)
        self.path = anchored(self._given)
        self.filename = self.path.name
        with named_errors(self.name):
            status = self.path.stat()
        if self.path.is_dir():
            with named_errors(self.name):
                os.scandir(self.path).close()  # if it cannot be listed, that is the thing to say
            raise SourceError(
                "this is a folder",
                source=self.name,
                remedy="Name a GGUF file in it; `ggufscope ls` lists them.",
            )
        self.size = status.st_size
        self._modified = status.st_mtime_ns

    def read_up_to(self, offset: int, size: int) -> bytes:
        with self._open_at(offset) as file:
            return file.read(max(0, min(size, self.size - offset)))

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with self._open_at(offset) as file:
            self._require(offset, len(buffer), file.readinto(buffer))

    def sibling(self, filename: str) -> "LocalSource":
        return LocalSource(self.path.with_name(filename), str(self._given.with_name(filename)))

    @contextmanager
    def _open_at(self, offset: int) -> Iterator[BufferedReader]:
        with named_errors(self.name), self.path.open("rb") as file:
            status = os.fstat(file.fileno())
            if (status.st_size, status.st_mtime_ns) != (self.size, self._modified):
                raise changed(self.name)
            file.seek(min(offset, self.size))
            yield file


def anchored(path: Path) -> Path:
    """A path that leads to the same file after the working folder changes."""
    try:
        return path.absolute()
    except OSError:  # the working folder has been deleted
        return path


def walk(folder: Path) -> Iterator[Path]:
    """Regular files and broken links, in order of name. Links are followed, each folder once.

    Hidden files and folders below `folder` are passed over.
    A folder that cannot be listed is given too, so that it is not passed over in silence.
    """
    seen: set[Hashable] = set()
    waiting = [folder]
    while waiting:
        current = waiting.pop()
        if (key := identity(current)) in seen:
            continue
        seen.add(key)
        try:
            with os.scandir(current) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError:
            yield current
            continue
        below = []
        for entry in entries:
            if is_hidden(entry.name):
                continue
            path = current / entry.name
            # These never raise, where their pathlib twins do.
            if os.path.isdir(path):  # noqa: PTH112
                below.append(path)
            elif os.path.isfile(path) or not os.path.exists(path):  # noqa: PTH110, PTH113
                yield path
        waiting += reversed(below)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is hidden, or belongs to the system, as a trash folder does."""
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def identity(path: str | os.PathLike[str]) -> Hashable:
    """Equal for two paths that lead to the same file."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return _real_path(path)
    # Some network drives give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else _real_path(path)


def _real_path(path: str | os.PathLike[str]) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):  # the working folder is gone, or this can be no path
        return os.fspath(path)
