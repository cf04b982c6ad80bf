"""See what is in a GGUF model file, and whether it is sound.

The names in `__all__` are the public library. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ggufscope.errors import GGUFScopeError
from ggufscope.version import __version__

__all__ = [
    "CheckResult",
    "DiffItem",
    "DiffResult",
    "Finding",
    "GGUFScopeError",
    "Group",
    "MemoryResult",
    "ModelFile",
    "Problem",
    "RopeResult",
    "Skip",
    "Statistics",
    "Summary",
    "Tensor",
    "__version__",
    "check",
    "diff",
    "find",
    "memory",
    "open",
    "rotate",
]

if TYPE_CHECKING:
    from ggufscope.api import ModelFile, find, memory, open
    from ggufscope.checks.results import CheckResult, Finding, Skip
    from ggufscope.checks.run import check
    from ggufscope.compare.results import DiffItem, DiffResult
    from ggufscope.compare.sources import diff
    from ggufscope.describe.grouping import Group
    from ggufscope.describe.results import MemoryResult, RopeResult
    from ggufscope.describe.rope.rotation import rotate
    from ggufscope.describe.summary import Summary
    from ggufscope.formats.header import Tensor
    from ggufscope.model.problems import Problem
    from ggufscope.values.statistics import Statistics
else:
    # Loaded on first use, so that a command imports only what it needs.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'ggufscope' has no attribute {name!r}")
        return getattr(import_module("ggufscope.api"), name)

    def __dir__() -> list[str]:
        return __all__
