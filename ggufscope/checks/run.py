"""One run of `check`, over any number of names. A file that cannot be read is a finding."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ggufscope.checks.baseline import Baseline
from ggufscope.checks.findings import finding_of
from ggufscope.checks.results import CheckResult, Skip
from ggufscope.checks.rule import Hit
from ggufscope.checks.runner import check_model, chosen_rules, find_rule, revised, verdict
from ggufscope.checks.settings import Settings, matches
from ggufscope.errors import FormatError, GGUFScopeError, MissingSourceError, UsageError
from ggufscope.formats.header import Tensor
from ggufscope.formats.identify import OldImatrixError
from ggufscope.model.discovery import distinct_models, find_models
from ggufscope.model.kind import Kind
from ggufscope.model.model import Model
from ggufscope.progress import Progress, no_progress

UNREADABLE = "unreadable"
_COMPANION_KEYS = ("adapter.", "clip.", "controlvector.", "imatrix.")


class Checked(NamedTuple):
    result: CheckResult
    tensors: Mapping[str, Tensor]
    """By name, for the model map. Empty unless they were asked for."""
    settings: Settings
    """With the overrides for this file."""
    kind: Kind | None = None


@dataclass(slots=True)
class Run:
    checked: list[Checked] = field(default_factory=list)
    """Every source that was not excluded, those that could not be had last."""
    names: list[str] = field(default_factory=list)
    errors: list[GGUFScopeError] = field(default_factory=list)
    """Why sources could not be had."""
    excluded: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[CheckResult]:
        return [one.result for one in self.checked]


def check_run(
    sources: Iterable[str],
    settings: Settings,
    progress_of: Callable[[], AbstractContextManager[Progress]] = lambda: nullcontext(no_progress),
    keep_tensors: bool = False,
) -> Run:
    """Raises UsageError if the request is wrong. A source that cannot be had stops no other."""
    chosen_rules(settings)
    baseline = Baseline(settings.baseline) if settings.baseline else None
    run = _expand(sources, settings)
    for name in run.names:
        try:
            with progress_of() as progress:
                one = check_source(name, settings.for_file(name), progress)
            run.checked.append(one if keep_tensors else one._replace(tensors={}))
        except GGUFScopeError as error:
            run.errors.append(error)
    if any(one.kind is Kind.MODEL for one in run.checked):
        run.checked = [_beside_models(one) for one in run.checked]
    if baseline:
        run.checked = [_with(one, baseline.applied(one.result)) for one in run.checked]
    run.checked += [unreadable(error, settings) for error in run.errors]
    return run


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
        result = check_model(model, settings, progress)
        return Checked(result, model.tensors_by_name, settings, model.kind)


def unreadable(error: GGUFScopeError, settings: Settings) -> Checked:
    is_sound = isinstance(error, OldImatrixError)
    hit = Hit(error.cause, error.remedy, "note" if is_sound else None, offset=error.offset)
    findings = [finding_of(find_rule(UNREADABLE), hit, None)]
    skipped = [
        Skip(rule.name, "the file could not be read")
        for rule in chosen_rules(settings)
        if rule.name in settings.gates or not rule.on_request
        if rule.name != UNREADABLE
    ]
    once = settings if is_sound else replace(settings, require_complete=False)  # it fails already
    return Checked(verdict(error.source or "", once, findings, skipped), {}, once)


def _expand(sources: Iterable[str], settings: Settings) -> Run:
    run, names = Run(), []
    for source in sources:
        try:
            if not (found := list(find_models(source))):
                remedy = "Check the name, and that the step that makes the models has run."
                raise MissingSourceError("it holds no GGUF file", source=source, remedy=remedy)
            names += found
        except GGUFScopeError as error:
            run.errors.append(error)
    for name in distinct_models(names):
        (run.excluded if matches(name, settings.exclude) else run.names).append(name)
    if run.excluded and not run.names:
        cause = "every model is excluded, so nothing was checked"
        remedy = "Narrow --exclude, or the exclude setting."
        run.errors.append(UsageError(cause, source=run.excluded[0], remedy=remedy))
    return run


def _beside_models(one: Checked) -> Checked:
    """What is expected of the run's models does not bind a projector or the like beside them."""
    settings, result = one.settings, one.result
    if not (one.kind and one.kind.is_companion and settings.expect):
        return one
    own = {key for override in settings.overrides_of(result.source) for key in override.expect}
    own |= {key for key in settings.expect if key.startswith(_COMPANION_KEYS)}
    kept = tuple(f for f in result.findings if f.rule != "expect" or own & set(f.keys))
    passed = tuple(name for name in result.passed if name != "expect")
    idle = result.not_applicable
    passed, idle = ((*passed, "expect"), idle) if own else (passed, (*idle, "expect"))
    return _with(one, replace(result, findings=kept, passed=passed, not_applicable=idle))


def _with(one: Checked, changed: CheckResult) -> Checked:
    return one._replace(result=revised(changed, one.settings))
