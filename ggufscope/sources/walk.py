"""Every file below a local folder."""

import os
from collections.abc import Hashable, Iterator
from pathlib import Path


def walk(folder: Path) -> Iterator[Path]:
    """Regular files and broken links, in order of name. Links are followed, each folder once.

    A folder that cannot be listed is given too, so that it is not passed over in silence.
    """
    seen: set[Hashable] = set()
    waiting = [folder]
    while waiting:
        current = waiting.pop()
        if (key := identity(current)) in seen:
            continue
        seen.add(key)
        try:
            with os.scandir(current) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError:
            yield current
            continue
        below = []
        for entry in entries:
            # macOS leaves a `._` file of attributes beside each file on a foreign disk.
            if entry.name == ".git" or entry.name.startswith("._"):
                continue
            path = current / entry.name
            # These never raise, where their pathlib twins do.
            if os.path.isdir(path):  # noqa: PTH112
                below.append(path)
            elif os.path.isfile(path) or not os.path.exists(path):  # noqa: PTH110, PTH113
                yield path
        waiting += reversed(below)


def identity(path: str | os.PathLike[str]) -> Hashable:
    """Equal for two paths that lead to the same file."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return _real_path(path)
    # Some network drives give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else _real_path(path)


def _real_path(path: str | os.PathLike[str]) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):  # the working folder is gone, or this can be no path
        return os.fspath(path)
