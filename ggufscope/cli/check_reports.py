"""Writes the reports and the baseline of `check`, and keeps them off its inputs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from ggufscope.checks.ci_reports import github_report, is_ci_report, junit_report, sarif_report
from ggufscope.checks.export import COLUMNS, check_json, check_rows
from ggufscope.checks.pipeline import Run
from ggufscope.checks.report import check_document, check_page, usage_blocks
from ggufscope.checks.settings import Settings
from ggufscope.checks.summary import in_brief
from ggufscope.cli.output import Output, file_to_write
from ggufscope.cli.overwrite import require_replaceable, unprotect
from ggufscope.cli.streams import tell
from ggufscope.errors import GGUFScopeError, UsageError
from ggufscope.render.document import Document
from ggufscope.sizes import parse_pair
from ggufscope.sources.local import identity

Format = Literal["table", "markdown", "json", "html", "csv", "github", "junit", "sarif"]


class Reports:
    def __init__(
        self, main: str, path: Path | None, others: Iterable[str], with_map: bool, full: bool
    ) -> None:
        """`main` and `path` are the values of `--format` and `-o`, and `others` of `--report`."""
        asked = [(main, path), *map(_parse_report, others)]
        outputs = [Output(name, None if file == Path("-") else file) for name, file in asked]
        places = [out.path and os.path.realpath(out.path) for out in outputs]
        if twice := [out for out, at in zip(outputs, places, strict=True) if places.count(at) > 1]:
            place = twice[0].path or "standard output"
            raise UsageError(f"two reports would go to {place}", remedy="Give each its own file.")
        # Files come first, so that a closed pipe costs none of them.
        self._outputs = sorted(outputs, key=lambda out: out.path is None)
        self._with_map = with_map
        self._full = full

    @property
    def need_tensors(self) -> bool:
        return self._with_map or any(out.format == "html" for out in self._outputs)

    def require_writable(self, settings: Settings) -> None:
        """Refuse, before the slow work, a report in the place of an input."""
        if settings.update_baseline and settings.baseline is None:
            remedy = "Name it with --baseline FILE, or in the settings."
            raise UsageError("--update-baseline needs a baseline to write", remedy=remedy)
        for path in filter(None, (out.path for out in self._outputs)):
            if settings.baseline and identity(path) == identity(settings.baseline):
                remedy = "Pass --update-baseline to renew it, or give the report another name."
                raise UsageError("it is this run's baseline", source=str(path), remedy=remedy)
            require_replaceable(path)

    def write_refusal(self, error: GGUFScopeError) -> None:
        """Replace the last run's JUnit and SARIF reports, which CI reads whatever the exit code.

        No other file is replaced: a refused run may not know all of its inputs.
        """
        for out in self._outputs:
            with suppress(GGUFScopeError, OSError):
                if out.path and out.format in ("junit", "sarif") and _holds_no_other(out.path):
                    self._write(out, Run(usage_errors=[error]), False, None)

    def write(self, run: Run, settings: Settings, config: Path | None) -> bool:
        """Write every report that can be written, and return whether all were."""
        written = True
        for out in self._outputs:
            try:
                self._write(out, run, settings.strict, config)
            except GGUFScopeError as error:
                tell("error", str(error))
                written = False
        if settings.update_baseline and settings.baseline:
            if run.errors or not written:
                tell("warning", f"{settings.baseline}: the baseline was left as it is.")
            else:
                unprotect(settings.baseline)
                self._write(Output("json", settings.baseline), run, settings.strict, config)
        return written

    def _write(self, out: Output, run: Run, strict: bool, config: Path | None) -> None:
        config_name = config.name if config else None
        # On a terminal, the lines on standard error have said these things already.
        beside_errors = out.format == "table" and out.path is None
        shown = run if self._full else in_brief(run)

        def document() -> Document:
            errors = [] if beside_errors else usage_blocks(run)
            return errors + check_document(shown, out.format, config_name, self._with_map)

        if out.format == "github":
            out.write(github_report(shown))
        elif out.format == "junit":
            out.write(junit_report(run, strict))
        elif out.format == "sarif":
            out.write(sarif_report(shown))
        elif len(run.checked) > len(run.source_errors) or not beside_errors:
            out.report(
                document=document,
                data=lambda: check_json(run, str(config) if config else None),
                page=lambda: check_page(shown, config_name),
                sheet=lambda: (COLUMNS, check_rows(run)),
            )


def _parse_report(text: str) -> tuple[str, Path]:
    name, file = parse_pair(text, "--report", "FORMAT=FILE")
    if name.lower() not in get_args(Format):
        remedy = f"The formats are {', '.join(get_args(Format))}."
        raise UsageError(f"--report: no format is named {name}", remedy=remedy)
    return name.lower(), file_to_write(os.path.expanduser(file.strip()))  # noqa: PTH111


def _holds_no_other(path: Path) -> bool:
    """Whether the file is absent, empty, or a JUnit or SARIF report."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        start = file.read(256)
    return not start or is_ci_report(start)
