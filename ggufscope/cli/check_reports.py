"""Writes the reports and the baseline of `check`, and keeps them off its inputs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from ggufscope.checks.ci_reports import github_report, is_ci_report, junit_report, sarif_report
from ggufscope.checks.pipeline import Run
from ggufscope.checks.report import (
    COLUMNS,
    check_json,
    check_page,
    check_rows,
    closing_blocks,
    finding_map,
    model_blocks,
    usage_blocks,
)
from ggufscope.checks.settings import Settings
from ggufscope.cli.output import Output, file_to_write
from ggufscope.cli.streams import tell
from ggufscope.errors import GGUFScopeError, UsageError
from ggufscope.model.discovery import shard_names
from ggufscope.render.document import Block, Document
from ggufscope.sizes import parse_pair
from ggufscope.sources.folder import is_local_folder
from ggufscope.sources.local import identity

Format = Literal["table", "markdown", "json", "html", "csv", "github", "junit", "sarif"]


class Reports:
    def __init__(self, main: Output, others: Iterable[str], with_map: bool) -> None:
        """`others` are the values of `--report`."""
        outputs = [main, *map(_parse_report, others)]
        places = [out.path and os.path.realpath(out.path) for out in outputs]
        if twice := [out for out, at in zip(outputs, places, strict=True) if places.count(at) > 1]:
            place = twice[0].path or "standard output"
            raise UsageError(f"two reports would go to {place}", remedy="Give each its own file.")
        # Files come first, so that a closed pipe costs none of them.
        self._outputs = sorted(outputs, key=lambda out: out.path is None)
        self._with_map = with_map
        self._inputs: list[Path] = []

    @property
    def need_tensors(self) -> bool:
        return self._with_map or any(out.format == "html" for out in self._outputs)

    def protect(self, *sources: str) -> None:
        """Keep reports off these models and their shards. A folder of models may take a report."""
        self.protect_whole(*(name for name in sources if not is_local_folder(name)))

    def protect_whole(self, *names: str | Path | None) -> None:
        """Keep reports off these files, their shards, and the files of these folders."""
        self._inputs += [Path(each) for name in names if name for each in shard_names(str(name))]

    def check_baseline(self, settings: Settings) -> None:
        """Refuse a report in the baseline's place, and `--update-baseline` with no baseline."""
        if settings.update_baseline and settings.baseline is None:
            remedy = "Name it with --baseline FILE, or in the settings."
            raise UsageError("--update-baseline needs a baseline to write", remedy=remedy)
        for out in self._outputs:
            if out.path and settings.baseline and identity(out.path) == identity(settings.baseline):
                remedy = "Pass --update-baseline to renew it, or give the report another name."
                raise UsageError("it is this run's baseline", source=str(out.path), remedy=remedy)

    def write_refusal(self, error: GGUFScopeError) -> None:
        """Replace the last run's JUnit and SARIF reports, which CI reads whatever the exit code.

        No other file is replaced: a refused run may not know all of its inputs.
        """
        for out in self._outputs:
            with suppress(GGUFScopeError, OSError):
                if out.path and out.format in ("junit", "sarif") and _holds_no_other(out.path):
                    self._write(out, Run(usage_errors=[error]), False, None, self._inputs)

    def write(self, run: Run, settings: Settings, config: Path | None) -> bool:
        """Write every report that can be written, and return whether all were."""
        self.protect(*run.names, *run.excluded)
        written = True
        for out in self._outputs:
            try:
                self._write(out, run, settings.strict, config, self._inputs)
            except GGUFScopeError as error:
                tell("error", str(error))
                written = False
        if settings.update_baseline and settings.baseline:
            if run.errors or not written:
                tell("warning", f"{settings.baseline}: the baseline was left as it is.")
            else:
                others = [path for path in self._inputs if _is_other(path, settings.baseline)]
                self._write(Output("json", settings.baseline), run, False, config, others)
        return written

    def _write(
        self, out: Output, run: Run, strict: bool, config: Path | None, inputs: list[Path]
    ) -> None:
        config_name = config.name if config else None
        # On a terminal, the lines on standard error have said these things already.
        beside_errors = out.format == "table" and out.path is None

        def document() -> Document:
            blocks: list[Block] = []
            for one in run.checked:
                blocks += model_blocks(one.result, out.format)
                blocks += finding_map(one) if self._with_map else ()
            blocks += () if beside_errors else usage_blocks(run)
            return blocks + closing_blocks(run, config_name)

        if out.format == "github":
            out.write(github_report(run), inputs)
        elif out.format == "junit":
            out.write(junit_report(run, strict), inputs)
        elif out.format == "sarif":
            out.write(sarif_report(run), inputs)
        elif len(run.checked) > len(run.source_errors) or not beside_errors:
            out.report(
                document=document,
                data=lambda: check_json(run, str(config) if config else None),
                page=lambda: check_page(run, config_name),
                sheet=lambda: (COLUMNS, check_rows(run)),
                inputs=inputs,
            )


def _parse_report(text: str) -> Output:
    name, file = parse_pair(text, "--report", "FORMAT=FILE")
    if name.lower() not in get_args(Format):
        remedy = f"The formats are {', '.join(get_args(Format))}."
        raise UsageError(f"--report: no format is named {name}", remedy=remedy)
    return Output.choose(name.lower(), file_to_write(os.path.expanduser(file.strip())))  # noqa: PTH111


def _holds_no_other(path: Path) -> bool:
    """Whether the file is absent, empty, or a JUnit or SARIF report."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        start = file.read(256)
    return not start or is_ci_report(start)


def _is_other(path: Path, baseline: Path) -> bool:
    """Whether an input is neither the baseline nor a folder, which may hold it."""
    return identity(path) != identity(baseline) and not is_local_folder(path)
