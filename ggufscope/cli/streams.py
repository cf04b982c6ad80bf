"""Standard output, standard error with its progress bar, and output files."""

import errno
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from ggufscope.cli.overwrite import require_replaceable
from ggufscope.errors import GGUFScopeError
from ggufscope.progress import Progress, no_progress
from ggufscope.render.escape import no_ci_commands, visible
from ggufscope.sources.names import display_name
from ggufscope.sources.replacing import renamed_over
from ggufscope.text import shorten

_LINK = re.compile(r"(?i)https?://\S+")
# Those of another process, such as the shell's /proc/$$/fd, or of a thread.
_DESCRIPTORS = re.compile(r"/proc/[0-9]+(?:/task/[0-9]+)?/fd")
# As Linux allows. A longer chain is a loop.
_MAX_LINKS = 40


def tell(kind: str, message: str) -> None:
    """Print one line on standard error, with no password or query in any link."""
    message = _LINK.sub(lambda link: display_name(link[0]), message)
    try:
        print(no_ci_commands(f"{kind}: {visible(message)}"), file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def write_stdout(data: bytes) -> None:
    with stdout_errors():
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


@contextmanager
def stdout_errors() -> Iterator[None]:
    """Report a failed write to standard output. A closed pipe is no error."""
    try:
        yield
    except OSError as error:
        discard(sys.stdout)
        if not reader_left(error):
            cause = "standard output is closed" if error.errno == errno.EBADF else error.strerror
            raise GGUFScopeError(
                f"cannot write the output: {cause}", remedy="Check where it is sent."
            ) from None


def discard(stream: TextIO) -> None:
    """Point a failed stream at the null device, so that flushing it at exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def reader_left(error: OSError) -> bool:
    """Whether a write failed on a closed pipe. Windows reports that as an invalid argument."""
    return isinstance(error, BrokenPipeError) or error.errno == errno.EINVAL


def write_file(path: Path, content: str | bytes, inputs: Iterable[Path | None] = ()) -> None:
    """`replacing`, for what is already in memory. Text is written as UTF-8, line ends as given."""
    with replacing(path, inputs) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing(path: Path, inputs: Iterable[Path | None] = ()) -> Iterator[BinaryIO]:
    """Open a file that appears whole or not at all, and never in place of an input or a model.

    A link stays a link, and a file keeps its permissions. A device, a pipe or an open
    descriptor such as /dev/stdout is written to as it is.
    """
    require_replaceable(path, inputs, npy=True)
    try:
        with _opened(path) as file:
            yield file
    except BrokenPipeError:
        pass
    except OSError as error:
        raise GGUFScopeError(
            f"cannot write it: {error.strerror}",
            source=str(path),
            remedy="Name a file that you may write, in a folder that exists and has room.",
        ) from None


def _opened(path: Path) -> AbstractContextManager[BinaryIO]:
    for _ in range(_MAX_LINKS):
        if os.path.realpath(path.parent) == os.path.realpath("/dev/fd") and path.exists():
            # Opening it anew would empty a file that the shell opened with >>.
            return os.fdopen(int(path.name), "wb", closefd=False)
        if _DESCRIPTORS.fullmatch(os.path.realpath(path.parent)):
            return path.open("ab")
        if not path.is_symlink():
            return path.open("wb") if path.exists() and not path.is_file() else _renamed_over(path)
        path = path.parent / path.readlink()
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


@contextmanager
def _renamed_over(target: Path) -> Iterator[BinaryIO]:
    with renamed_over(target) as temporary, temporary.open("wb") as file:
        yield file


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(shorten(visible(label), 40), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
