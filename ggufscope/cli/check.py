"""The `check` command."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from ggufscope.checks.checked import unreadable
from ggufscope.checks.ci_reports import github_report, junit_report, sarif_report
from ggufscope.checks.llama_cpp import find_program
from ggufscope.checks.report import (
    COLUMNS,
    check_json,
    check_page,
    check_rows,
    closing_blocks,
    finding_map,
    model_blocks,
)
from ggufscope.checks.run import Run, check_run
from ggufscope.checks.settings import Settings, parse_expectation, split_names
from ggufscope.checks.settings_file import find_config, read_config
from ggufscope.cli.output import (
    HtmlFlag,
    JsonFlag,
    MapFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    file_to_write,
)
from ggufscope.cli.progress import progress_bar
from ggufscope.cli.speed import ThreadsOption
from ggufscope.cli.streams import tell
from ggufscope.errors import GGUFScopeError, UsageError
from ggufscope.render.document import Block, Document
from ggufscope.sizes import parse_pair, parse_size

_Format = Literal["table", "markdown", "json", "html", "csv", "github", "junit", "sarif"]
_Names = list[str] | None


def command(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="Files, folders, URLs, hf:// or ollama:// names, or -."
        ),
    ],
    strict: Annotated[
        bool | None, typer.Option("--strict/--no-strict", help="Fail on warnings too.")
    ] = None,
    data: Annotated[
        bool | None,
        typer.Option("--data/--no-data", help="Scan tensor data.  [default: unless it is remote]"),
    ] = None,
    select: Annotated[
        _Names, typer.Option(metavar="RULES", help="Run only these rules, with commas between.")
    ] = None,
    ignore: Annotated[_Names, typer.Option(metavar="RULES", help="Leave these rules out.")] = None,
    expect: Annotated[
        _Names, typer.Option(metavar="KEY=VALUE", help="Require this value. Repeatable.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Fail a larger model, such as 4GiB.")
    ] = None,
    require_complete: Annotated[
        bool | None,
        typer.Option(
            "--require-complete/--no-require-complete",
            help="Fail a model that could not be checked in full.",
        ),
    ] = None,
    render: Annotated[
        bool | None,
        typer.Option("--render/--no-render", help="Run the chat template on sample conversations."),
    ] = None,
    exclude: Annotated[
        _Names, typer.Option(metavar="GLOB", help="Leave out the files that match. Repeatable.")
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Accept the findings in this saved --json report."),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Hold each model's weights to this GGUF or checkpoint."),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="The model that a projector, LoRA, control vector or imatrix must fit.  "
            "[default: the one beside it in the run]",
        ),
    ] = None,
    llama_cpp: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Also ask your own build: its llama-fit-params, or the folder that has it.",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Take settings from FILE.  [default: the nearest ggufscope.toml, "
            "or pyproject.toml with a [tool.ggufscope] table]",
        ),
    ] = None,
    no_config: Annotated[bool, typer.Option("--no-config", help="Read no settings file.")] = False,
    map: MapFlag = False,
    threads: ThreadsOption = None,
    format: Annotated[
        _Format | None,
        typer.Option("--format", help="The output format.  [default: table]"),
    ] = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    html: HtmlFlag = False,
    output: OutputOption = None,
    report: Annotated[
        _Names, typer.Option(metavar="FORMAT=FILE", help="Also write this report. Repeatable.")
    ] = None,
) -> None:
    """Tell whether a model will load, and whether its weights are sound.

    Exit 1 means errors, or with --strict warnings. `ggufscope rules` explains each rule.

    \b
    Examples:
      ggufscope check model.gguf
      ggufscope check models/ --strict --format github
      ggufscope check model.gguf --expect general.file_type=Q4_K_M --max-size 4GiB
      ggufscope check model.gguf --ignore chat-template --no-data
      ggufscope check quants/ --strict --reference my-checkpoint/
      ggufscope check mmproj.gguf --base model.gguf
      ggufscope check models/ --baseline known.json --report sarif=check.sarif
    """
    outputs = _outputs(
        Output.choose(format, output, markdown=markdown, json=json, html=html), report
    )
    with _no_stale_reports(outputs, sources):
        if config and no_config:
            raise UsageError("--config and --no-config contradict each other", remedy="Choose one.")
        config = config or (None if no_config else find_config(Path.cwd()))
        stored = read_config(config) if config else Settings()
        selected = split_names(select or ())
        still_ignored = tuple(name for name in stored.ignore if name not in selected)
        stored = replace(stored, ignore=still_ignored).ignoring(split_names(ignore or ()))
        settings = replace(
            stored,
            strict=stored.strict if strict is None else strict,
            data=stored.data if data is None else data,
            select=selected or stored.select,
            expect={**stored.expect, **dict(parse_expectation(text) for text in expect or ())},
            max_size=stored.max_size if max_size is None else parse_size(max_size, "--max-size"),
            require_complete=stored.require_complete
            if require_complete is None
            else require_complete,
            render=stored.render if render is None else render,
            exclude=(*stored.exclude, *(exclude or ())),
            baseline=baseline or stored.baseline,
            base=base,
            reference=reference,
            llama_cpp=None if llama_cpp is None else find_program(llama_cpp),
        )
        drawn = map or any(out.format == "html" for out in outputs)
        run = check_run(sources, settings, lambda: progress_bar("Checking"), keep_tensors=drawn)
    for failure in run.errors:
        tell("error", str(failure))
    unwritten = False
    for out in outputs:
        try:
            _report(out, run, settings, config, map)
        except GGUFScopeError as error:  # the other reports must not stay as the last run left them
            tell("error", str(error))
            unwritten = True
    raise typer.Exit(2 if run.errors or unwritten else int(not all(run.results)))


@contextmanager
def _no_stale_reports(outputs: list[Output], sources: list[str]) -> Iterator[None]:
    """CI reads JUnit and SARIF files whatever the exit code, so a refusal goes there too."""
    try:
        yield
    except GGUFScopeError as error:
        refused = unreadable(error, Settings(), "the request was refused")
        run = Run([refused], errors=[error], names=sources)
        for out in outputs:
            if out.path and out.format in ("junit", "sarif"):
                with suppress(GGUFScopeError):
                    _report(out, run, Settings(), None, with_map=False)
        raise


def _outputs(main: Output, reports: list[str] | None) -> list[Output]:
    """Files first, so that a closed pipe costs none of them."""
    outputs = [main]
    for text in reports or ():
        name, file = parse_pair(text, "--report", "FORMAT=FILE")
        if name.lower() not in get_args(_Format):
            remedy = f"The formats are {', '.join(get_args(_Format))}."
            raise UsageError(f"--report: no format is named {name}", remedy=remedy)
        outputs.append(Output.choose(name.lower(), file_to_write(os.path.expanduser(file.strip()))))  # noqa: PTH111
    places = [out.path and os.path.realpath(out.path) for out in outputs]
    if twice := [out for out, at in zip(outputs, places, strict=True) if places.count(at) > 1]:
        place = twice[0].path or "standard output"
        raise UsageError(f"two reports would go to {place}", remedy="Give each its own file.")
    return sorted(outputs, key=lambda out: out.path is None)


def _report(out: Output, run: Run, settings: Settings, config: Path | None, with_map: bool) -> None:
    config_name = config.name if config else None
    # Only JSON can take the baseline's place.
    baseline = None if out.format == "json" else settings.baseline
    inputs = [config, baseline, *map(Path, (*run.names, *run.excluded)), *run.given]

    def document() -> Document:
        blocks: list[Block] = []
        for one in run.checked:
            blocks += model_blocks(one.result, out.format)
            blocks += finding_map(one) if with_map else ()
        return blocks + closing_blocks(run, config_name)

    if out.format == "github":
        out.write(github_report(run.results), inputs)
    elif out.format == "junit":
        out.write(junit_report(run.results, settings.strict), inputs)
    elif out.format == "sarif":
        out.write(sarif_report(run.results, not run.errors), inputs)
    elif (
        len(run.checked) > len(run.errors) or out.format != "table" or out.path
    ):  # or the errors have said it all
        out.report(
            document=document,
            data=lambda: check_json(run, str(config) if config else None),
            page=lambda: check_page(run, config_name),
            sheet=lambda: (COLUMNS, check_rows(run.results)),
            inputs=inputs,
        )
