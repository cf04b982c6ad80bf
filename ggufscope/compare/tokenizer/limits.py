"""Text that llama.cpp splits otherwise than the checkpoint, although the GGUF is right."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ggufscope.architectures.builds import LLAMA_CPP_BUILD, OLDER_BUILD
from ggufscope.compare.metadata.items import DiffItem
from ggufscope.text import listing

BUILDS = (OLDER_BUILD, LLAMA_CPP_BUILD)
_NAMED = 3


@dataclass(frozen=True, slots=True)
class Limit:
    """A kind of text that gets other ids. It changes no verdict, and the verdict's line names it.

    The text is rare, or the newer build of llama.cpp gets it right.
    """

    name: str
    """The kind of text, in a few words: "Korean"."""
    message: str
    """What happens to it on each side. No full stop."""
    builds: tuple[str, ...] = BUILDS
    """The builds of llama.cpp that have it. Empty if the cause is that the checkpoint's files
    disagree, and versions of transformers with them."""


Finding = DiffItem | Limit | None


def limits_text(limits: Iterable[Limit]) -> str:
    """Return what follows "matches" in the verdict's line, or "" if there are no limits."""
    by_builds: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for limit in limits:
        by_builds[limit.builds][limit.name] = None
    parts = []
    for builds, names in by_builds.items():
        cause = "its files disagree"
        if builds:
            cause = f"{'limits' if len(names) > 1 else 'a limit'} of llama.cpp "
        parts.append(f"{listing([*names], _NAMED)} ({cause}{' and '.join(builds)})")
    return f", except for {'; '.join(parts)}" if parts else ""
