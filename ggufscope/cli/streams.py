"""Standard output, standard error, and output files."""

import errno
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ggufscope.errors import GGUFScopeError, UsageError
from ggufscope.formats.identify import MAGIC
from ggufscope.render.escape import visible
from ggufscope.sources.names import display_name

_LINK = re.compile(r"(?i)https?://\S+")
_ANOTHER_NAME = "Choose another name for the output."


def tell(kind: str, message: str) -> None:
    """One line on standard error. A link that it quotes loses its password and query."""
    message = _LINK.sub(lambda link: display_name(link[0]), message)
    print(f"{kind}: {visible(message)}", file=sys.stderr)


def write_stdout(data: bytes) -> None:
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        # What is still buffered must not fail again when Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not _reader_left(error):
            raise GGUFScopeError(
                f"cannot write the output: {error.strerror}", remedy="Check where it is sent."
            ) from None


def _reader_left(error: OSError) -> bool:
    """As when the output is piped to `head`. Windows reports that as an invalid argument."""
    return isinstance(error, BrokenPipeError) or error.errno == errno.EINVAL


@contextmanager
def replacing(path: Path, inputs: Iterable[Path | None] = ()) -> Iterator[BinaryIO]:
    """A file that appears whole or not at all, and never in place of an input or a model."""
    try:
        if path.exists() and not path.is_file():  # a device or a pipe must not be renamed over
            with path.open("wb") as stream:
                yield stream
            return
        _refuse_inputs(path, inputs)
        target = path.resolve()
        temporary = target.with_name(f".ggufscope-{os.urandom(6).hex()}.tmp")
        try:
            with temporary.open("xb") as file:
                yield file
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise GGUFScopeError(
            f"cannot write it: {error.strerror}",
            source=str(path),
            remedy="Name a file in a folder that exists and has room.",
        ) from None


def _refuse_inputs(path: Path, inputs: Iterable[Path | None]) -> None:
    if not path.exists():
        return
    if any(given and given.exists() and path.samefile(given) for given in inputs):
        raise UsageError("it is an input", source=str(path), remedy=_ANOTHER_NAME)
    with path.open("rb") as file:
        if file.read(len(MAGIC)) == MAGIC:
            message = "it is a GGUF file, and ggufscope never writes over one"
            raise UsageError(message, source=str(path), remedy=_ANOTHER_NAME)
