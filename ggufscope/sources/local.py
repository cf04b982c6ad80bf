"""A file on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from ggufscope.errors import SourceError
from ggufscope.sources.base import Source, changed, named_errors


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
