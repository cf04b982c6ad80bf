"""See what is in a GGUF model file, and whether it is sound.

The names in `__all__` are the public library. Every submodule is private.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from ggufscope.errors import GGUFScopeError
from ggufscope.version import __version__

__all__ = [
    "CheckResult",
    "CheckResults",
    "DiffItem",
    "DiffResult",
    "DiffResults",
    "Finding",
    "FixResult",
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
    "fix",
    "memory",
    "open",
    "rotate",
]

if TYPE_CHECKING:
    from ggufscope.api import ModelFile, find, memory, open
    from ggufscope.checks.library import check
    from ggufscope.checks.results import CheckResult, CheckResults, Finding, Skip
    from ggufscope.compare.release import DiffResults
    from ggufscope.compare.results import DiffItem, DiffResult
    from ggufscope.compare.sources import diff
    from ggufscope.describe.grouping import Group
    from ggufscope.describe.memory.estimate import MemoryResult
    from ggufscope.describe.rope.explanation import RopeResult
    from ggufscope.describe.rope.rotation import rotate
    from ggufscope.describe.summary import Summary
    from ggufscope.fixes.results import FixResult
    from ggufscope.fixes.run import fix
    from ggufscope.formats.header import Tensor
    from ggufscope.model.problems import Problem
    from ggufscope.values.statistics import Statistics
else:
    # Each name loads on first use: every command imports this module, and `check` and `diff`
    # take about as long to load as all that `open` needs.
    _MODULES = {
        "ggufscope.api": ("ModelFile", "find", "memory", "open"),
        "ggufscope.checks.results": ("CheckResult", "CheckResults", "Finding", "Skip"),
        "ggufscope.checks.library": ("check",),
        "ggufscope.compare.release": ("DiffResults",),
        "ggufscope.compare.results": ("DiffItem", "DiffResult"),
        "ggufscope.compare.sources": ("diff",),
        "ggufscope.describe.grouping": ("Group",),
        "ggufscope.describe.memory.estimate": ("MemoryResult",),
        "ggufscope.describe.rope.explanation": ("RopeResult",),
        "ggufscope.describe.rope.rotation": ("rotate",),
        "ggufscope.describe.summary": ("Summary",),
        "ggufscope.fixes.results": ("FixResult",),
        "ggufscope.fixes.run": ("fix",),
        "ggufscope.formats.header": ("Tensor",),
        "ggufscope.model.problems": ("Problem",),
        "ggufscope.values.statistics": ("Statistics",),
    }

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(import_module(module), name)
                _show_records_in_notebooks()
                return globals()[name]
        raise AttributeError(f"module 'ggufscope' has no attribute {name!r}")

    def _show_records_in_notebooks() -> None:
        """Give each loaded public class a `_repr_html_`, which its own layer could not write."""
        for module, names in _MODULES.items():
            for found in (getattr(sys.modules.get(module), name, None) for name in names):
                if isinstance(found, type) and not hasattr(found, "_repr_html_"):
                    found._repr_html_ = _record_html

    def _record_html(record: object) -> str:
        return import_module("ggufscope.notebook").record_html(record)

    def __dir__() -> list[str]:
        return __all__
