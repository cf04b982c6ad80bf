"""What llama.cpp expects of each architecture. The records load only when one is asked for."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from itertools import takewhile
from typing import TYPE_CHECKING

from ggufscope.architectures import families
from ggufscope.architectures.converting import pieces

if TYPE_CHECKING:
    from ggufscope.architectures.converting.record import Conversion
    from ggufscope.architectures.spec import Spec


def spec_for(name: str | None) -> "Spec | None":
    """The record for a value of `general.architecture`, if llama.cpp has that architecture."""
    if not name:
        return None
    # A family's module is mostly named like its members, so the likeliest is loaded first.
    modules = sorted(_modules(), key=lambda module: -_alike(module, name))
    return next(filter(None, (_family(module).get(name) for module in modules)), None)


def conversion_for(name: str | None) -> "Conversion":
    """What llama.cpp's converter does for that architecture, as far as it is known."""
    spec = spec_for(name)
    return spec.conversion() if spec and spec.conversion else pieces.NOT_KNOWN


@cache
def all_specs() -> "Mapping[str, Spec]":
    """Every record, by name."""
    return dict(sorted(entry for module in _modules() for entry in _family(module).items()))


def _alike(one: str, other: str) -> int:
    """How many letters two names start with alike."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))


@cache
def _modules() -> tuple[str, ...]:
    import pkgutil

    return tuple(module.name for module in pkgutil.iter_modules(families.__path__))


@cache
def _family(module: str) -> "Mapping[str, Spec]":
    return {spec.name: spec for spec in import_module(f"{families.__name__}.{module}").SPECS}
