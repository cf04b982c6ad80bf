"""Checks a model by name. A file that cannot be read is a finding like any other."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from ggufscope.checks.findings import finding_of
from ggufscope.checks.results import CheckResult, Skip
from ggufscope.checks.rule import Hit
from ggufscope.checks.runner import check_model, chosen_rules, find_rule, verdict
from ggufscope.checks.settings import Settings
from ggufscope.errors import FormatError, GGUFScopeError
from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model
from ggufscope.progress import Progress, no_progress

UNREADABLE = "unreadable"


class Checked(NamedTuple):
    result: CheckResult
    tensors: Mapping[str, Tensor]
    """By name, for the model map."""


def check_source(
    name: str | os.PathLike[str], settings: Settings, progress: Progress = no_progress
) -> Checked:
    """Raises SourceError if the bytes cannot be had at all."""
    chosen_rules(settings)
    try:
        # Rules read data in their own order, and need the length, so a pipe is spooled.
        model = Model.open(name, rereadable=settings.data is not False)
    except FormatError as error:
        return unreadable(error, settings)
    with model:
        return Checked(check_model(model, settings, progress), model.tensors_by_name)


def unreadable(error: GGUFScopeError, settings: Settings) -> Checked:
    others = [rule.name for rule in chosen_rules(settings) if rule.name != UNREADABLE]
    finding = finding_of(
        find_rule(UNREADABLE), Hit(error.cause, error.remedy, offset=error.offset), None
    )
    skipped = [Skip(name, "the file could not be read") for name in others]
    return Checked(verdict(error.source or "", settings, [finding], skipped), {})
