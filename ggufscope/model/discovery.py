"""From a folder, a Hub repo or Ollama's store to the models in it, each once."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from ggufscope.errors import GGUFScopeError
from ggufscope.formats.header import MAX_SHARDS
from ggufscope.formats.identify import MAGIC
from ggufscope.formats.reader import read_header
from ggufscope.model.shards import claimed_count, shard_name
from ggufscope.sources.local import LocalSource, identity, is_hidden, walk
from ggufscope.sources.names import OLLAMA, SHARD_NAME, display_name, has_gguf_suffix
from ggufscope.sources.ollama import ollama_models
from ggufscope.sources.resolve import is_local_folder, open_hub_repo

# Backups, and what editors, browsers, huggingface_hub and Ollama leave of an unfinished file.
_LEFTOVER = re.compile(
    r"(?i)(?:~|-partial(?:-[0-9]+)?|[.](?:bak|backup|old|orig|te?mp|swp|part|partial|incomplete"
    r"|(?:cr)?download|downloading|!qb)(?:[.]?[0-9]+)?)$"
)


def find_models(name: str | os.PathLike[str]) -> Iterator[str]:
    """Names that `Model.open` accepts. A name that is no collection gives itself.

    Hidden files and folders, backups and unfinished downloads are found only if they are named.
    """
    if is_local_folder(name):
        yield from _in_folder(Path(name))
    elif name == OLLAMA:
        yield from ollama_models()
    elif repo := open_hub_repo(name, whole=True):
        with closing(repo):
            named = os.fspath(name).split("/")
            for model in repo.models():
                if not any(is_hidden(part) and part not in named for part in model.split("/")):
                    yield model
    else:
        yield os.fspath(name)


def distinct_models(names: Iterable[str]) -> list[str]:
    """The names in order, less repeats of one file and further shards of one set."""
    by_set: dict[Hashable, list[str]] = defaultdict(list)
    for name in names:
        by_set[_set_key(name)].append(name)
    models: dict[Hashable, str] = {}
    for alike in by_set.values():
        if len(alike) > 1 and _stands_alone(alike[0]):
            for name in alike:
                models.setdefault((identity(name),), name)
        else:
            models.setdefault(_files_of(alike[0]), alike[0])
    return list(models.values())


def _in_folder(folder: Path) -> list[str]:
    named, others = [], []
    for path in walk(folder):
        if has_gguf_suffix(path.name) or is_local_folder(path):
            named.append(str(path))
        elif not _LEFTOVER.search(path.name) and _starts_as_gguf(path):
            others.append(str(path))
    # Hugging Face's cache keeps each file under a hash, with a link that has its real name.
    taken = {identity(name) for name in named}
    return sorted(distinct_models([*named, *(n for n in others if identity(n) not in taken)]))


def _starts_as_gguf(path: Path) -> bool:
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(8)
        return start.startswith(MAGIC) and 0 in start  # a version follows, unlike in a README
    except OSError:
        return False


def _shard_parts(name: str) -> re.Match[str] | None:
    parts = SHARD_NAME.fullmatch(display_name(name))
    return (
        parts if parts and 1 <= int(parts["number"]) <= int(parts["count"]) <= MAX_SHARDS else None
    )


def _set_key(name: str) -> Hashable:
    if not (parts := _shard_parts(name)):
        return name
    folder, stem = os.path.split(parts["stem"])
    return identity(folder or "."), stem, parts["count"]


def _files_of(name: str) -> Hashable:
    """Two revisions in Hugging Face's cache are one model only if they share every shard."""
    return tuple(map(identity, _shard_names(name)))


def _shard_names(name: str) -> list[str]:
    """The names of every shard in the set that a name suggests, or else the name alone."""
    if not (parts := _shard_parts(name)):
        return [name]
    count = int(parts["count"])
    return [shard_name(parts["stem"], number, count) for number in range(count)]


def _stands_alone(name: str) -> bool:
    """Whether a local file is only named like a shard, so that opening it reads no other."""
    if not os.path.isfile(name):  # noqa: PTH113 - Path.is_file can raise
        return False
    try:
        return claimed_count(read_header(LocalSource(name))) <= 1
    except GGUFScopeError:
        return False
