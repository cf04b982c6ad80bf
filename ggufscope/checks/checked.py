"""One file of a run: opened, and checked by itself."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ggufscope.checks.findings import finding_of
from ggufscope.checks.results import CheckResult, Skip
from ggufscope.checks.rule import Hit
from ggufscope.checks.runner import check_model, chosen_rules, find_rule, revised, verdict
from ggufscope.checks.settings import Settings
from ggufscope.checks.subject import Context
from ggufscope.errors import FormatError, GGUFScopeError
from ggufscope.formats.header import Tensor
from ggufscope.formats.identify import OldImatrixError
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress

UNREADABLE = "unreadable"

_OF_AN_IMATRIX = ("imatrix", "base-model", "unused-experts", "non-finite")


class Checked(NamedTuple):
    result: CheckResult
    tensors: Mapping[str, Tensor]
    """By name, for the model map. Empty unless they were asked for."""
    settings: Settings
    """With the overrides for this file."""
    kind: Kind | None = None


def open_or_fail(name: str | os.PathLike[str], settings: Settings) -> Model | Checked:
    try:
        # Rules read data in their own order, and need the length, so a pipe is spooled.
        return Model.open(name, rereadable=settings.data is not False)
    except FormatError as error:
        return unreadable(error, settings)


def check_open(model: Model, settings: Settings, progress: Progress, context: Context) -> Checked:
    result = check_model(model, settings, progress, context)
    return Checked(result, model.tensors_by_name, settings, model.kind)


def unreadable(
    error: GGUFScopeError, settings: Settings, reason: str = "the file could not be read"
) -> Checked:
    is_sound = isinstance(error, OldImatrixError)
    hit = Hit(error.cause, error.remedy, "note" if is_sound else None, offset=error.offset)
    findings = [finding_of(find_rule(UNREADABLE), hit, None)]
    reason = "the older format is not read" if is_sound else reason
    skipped = [
        Skip(rule.name, reason)
        for rule in chosen_rules(settings)
        if rule.name in settings.gates or not rule.on_request
        if rule.name != UNREADABLE
        if not is_sound or rule.name in (*_OF_AN_IMATRIX, *settings.gates)
    ]
    once = settings if is_sound else replace(settings, require_complete=False)  # it fails already
    return Checked(verdict(error.source or "ggufscope check", once, findings, skipped), {}, once)


def with_result(one: Checked, changed: CheckResult) -> Checked:
    return one._replace(result=revised(changed, one.settings))
