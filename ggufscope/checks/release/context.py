"""Opens the files that `--base` and `--reference` name, and finds the model beside a companion."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ggufscope.checks.settings import Settings
from ggufscope.checks.subject import Context
from ggufscope.errors import UsageError
from ggufscope.model.model import Kind, Model
from ggufscope.sources.folder import is_local_folder

if TYPE_CHECKING:
    from ggufscope.compare.checkpoint.files import Checkpoint


@contextmanager
def open_context(settings: Settings) -> Iterator[Context]:
    """Raises GGUFScopeError if either cannot be had, or is no model."""
    if settings.reference is not None and settings.data is False:
        remedy = "Leave out --reference, or pass --data."
        raise UsageError("--reference compares values, and none are to be read", remedy=remedy)
    with ExitStack() as closing:
        base = None if settings.base is None else _base(settings.base, closing)
        given = None if settings.reference is None else _reference(settings.reference, closing)
        yield Context(base, reference=given)


def _base(name: str, closing: ExitStack) -> Model:
    if is_local_folder(name):
        remedy = "Name the model's GGUF file; any quant of it will do."
        raise UsageError("--base cannot be a folder", source=os.fspath(name), remedy=remedy)
    return _a_model(closing.enter_context(Model.open(name)), "--base")


def _reference(name: str, closing: ExitStack) -> "Model | Checkpoint":
    from ggufscope.compare.checkpoint.files import open_either

    found = open_either(name, closing)
    if isinstance(found, Model) and found.partial:
        remedy = "Put all the shards in one folder."
        raise UsageError("--reference lacks some shards", source=found.source.name, remedy=remedy)
    return _a_model(found, "--reference") if isinstance(found, Model) else found


def _a_model(model: Model, flag: str) -> Model:
    if model.kind.reported is not Kind.MODEL or model.kind is Kind.HEADLESS:
        cause = f"{flag} needs a model, but this file's kind is {model.kind}"
        raise UsageError(cause, source=model.source.name, remedy="Name the model itself.")
    return model


def base_for(
    folder: str, models: Mapping[str, Sequence[str]], named: Sequence[str]
) -> str | Context:
    """The name of a companion's model, or why there is none.

    `models` has one quant of each model, by folder. `named` are those that count wherever they lie.
    """
    beside = models.get(folder) or named
    if len(beside) > 1:
        return Context(why_no_base=f"the run has {len(beside):,} different models beside it")
    return beside[0] if beside else Context()
