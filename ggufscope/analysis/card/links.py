"""Links from a card to its files. They are relative, and tell nothing of this machine's folders."""

import os
from collections.abc import Sequence
from pathlib import Path

from ggufscope.sources.base import Source
from ggufscope.sources.folder import is_local_folder
from ggufscope.sources.names import STDIN, may_be_on_hub, scheme


class Linker:
    def __init__(self, sources: Sequence[str], written_to: Path | None) -> None:
        """`sources` are as the user named them, and `written_to` is the card's own file."""
        local = [name for name in sources if scheme(name) is None and name != STDIN]
        self._roots = {
            _absolute(name) if is_local_folder(name) else _absolute(name).parent for name in local
        }
        self._start = _start(self._roots, written_to and _absolute(written_to).parent)

    def link(self, source: Source) -> str | None:
        """None for a pipe or Ollama's store, which have no file to link to."""
        if may_be_on_hub(source.name):
            from ggufscope.sources.hub_names import parse_hub_name

            place = parse_hub_name(source.name)
            return (place and place.path) or source.filename
        if source.remote:
            return source.filename
        if scheme(source.name) or source.path is None:
            return None
        path = _absolute(source.path)
        own = next((folder for folder in path.parents if folder in self._roots), None)
        return Path(os.path.relpath(path, self._start or own)).as_posix() if own else None


def _absolute(name: str | Path) -> Path:
    """Links in the file system are not followed: Hugging Face's cache is made of them."""
    return Path(os.path.abspath(name))  # noqa: PTH100


def _start(roots: set[Path], card: Path | None) -> Path | None:
    """Where links start: at the card's folder if the files are in or beside it, else at theirs.

    None if the roots lie far apart, so that each must stand for itself.
    """
    if card and all(_near(card, root) for root in roots):
        return card
    for root in sorted(roots)[:1]:
        for start in (root, root.parent):
            if all(start in (other, other.parent) for other in roots):
                return start
    return None


def _near(card: Path, root: Path) -> bool:
    """To share only the top of the file system, as /tmp and /models do, is not to be near."""
    beside = card.parent in (root, root.parent) and card.parent.name
    return card == root or bool((card.name and root.is_relative_to(card)) or beside)
