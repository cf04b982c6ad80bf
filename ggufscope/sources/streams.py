"""Standard input and other pipes."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, UnsupportedOperation
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import cast

from ggufscope.errors import MissingSourceError, SourceError, UsageError
from ggufscope.sources.base import Source, changed, named_errors
from ggufscope.sources.names import STDIN

_CHUNK = 2**20


class _Stream(Source):
    """A source that is one open file, with nothing beside it."""

    def __init__(self, stream: BufferedIOBase, name: str) -> None:
        self.name = name
        self.filename = Path(name).name
        self.size = None
        self._stream = stream
        self._lock = Lock()

    def sibling(self, filename: str) -> Source:
        raise MissingSourceError(
            "a pipe has no files beside it", source=self.name, remedy="Name the file instead."
        )

    def close(self) -> None:
        if self.name != STDIN:
            self._stream.close()


class PipeSource(_Stream):
    """Reads forwards. The last read is kept, since the header's read reaches into the data."""

    sequential = True

    def __init__(self, stream: BufferedIOBase, name: str) -> None:
        super().__init__(stream, name)
        self._kept = b""
        self._position = 0
        """How many bytes have been taken from the pipe. `_kept` holds the last of them."""

    def read_up_to(self, offset: int, size: int) -> bytes:
        return self.read_ahead(offset, size, size)

    def read_ahead(self, offset: int, least: int, most: int) -> bytes:
        with self._lock:
            start = offset - (self._position - len(self._kept))
            if not most:
                return b""
            if start < 0:
                raise SourceError(
                    "a pipe cannot go back to bytes that have passed",
                    source=self.name,
                    offset=offset,
                    remedy="Save it to a file, and name that.",
                )
            if offset + least <= self._position:
                return self._kept[start : start + most]
            parts = [self._kept[start:]]
            self._kept = b""
            while self._position < offset and self._take(offset - self._position):
                pass
            while self._position < offset + least and self.size is None:
                parts.append(self._take(offset + most - self._position))
            self._kept = b"".join(parts)
            return self._kept

    def _take(self, most: int) -> bytes:
        """Whatever has arrived, waiting only if nothing has."""
        if self.size is not None:
            return b""
        with named_errors(self.name):
            data = self._stream.read1(min(most, _CHUNK))
        self._position += len(data)
        if not data:
            self.size = self._position
        return data


class SpooledSource(_Stream):
    """A pipe that is copied as it is read, so that it can be read in any order.

    The copy has no name (on Windows it is marked for deletion), so the system removes it however
    the process ends.
    """

    def __init__(self, stream: BufferedIOBase, name: str) -> None:
        super().__init__(stream, name)
        self._copied = 0
        with self._disk_errors():
            self._copy = TemporaryFile(prefix="ggufscope-")  # noqa: SIM115 - held until `close`

    def read_up_to(self, offset: int, size: int) -> bytes:
        return self.read_ahead(offset, size, size)

    def read_ahead(self, offset: int, least: int, most: int) -> bytes:
        with self._lock, self._disk_errors():
            self._copy_until(offset + least)
            self._copy.seek(min(offset, self._copied))
            return self._copy.read(max(0, min(most, self._copied - offset)))

    def finish(self) -> None:
        with self._lock, self._disk_errors():
            self._copy_until(sys.maxsize)

    def close(self) -> None:
        super().close()
        with self._disk_errors():
            self._copy.close()

    def _copy_until(self, end: int) -> None:
        self._copy.seek(self._copied)
        while self._copied < end and self.size is None:
            with named_errors(self.name):
                data = self._stream.read1(_CHUNK)
            self._copied += self._copy.write(data)
            if not data:
                self.size = self._copied

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SourceError(
                f"cannot keep a temporary copy of the pipe: {error.strerror}",
                source=self.name,
                remedy="Set TMPDIR to a folder with room, or name a file instead.",
            ) from None


class RedirectedSource(_Stream):
    """Standard input that is a file, as after `< model.gguf`: it has a size and can seek."""

    size: int

    def __init__(self, stream: BufferedIOBase, name: str) -> None:
        super().__init__(stream, name)
        self._start = stream.tell()
        self._version = self._current_version()
        self.size = max(0, self._version[0] - self._start)

    def read_up_to(self, offset: int, size: int) -> bytes:
        with self._lock, named_errors(self.name):
            if self._current_version() != self._version:
                raise changed(self.name)
            self._stream.seek(self._start + min(offset, self.size))
            return self._stream.read(max(0, min(size, self.size - offset)))

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._stream.fileno())
        return status.st_size, status.st_mtime_ns


def open_stdin(rereadable: bool) -> Source:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError(
            "nothing is piped to standard input",
            source=STDIN,
            remedy="Pipe a model in, or name a file.",
        )
    stream = cast(BufferedIOBase, sys.stdin.buffer)
    if _is_file(stream):
        return RedirectedSource(stream, STDIN)
    return (SpooledSource if rereadable else PipeSource)(stream, STDIN)


def open_pipe(name: str, rereadable: bool) -> Source:
    with named_errors(name):
        stream = Path(name).open("rb")  # noqa: SIM115 - held until the source is closed
    return (SpooledSource if rereadable else PipeSource)(stream, name)


def is_pipe(name: str) -> bool:
    """Whether the path is a named pipe or a device, as the shell's `<(...)` gives."""
    with named_errors(name):
        mode = Path(name).stat().st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)


def _is_file(stream: BufferedIOBase) -> bool:
    # `seekable` will not do: on Windows a pipe claims to be.
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except UnsupportedOperation:
        return False
