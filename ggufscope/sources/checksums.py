"""SHA-256 checksums: those of a source's bytes, of a `sha256sum` file, and of a Hub repo."""

import hashlib
import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import takewhile
from typing import NamedTuple

from ggufscope.errors import UsageError
from ggufscope.progress import Progress, no_progress
from ggufscope.sources.base import Source, no_stale_copies
from ggufscope.sources.names import display_name, may_be_on_hub
from ggufscope.sources.resolve import is_local_folder, open_source
from ggufscope.sources.threads import REMOTE_THREADS, thread_map

# Room for 100,000 files, the most that the Hub advises for a repo.
MAX_LIST_BYTES = 2**24
_CHUNK_BYTES = 2**22

_HEX = r"(?P<sha256>[0-9a-f]{64})"
_LINES = (
    # sha256sum and shasum. PowerShell's Get-FileHash puts the algorithm first.
    rf"(?i)(?P<escaped>\\)?(?:sha256\s++)?{_HEX}(?:\s++\*?(?P<name>.+))?",
    # sha256sum --tag, the BSDs' sha256, and openssl.
    rf"(?i)(?P<escaped>\\)?sha2?-?256 ?\((?P<name>.+)\) ?= ?{_HEX}",
)
_CERTUTIL_TITLE = r"(?m)^SHA256 hash of (.+):\n([0-9a-f]{64})$"
_SUFFIX = r"(?i)\.sha256(sum)?(\.txt)?$"
_MAKE = "Make one with `sha256sum *.gguf` or `ggufscope ls --hash`, or name an hf:// repo."


def file_chunks(source: Source, progress: Progress = no_progress) -> Iterator[bytes]:
    """Yield the whole file in order. The next chunks are read while the caller hashes this one."""
    if (size := source.size) is None:
        raise UsageError("its length is not known", source=source.name, remedy="Download it first.")

    def read(offset: int) -> bytes:
        return source.read_at(offset, min(_CHUNK_BYTES, size - offset))

    offsets = range(0, size, _CHUNK_BYTES)
    threads = 1 if len(offsets) < 2 else REMOTE_THREADS if source.remote else 2
    with closing(thread_map(read, offsets, threads)) as chunks:
        for offset, chunk in zip(offsets, chunks, strict=True):
            yield chunk
            progress(offset + len(chunk), size)


def sha256_of(source: Source, progress: Progress = no_progress) -> str:
    digest = hashlib.sha256()
    for chunk in file_chunks(source, progress):
        digest.update(chunk)
    return digest.hexdigest()


class Checksum(NamedTuple):
    path: str
    """As listed. Empty for a checksum that stands alone."""
    sha256: str


class ChecksumList:
    """Finds a file by its name, and among those of one name by the folders above it."""

    def __init__(self, name: str, entries: Iterable[Checksum]) -> None:
        self.name = name
        self.entries = tuple(dict.fromkeys(entries))
        self._by_filename: dict[str, list[Checksum]] = defaultdict(list)
        for entry in self.entries:
            self._by_filename[_parts(entry.path)[0]].append(entry)

    def for_file(self, path: str) -> list[Checksum]:
        """Return the entries that fit the path best. There are several only if they tie."""
        parts = _parts(path)

        def shared_folders(entry: Checksum) -> tuple[int, bool]:
            listed = _parts(entry.path)
            shared = sum(takewhile(bool, map(str.__eq__, parts, listed)))
            return shared, shared == len(listed)

        entries = self._by_filename.get(parts[0], [])
        best = max(map(shared_folders, entries), default=None)
        return [entry for entry in entries if shared_folders(entry) == best]

    def with_sha256(self, sha256: str) -> Checksum | None:
        return next((entry for entry in self.entries if entry.sha256 == sha256), None)


def _parts(path: str) -> list[str]:
    """The file's name, then each folder above it. macOS may store an accent as two characters."""
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return [part for part in reversed(parts) if part != "."] or [""]


@no_stale_copies()
def read_checksums(name: str | os.PathLike[str]) -> ChecksumList:
    """Read a checksum file from any source, or a Hub repo's listing."""
    shown = display_name(name)
    if is_local_folder(name):
        raise UsageError("--checksums needs a file, not a folder", source=shown, remedy=_MAKE)
    if may_be_on_hub(name):
        from ggufscope.sources.hub import repo_checksums

        if (by_path := repo_checksums(os.fspath(name))) is not None:
            return ChecksumList(shown, map(Checksum._make, by_path.items()))
    with closing(open_source(name)) as source:
        data = source.read_ahead(0, MAX_LIST_BYTES + 1, MAX_LIST_BYTES + 1)
    if len(data) > MAX_LIST_BYTES:
        cause = f"at over {MAX_LIST_BYTES:,} bytes, it is too large for a list of checksums"
        raise UsageError(cause, source=shown, remedy=_MAKE)
    text = data.decode(json.detect_encoding(data), "replace")
    beside, is_named = re.subn(_SUFFIX, "", source.filename)
    entries = list(_parse(text, shown, beside if is_named else ""))
    if not entries:
        raise UsageError("it has no SHA-256 checksum", source=shown, remedy=_MAKE)
    return ChecksumList(shown, entries)


def _parse(text: str, source: str, default_path: str) -> Iterator[Checksum]:
    """Other lines are passed over, as by sha256sum. A file on such a line is then not listed."""
    text = re.sub(_CERTUTIL_TITLE, r"\n\2  \1", re.sub(r"\r\n?|\0", "\n", text))
    seen: dict[str, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        for found in filter(None, (re.fullmatch(form, line.strip()) for form in _LINES)):
            path, sha256 = found["name"] or "-", found["sha256"].lower()
            if found["escaped"]:
                path = re.sub(r"\\(.)", lambda m: {"n": "\n", "r": "\r"}.get(m[1], m[1]), path)
            path = default_path if path == "-" else path
            if path and seen.setdefault(path, sha256) != sha256:
                cause = f"line {number:,} gives {path} a second, different checksum"
                raise UsageError(
                    cause, source=source, remedy="Delete the line that is out of date."
                )
            yield Checksum(path, sha256)
