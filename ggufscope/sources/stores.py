"""Recognizes the files of Ollama's store and the Hugging Face cache, which must never change."""

import os
import re
from pathlib import Path

_STORED = (
    r"(?s).*/blobs/(sha256[-:])?[0-9a-f]{40,64}(\.incomplete|-partial.*)?"
    r"|.*/(models|datasets|spaces)--[^/]+/(blobs|refs)/.+"
)


def in_store(path: str | os.PathLike[str], snapshots: bool = True) -> bool:
    """Whether a path leads to a blob, a ref, a manifest or, with `snapshots`, into a snapshot.

    A snapshot holds links to blobs, but real files on a Windows without symbolic links.
    """
    real = Path(os.path.realpath(path))
    if re.fullmatch(_STORED, real.as_posix()):
        return True
    folders = ("manifests", "manifests-v2", *["snapshots"] * snapshots)
    stores = (above.parent for above in real.parents if above.name in folders)
    return any(os.path.isdir(store / "blobs") for store in stores)  # noqa: PTH112 - never raises
