"""One run of `check`, over any number of names. A file that cannot be read is a finding."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from ggufscope.checks.baseline import Baseline
from ggufscope.checks.checked import Checked, check_open, open_or_fail, unreadable, with_result
from ggufscope.checks.release.context import open_context
from ggufscope.checks.release.round import Round
from ggufscope.checks.results import CheckResult
from ggufscope.checks.runner import chosen_rules
from ggufscope.checks.settings import Settings, matches, split_names
from ggufscope.checks.settings_file import expectations
from ggufscope.errors import GGUFScopeError, MissingSourceError, UsageError
from ggufscope.model.discovery import distinct_models, find_models
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress, no_progress
from ggufscope.sizes import parse_size
from ggufscope.sources.names import display_name

_COMPANION_KEYS = ("adapter.", "clip.", "controlvector.", "imatrix.")


@dataclass(slots=True)
class Run:
    checked: list[Checked] = field(default_factory=list)
    """Every source that was not excluded, those that could not be had last."""
    names: list[str] = field(default_factory=list)
    errors: list[GGUFScopeError] = field(default_factory=list)
    """Why sources could not be had."""
    excluded: list[str] = field(default_factory=list)
    siblings: list[list[str]] = field(default_factory=list)
    """The sources that were compared as quants of one model, widest type first."""
    given: list[Path | None] = field(default_factory=list)
    """The files of a reference checkpoint, which no report may replace."""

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
    typed = list(sources)
    run = _expand(typed, settings)
    with open_context(settings) as context:
        made = Round(run.names, settings, context, progress_of, keep_tensors)
        run.checked, run.siblings = made.check_all(set(typed)), made.siblings
        if context.reference and not isinstance(context.reference, Model):
            run.given = [source.path for source in context.reference.sources]
    run.errors += made.errors
    run.errors += _idle_gates(run, settings)
    if any(one.kind is Kind.MODEL for one in run.checked):
        run.checked = [_beside_models(one) for one in run.checked]
    if baseline:
        run.checked = [with_result(one, baseline.applied(one.result)) for one in run.checked]
    run.checked += [unreadable(error, settings) for error in run.errors]
    return run


def check_source(
    name: str | os.PathLike[str], settings: Settings, progress: Progress = no_progress
) -> Checked:
    """Raises SourceError if the bytes cannot be had at all."""
    chosen_rules(settings)
    with open_context(settings) as context:
        if isinstance(model := open_or_fail(name, settings), Checked):
            return model
        with model:
            one = check_open(model, settings, progress, context)
    for error in _idle_gates(Run([one]), settings):
        raise error
    return one


def _idle_gates(run: Run, settings: Settings) -> list[GGUFScopeError]:
    """A flag that met no file to hold must not pass for a check that was made."""
    if run.errors or any(one.kind is None and not one.result.ok for one in run.checked):
        return []
    errors: list[GGUFScopeError] = []
    for rule, flag, name, wanted in (
        ("base-model", "--base", settings.base, "a projector, LoRA, control vector or imatrix"),
        ("reference", "--reference", settings.reference, "a quant of it"),
    ):
        held = (one for one in run.checked if one.kind and rule not in one.result.not_applicable)
        if name is not None and next(held, None) is None:
            remedy = f"Name {wanted} too, or leave out {flag}."
            cause = f"no file was held to {display_name(name)}"
            errors.append(UsageError(cause, source=flag, remedy=remedy))
    return errors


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
    return with_result(one, replace(result, findings=kept, passed=passed, not_applicable=idle))


def check(
    source: str | os.PathLike[str],
    *,
    strict: bool = False,
    data: bool | None = None,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    expect: Mapping[str, object] | None = None,
    max_size: int | str | None = None,
    require_complete: bool = False,
    render: bool = True,
    base: str | os.PathLike[str] | None = None,
    reference: str | os.PathLike[str] | None = None,
) -> CheckResult:
    """Check one model, as `ggufscope check --no-config` does with the flags of the same names.

    A damaged file is a finding. Raises GGUFScopeError if the file cannot be had at all.
    """
    settings = Settings(
        strict=strict,
        data=data,
        select=split_names(select),
        ignore=split_names(ignore),
        expect=expectations(expect or {}),
        max_size=None if max_size is None else parse_size(str(max_size), "max_size"),
        require_complete=require_complete,
        base=None if base is None else os.fspath(base),
        reference=None if reference is None else os.fspath(reference),
        render=render,
    )
    return check_source(source, settings).result
