"""`ggufscope.check`: the pipeline of the command, for programs."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from ggufscope.checks.config import read_config, with_options
from ggufscope.checks.pipeline import Run, run_check
from ggufscope.checks.results import CheckResult, CheckResults, errors_first, worst
from ggufscope.checks.settings import Settings
from ggufscope.errors import UsageError
from ggufscope.sources.names import display_name

_Name = str | os.PathLike[str]


def check(
    source: _Name | Iterable[_Name],
    *,
    strict: bool | None = None,
    data: bool | None = None,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    expect: Mapping[str, object] | Iterable[str] | None = None,
    max_size: int | str | None = None,
    require_complete: bool | None = None,
    render: bool | None = None,
    base: _Name | None = None,
    reference: _Name | None = None,
    checksums: _Name | None = None,
    exclude: Iterable[str] = (),
    baseline: _Name | None = None,
    config: _Name | None = None,
    llama_cpp: _Name | None = None,
) -> CheckResult:
    """Check models, as `ggufscope check` does with the flags of the same names.

    A folder, repo or list gives a `CheckResults`, which has each model's result in `models`. A
    settings file is read only if `config` names it. A damaged file is a finding. Raises
    GGUFScopeError if the request is wrong, or if no source can be opened.
    """
    settings = with_options(
        Settings() if config is None else replace(read_config(Path(config)), config=Path(config)),
        strict=strict,
        data=data,
        select=select,
        ignore=ignore,
        expect=expect or {},
        max_size=max_size,
        require_complete=require_complete,
        render=render,
        exclude=exclude,
        baseline=baseline,
        base=base,
        reference=reference,
        checksums=checksums,
        llama_cpp=llama_cpp,
    )
    given = [source] if isinstance(source, str | os.PathLike) else source
    if not (names := [os.fspath(name) for name in given]):
        raise UsageError("the list of sources is empty", remedy="Name a model or a folder.")
    run = run_check(names, settings)
    for error in run.errors:
        if isinstance(error, UsageError) or len(run.source_errors) == len(run.checked):
            raise error
    is_one_model = isinstance(source, str | os.PathLike) and run.names == names
    return run.results[0] if is_one_model else _combined(run, names)


def _combined(run: Run, names: list[str]) -> CheckResults:
    models = run.results
    findings = errors_first(finding for model in models for finding in model.findings)
    skipped = tuple(dict.fromkeys(skip for model in models for skip in model.skipped))
    reported = {finding.rule for finding in findings} | {skip.rule for skip in skipped}
    passed = dict.fromkeys(rule for m in models for rule in m.passed if rule not in reported)
    unused = dict.fromkeys(
        rule for m in models for rule in m.not_applicable if rule not in reported
    )
    return CheckResults(
        source=", ".join(map(display_name, names)),
        ok=run.ok,
        findings=findings,
        skipped=skipped,
        passed=tuple(passed),
        not_applicable=tuple(rule for rule in unused if rule not in passed),
        complete=all(model.complete for model in models),
        unselected=tuple(dict.fromkeys(rule for model in models for rule in model.unselected)),
        verdict=worst(model.verdict for model in models),
        fix_command=run.fix_command,
        models=tuple(models),
        siblings=tuple(map(tuple, run.siblings)),
        excluded=tuple(run.excluded),
    )
