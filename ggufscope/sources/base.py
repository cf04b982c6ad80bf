"""What every source of bytes provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from ggufscope.errors import MissingSourceError, SourceError

_WINDOWS_INVALID_NAME = 123
_stale_copies = ContextVar("stale_copies", default=True)


class Source(ABC):
    """One file, wherever it is. Reads may come from several threads."""

    name: str
    """What to call it in messages and JSON: as the user typed it, less any secret."""
    filename: str
    """The last part of the name, with no folder."""
    size: int | None
    """Its length in bytes, or None where that cannot be known, as for a pipe."""
    path: Path | None = None
    """Its path, if it is a local file."""
    remote: bool = False
    """Whether each read is a request, so that few large reads beat many small ones."""
    sequential: bool = False
    """Whether it can only be read forwards, once."""
    has_outside_template: bool = False
    """Whether its store formats chats for it, as Ollama does with a template layer."""

    @property
    def title(self) -> str:
        """What a report's heading calls it. There is no local folder in it."""
        return self.filename

    @abstractmethod
    def read_up_to(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset`, or fewer if the file ends first."""

    @abstractmethod
    def sibling(self, filename: str) -> "Source":
        """The file of that name beside this one.

        If there is none, this or the first read raises MissingSourceError.
        """

    def other_shards(self) -> list["Source"]:
        """Return its other shards, in any order, if a store lists them under hashed names."""
        return []

    def read_ahead(self, offset: int, least: int, most: int) -> bytes:
        """Read the header's next bytes: `least` unless the file ends, and `most` if available."""
        return self.read_up_to(offset, most)

    def end_header(self) -> None:  # noqa: B027 - most sources read a header like any other bytes
        """Release what `read_ahead` holds. It will not be called again."""

    def read_at(self, offset: int, size: int) -> bytes:
        """Exactly `size` bytes from `offset`."""
        data = self.read_up_to(offset, size)
        self._require(offset, size, len(data))
        return data

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill a buffer of bytes from `offset`."""
        buffer[:] = self.read_at(offset, len(buffer))

    def finish(self) -> None:  # noqa: B027 - most sources know their size from the start
        """Copy the rest of a pipe that is being spooled, so that `size` is known."""

    def close(self) -> None:  # noqa: B027 - a source that holds nothing open needs nothing here
        """Release whatever is held open."""

    def _require(self, offset: int, wanted: int, got: int) -> None:
        if got < wanted:
            raise SourceError(
                "the file ends before its data does",
                source=self.name,
                offset=offset + got,
                remedy="Download or copy it again.",
            )


class Folder(ABC):
    """Files that belong together, wherever they are."""

    name: str
    """What to call it in messages and JSON."""

    @abstractmethod
    def filenames(self) -> list[str]:
        """The files at its top level, sorted."""

    @abstractmethod
    def open(self, filename: str) -> Source:
        """One of them. Raises MissingSourceError if it is not there."""

    def close(self) -> None:  # noqa: B027 - a local folder holds nothing open
        """Release whatever it and the sources that it opened hold open."""


@contextmanager
def no_stale_copies() -> Iterator[None]:
    """Fail if the Hub is unreachable, in place of reading the local cache's copy.

    A verdict on that copy would say nothing about the file that the Hub serves now.
    """
    token = _stale_copies.set(False)
    try:
        yield
    finally:
        _stale_copies.reset(token)


def stale_copies_allowed() -> bool:
    return _stale_copies.get()


def changed(name: str) -> SourceError:
    return SourceError(
        "the file changed while it was being read",
        source=name,
        remedy="Let whatever is writing it finish, then try again.",
    )


@contextmanager
def named_errors(name: str) -> Iterator[None]:
    """Turn an OSError into a SourceError about the source of that name."""
    try:
        yield
    except OSError as error:
        # Windows calls a name invalid if it has a wildcard, which is one that matched no file.
        is_invalid = getattr(error, "winerror", None) == _WINDOWS_INVALID_NAME
        if is_invalid or isinstance(error, FileNotFoundError | NotADirectoryError):
            raise MissingSourceError(
                "no such file", source=name, remedy="Check the path."
            ) from None
        raise SourceError(
            f"cannot read it: {error.strerror or error}",
            source=name,
            remedy="Check the path and its permissions.",
        ) from None
