"""What every source of bytes provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ggufscope.errors import MissingSourceError, SourceError


class Source(ABC):
    """One file, wherever it is. Reads may come from several threads."""

    name: str
    """What to call it in messages and JSON: as the user typed it, less any secret."""
    filename: str
    """The last part of the name, with no folder."""
    size: int | None
    """Its length in bytes, or None where that cannot be known, as for a pipe."""
    path: Path | None = None
    """Where it lies, if on this machine."""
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

    def fellows(self) -> list["Source"]:
        """Its other shards, in any order, where a store lists them and their names say nothing."""
        return []

    def read_ahead(self, offset: int, least: int, most: int) -> bytes:
        """The header's next bytes: `least` unless the file ends, and about `most` if at hand."""
        return self.read_up_to(offset, most)

    def end_header(self) -> None:  # noqa: B027 - most sources read a header like any other bytes
        """Told when `read_ahead` will not be called again."""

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


def changed(name: str) -> SourceError:
    return SourceError(
        "the file changed while it was being read",
        source=name,
        remedy="Let whatever is writing it finish, then try again.",
    )


@contextmanager
def named_errors(name: str) -> Iterator[None]:
    """Turns what the operating system raises into errors about the source of that name."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise MissingSourceError("no such file", source=name, remedy="Check the path.") from None
    except OSError as error:
        raise SourceError(
            f"cannot read it: {error.strerror or error}",
            source=name,
            remedy="Check the path and its permissions.",
        ) from None
