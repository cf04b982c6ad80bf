"""Writes a local file so that it appears whole or not at all."""

import errno
import os
import signal
import stat
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def renamed_over(target: Path) -> Iterator[Path]:
    """Give an empty hidden file that takes the target's place if the block ends well.

    A target that exists keeps its owner and permissions.
    """
    old = target.stat() if target.exists() else None
    if old and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    temporary = target.parent / _temporary_name(target, os.urandom(6).hex())
    with _removed_afterwards(temporary):
        temporary.touch(0o600 if old else 0o666, exist_ok=False)
        yield temporary
        if old:
            _copy_access(old, temporary)
        temporary.replace(target)


def remove_leftovers(target: Path) -> None:
    """Delete the temporary files that killed processes left while they wrote this target."""
    for leftover in target.parent.glob(_temporary_name(target, "*")):
        with suppress(OSError):
            leftover.unlink()


def _temporary_name(target: Path, unique: str) -> str:
    return f".ggufscope-{zlib.crc32(os.fsencode(target.name)):08x}-{unique}.tmp"


def _copy_access(old: os.stat_result, path: Path) -> None:
    """Copy the owner and permissions, as far as this user and file system allow."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))


@contextmanager
def _removed_afterwards(path: Path) -> Iterator[None]:
    """Remove the file at the end, even if a signal ends the process and no `finally` runs."""

    def end(number: int, frame: object) -> None:
        with suppress(OSError):
            path.unlink()
        handler = before[number]
        signal.signal(number, handler)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    endings = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    before = {
        int(number): signal.getsignal(number)
        for number in endings
        if is_main and signal.getsignal(number) is not signal.SIG_IGN  # as under nohup
    }
    try:
        for number in before:
            signal.signal(number, end)
        yield
    finally:
        path.unlink(missing_ok=True)
        for number, handler in before.items():
            signal.signal(number, handler)
