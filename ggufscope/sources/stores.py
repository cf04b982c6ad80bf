"""Recognizes the files of Ollama's store and the Hugging Face cache, which must never change."""

import os
import re
from pathlib import Path

_STORED = (
    r"(?s).*/blobs/(sha256[-:])?[0-9a-f]{40,64}(\.incomplete|-partial.*)?"
    r"|.*/(models|datasets|spaces)--[^/]+/(blobs|refs)/.+"
)
_NAMED_BY_SHA256 = (
    r"(?s).*/(?:blobs/sha256[-:]|(?:models|datasets|spaces)--[^/]+/blobs/)([0-9a-f]{64})"
)
_MAX_LINKS = 40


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


def sha256_in_name(path: str | os.PathLike[str]) -> str | None:
    """Return the SHA-256 that a store has named this file by, if it is or leads to such a blob.

    Links are followed one at a time: a repo's blob may itself be a link into the folder that
    repos share, where files are named by another hash of the same length.
    """
    step = Path(path)
    for _ in range(_MAX_LINKS):
        step = Path(os.path.realpath(step.parent), step.name)
        if found := re.fullmatch(_NAMED_BY_SHA256, step.as_posix()):
            return found[1]
        try:
            step = step.parent / step.readlink()
        except OSError:
            break
    return None
