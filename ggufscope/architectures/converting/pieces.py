"""Every piece of a conversion under one name, for a record's `lambda: cv.conversion(cv.SILU)`.

Only `diff` calls those, so nothing is imported until a piece is asked for.
"""

# ruff: noqa: F403
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ggufscope.architectures.converting.common import *
    from ggufscope.architectures.converting.encoders import *
    from ggufscope.architectures.converting.gemma import *
    from ggufscope.architectures.converting.latent import *
    from ggufscope.architectures.converting.lineages import *
    from ggufscope.architectures.converting.recurrent import *
    from ggufscope.architectures.converting.rope import *
else:

    def __getattr__(name: str) -> object:
        homes = ("common", "rope", "recurrent", "lineages", "gemma", "latent", "encoders")
        for home in () if name.startswith("_") else homes:
            if name in (found := vars(import_module(f"{__package__}.{home}"))):
                return found[name]
        raise AttributeError(name)
