"""From what the user typed to a source."""

import os

from ggufscope.sources.base import Source
from ggufscope.sources.local import LocalSource


def open_source(name: str | os.PathLike[str]) -> Source:
    return LocalSource(name)
