"""Writes fixed files, each whole or not at all. An original is replaced only by a checked copy."""

import errno
import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from ggufscope.errors import GGUFScopeError, UsageError
from ggufscope.formats.reader import read_header
from ggufscope.progress import Progress
from ggufscope.sources.base import Source
from ggufscope.sources.local import LocalSource
from ggufscope.sources.replacing import remove_leftovers, renamed_over
from ggufscope.sources.stores import in_store
from ggufscope.text import byte_size

_CHUNK = 2**24
# What copy_file_range gives where only a plain copy will do.
_NO_KERNEL_COPY = (errno.EXDEV, errno.ENOSYS, errno.EINVAL, errno.EOPNOTSUPP, errno.EPERM)
_AGAIN = "Every original is whole; run it again to finish."


class NewFile(NamedTuple):
    """A file to write: `head`, and then `original` from `start` on."""

    target: Path
    original: Source
    head: bytes = b""
    start: int = 0

    @property
    def size(self) -> int:
        return len(self.head) + max(0, (self.original.size or 0) - self.start)


def require_own_file(source: Source) -> Path:
    """Return the file that `--in-place` would replace, which a link leads to."""
    remedy = "Write a fixed copy with -o DIR."
    if source.path and in_store(source.path):
        cause = "it is in the Hugging Face cache or Ollama's store, where a file's name is its hash"
    elif source.path is None or not isinstance(source, LocalSource):
        cause = "--in-place needs a file on this machine"
    elif not source.path.stat().st_mode & stat.S_IWUSR or not os.access(source.path, os.W_OK):
        cause, remedy = "it is read-only", "Make it writable, or write a fixed copy with -o DIR."
    else:
        return source.path.resolve()
    raise UsageError(cause, source=source.name, remedy=remedy)


def link_notes(files: Sequence[NewFile]) -> list[str]:
    """Say which of the files to be replaced have a second name, which keeps the old file."""
    linked = (file.target.name for file in files if file.target.stat().st_nlink > 1)
    return [f"Other hard links to {name} still lead to the old file." for name in linked]


def write_files(files: Sequence[NewFile], in_place: bool, progress: Progress) -> list[Path]:
    """Write the files in order, and return those written. One that is already right is kept."""
    waiting = [file for file in files if in_place or not _is_written(file)]
    for file in waiting:
        remove_leftovers(file.target)
    _require_room(waiting, in_place)
    total, done = sum(file.size for file in waiting), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, total)

    for file in waiting:
        with _write_errors(file.target):
            file.target.parent.mkdir(parents=True, exist_ok=True)
            with renamed_over(file.target) as temporary:
                _write(file, temporary, in_place, advance)
                _verify(file, temporary)
    return [file.target for file in waiting]


@contextmanager
def _write_errors(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot write it: {error.strerror or error}"
        raise GGUFScopeError(cause, source=str(target), remedy=_AGAIN) from None


def _is_written(file: NewFile) -> bool:
    """Whether an earlier run wrote it. Raises UsageError if some other file has its name."""
    if not os.path.lexists(file.target):
        return False
    if file.target.is_file() and _holds(found := LocalSource(file.target), file):
        shift = file.start - len(file.head)
        places = range(len(file.head), file.size, _CHUNK)
        read = file.original.read_up_to
        if all(found.read_up_to(at, _CHUNK) == read(at + shift, _CHUNK) for at in places):
            return True
    cause = "another file has this name already, and -o replaces none"
    raise UsageError(cause, source=str(file.target), remedy="Delete it, or name another folder.")


def _holds(found: LocalSource, file: NewFile) -> bool:
    return found.size == file.size and found.read_at(0, len(file.head)) == file.head


def _require_room(files: Sequence[NewFile], in_place: bool) -> None:
    """In place, each old file is freed before the next is written."""
    needs, folders = defaultdict(list), {}
    for file in files:
        with _write_errors(file.target):
            folder = next(above for above in file.target.absolute().parents if above.exists())
            device = folder.stat().st_dev
        needs[device].append(file.size)
        folders[device] = folder
    for device, sizes in needs.items():
        need = max(sizes) if in_place else sum(sizes)
        usage = shutil.disk_usage(folders[device])
        if usage.total and usage.free < need:  # some network drives report no size at all
            raise GGUFScopeError(
                f"{byte_size(need)} of free space is needed, and there is {byte_size(usage.free)}",
                source=str(folders[device]),
                remedy="Nothing was written. Free some, or write to another disk with -o DIR.",
            )


def _write(file: NewFile, path: Path, durable: bool, advance: Callable[[int], None]) -> None:
    """With `durable` it is on the disk at the end, so that a power cut cannot lose both copies."""
    with FileIO(path, "r+") as out:
        _write_all(out, file.head)
        advance(len(file.head))
        for count in _copy(file.original, file.start, out):
            advance(count)
        if durable:
            os.fsync(out.fileno())


def _copy(source: Source, offset: int, out: FileIO) -> Iterator[int]:
    """Append the rest of a source, and yield each count of bytes. The kernel does it if it can."""
    end = source.size or 0
    if isinstance(source, LocalSource) and hasattr(os, "copy_file_range"):
        try:
            with FileIO(source.path) as file:
                while offset < end and (
                    count := os.copy_file_range(
                        file.fileno(), out.fileno(), min(_CHUNK, end - offset), offset
                    )
                ):
                    offset += count
                    yield count
        except OSError as error:
            if error.errno not in _NO_KERNEL_COPY:
                raise
    buffer = memoryview(bytearray(min(_CHUNK, max(0, end - offset))))
    for at in range(offset, end, _CHUNK):
        source.read_into(at, part := buffer[: end - at])
        _write_all(out, part)
        yield len(part)


def _write_all(out: FileIO, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[out.write(rest) or 0 :]


def _verify(file: NewFile, path: Path) -> None:
    """Read the new file back: its length, its header, and the end of its data."""
    found, original = LocalSource(path, str(file.target)), file.original
    count = min(2**16, file.size - len(file.head))
    # Reading the original also fails if it has changed since it was planned for.
    last = original.read_at((original.size or 0) - count, count)
    is_same = _holds(found, file) and found.read_at(file.size - count, count) == last
    if is_same and file.head:
        is_same = min(read_header(found).data_offset, file.size) == len(file.head) or not count
    if not is_same:
        cause = "the new file does not read back as it was written"
        raise GGUFScopeError(cause, source=str(file.target), remedy=f"Check the disk. {_AGAIN}")
