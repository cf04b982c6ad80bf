"""Decides whether an output may replace the file that is already there.

An output replaces only text, and never an input. Weights come in too many formats to list, and
a damaged file has no magic number, so every binary file is kept.
"""

import codecs
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from ggufscope.errors import UsageError
from ggufscope.sources.local import identity
from ggufscope.sources.names import SHARD_NAME
from ggufscope.sources.stores import in_store

InputPath = str | os.PathLike[str] | None

_SAMPLE_BYTES = 2**16
_NPY_MAGIC = b"\x93NUMPY"
# These patterns are compiled only if an output exists.
# Escape is not among the control characters, since a report may have colours.
_CONTROL = rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]"
_WEIGHTS_NAME = r"(?is).*\.(gguf|ggml|safetensors|pt|pth|ckpt|onnx)(\.part\d+of\d+)?"
_CHECKPOINT_NAME = (
    r"(?is)(.*_)?config\.json|.*\.index\.json|.*\.(jinja|model|tiktoken)|(vocab|merges)\.txt"
    r"|(added_tokens|chat_template|config_sentence_transformers|modules|params"
    r"|special_tokens_map|tekken|tokenizer|vocab)\.json"
)

_inputs: ContextVar[tuple[InputPath, ...]] = ContextVar("inputs", default=())


@contextmanager
def protecting(paths: Iterable[InputPath]) -> Iterator[None]:
    """Keep every output of one command off these files. `main` passes the command's arguments."""
    token = _inputs.set(tuple(paths))
    try:
        yield
    finally:
        _inputs.reset(token)


def protect(*paths: InputPath) -> None:
    """Add inputs that are not on the command line, such as a settings file that was found."""
    _inputs.set((*_inputs.get(), *paths))


def unprotect(path: Path) -> None:
    """Let an input be replaced on purpose, as when a baseline is renewed. Weights stay safe."""
    _inputs.set(tuple(p for p in _inputs.get() if p and identity(p) != identity(path)))


def require_replaceable(path: Path, inputs: Iterable[InputPath] = (), npy: bool = False) -> None:
    """Raise UsageError if the file must be kept. With `npy`, a numpy array may be replaced."""
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file can raise
        return
    if _is_input(path, [*_inputs.get(), *inputs]):
        reason = "it is an input"
    elif kind := _kind_to_keep(path, npy):
        reason = f"it is {kind}, and ggufscope never writes over one"
    else:
        return
    raise UsageError(reason, source=str(path), remedy="Choose another name for the output.")


def _is_input(path: Path, inputs: Iterable[InputPath]) -> bool:
    with suppress(AttributeError, OSError, ValueError):  # standard input may be closed
        status = os.fstat(sys.stdin.fileno())
        if status.st_ino and os.path.samestat(status, path.stat()):
            return True
    target = identity(path)
    named = dict.fromkeys(Path(name) for name in inputs if name)
    folders = dict.fromkeys(filter(None, map(_checkpoint_folder, named)))
    shard_folders = {one.parent for one in named if SHARD_NAME.fullmatch(one.name)}
    files = [
        *named,
        *(file for folder in folders for file in _checkpoint_files(folder)),
        *(f for folder in shard_folders for f in _listed(folder) if SHARD_NAME.fullmatch(f.name)),
    ]
    return any(identity(file) == target for file in files)


def _checkpoint_folder(path: Path) -> Path | None:
    """Return the folder whose model and checkpoint files an input stands for, if any."""
    if os.path.isdir(path):  # noqa: PTH112
        return path
    return path.parent if path.name.lower().endswith((".safetensors", ".index.json")) else None


def _checkpoint_files(folder: Path) -> Iterator[Path]:
    """A checkpoint reaches one folder down, as to 1_Pooling/config.json."""
    for entry in _listed(folder):
        for file in (entry, *_listed(entry)):
            if re.fullmatch(_WEIGHTS_NAME, file.name) or re.fullmatch(_CHECKPOINT_NAME, file.name):
                yield file


def _listed(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except (OSError, ValueError):
        return []


def _kind_to_keep(path: Path, npy: bool) -> str | None:
    real = Path(os.path.realpath(path))
    if in_store(real, snapshots=bool(re.fullmatch(_CHECKPOINT_NAME, real.name))):
        return "a file of Ollama's store or the Hugging Face cache"
    if re.fullmatch(_WEIGHTS_NAME, path.name) or re.fullmatch(_WEIGHTS_NAME, real.name):
        return "a model file"
    # On macOS and the BSDs, opening /dev/fd/1 duplicates the descriptor, which may be write-only.
    if real.parent == Path("/dev/fd"):
        return None
    try:
        with path.open("rb") as file:
            start = file.read(_SAMPLE_BYTES)
    except OSError:
        return "a file that cannot be read"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # from > in PowerShell
        start = start.decode("utf-16", "replace").encode()
    if re.search(_CONTROL, start) and not (npy and start.startswith(_NPY_MAGIC)):
        return "a model or another binary file"
    return "a model file" if start == b"GGUF" else None
