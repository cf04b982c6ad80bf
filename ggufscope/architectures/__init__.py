"""What llama.cpp expects of each architecture. A record's module loads when it is asked for."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from ggufscope.architectures.index import MODULES

if TYPE_CHECKING:
    from ggufscope.architectures.spec import Spec


def spec_for(name: str | None) -> "Spec | None":
    """The record for a value of `general.architecture`, if llama.cpp has that architecture."""
    return _specs_in(MODULES[name])[name] if name in MODULES else None


@cache
def all_specs() -> "Mapping[str, Spec]":
    """Every record, by name. This loads them all; `index` has the names alone."""
    return {name: _specs_in(MODULES[name])[name] for name in sorted(MODULES)}


@cache
def _specs_in(module: str) -> "Mapping[str, Spec]":
    return {spec.name: spec for spec in import_module(f"{__name__}.families.{module}").SPECS}
