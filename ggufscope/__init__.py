"""See what is in a GGUF model file, and whether it is sound.

The names in `__all__` are the public library. Every submodule is private.
"""

from typing import TYPE_CHECKING

from ggufscope.version import __version__

__all__ = [
    "CheckResult",
    "Finding",
    "GGUFScopeError",
    "Group",
    "ModelFile",
    "Problem",
    "Skip",
    "Summary",
    "Tensor",
    "__version__",
    "check",
    "open",
]

if TYPE_CHECKING:
    from ggufscope.api import (
        CheckResult,
        Finding,
        GGUFScopeError,
        Group,
        ModelFile,
        Problem,
        Skip,
        Summary,
        Tensor,
        check,
        open,
    )
else:
    # Loaded on first use, so that a command imports only what it needs.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'ggufscope' has no attribute {name!r}")
        from ggufscope import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return __all__
