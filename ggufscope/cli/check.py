"""The `check` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ggufscope.checks.config import find_config, read_config, with_options
from ggufscope.checks.pipeline import run_check
from ggufscope.checks.settings import Settings
from ggufscope.cli.check_reports import Format, Reports
from ggufscope.cli.output import (
    HtmlFlag,
    JsonFlag,
    MapFlag,
    MarkdownFlag,
    Output,
    OutputOption,
)
from ggufscope.cli.overwrite import protect
from ggufscope.cli.speed import ThreadsOption
from ggufscope.cli.streams import progress_bar, tell
from ggufscope.errors import GGUFScopeError, UsageError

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
        typer.Option(
            "--data/--no-data",
            help="Scan all tensor data, or none.  "
            "[default: all of a local file, a sample of a remote one]",
        ),
    ] = None,
    select: Annotated[
        _Names, typer.Option(metavar="RULES", help="Run only these rules, with commas between.")
    ] = None,
    ignore: Annotated[
        _Names,
        typer.Option(
            metavar="RULES",
            help="Leave these rules out. reference:NAME waives one key or setting.",
        ),
    ] = None,
    expect: Annotated[
        _Names,
        typer.Option(
            metavar="KEY=VALUE",
            help="Require this value; or 'KEY>=N', 'KEY<=N', 'KEY in A|B', 'KEY present', "
            "'KEY absent'. Repeatable.",
        ),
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
        typer.Option(
            "--render/--no-render",
            help="Run the chat templates on sample conversations.  [default: render]",
        ),
    ] = None,
    exclude: Annotated[
        _Names, typer.Option(metavar="GLOB", help="Leave out the files that match. Repeatable.")
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Accept the findings in this saved --json report."),
    ] = None,
    update_baseline: Annotated[
        bool,
        typer.Option("--update-baseline", help="Save this run's findings as the baseline."),
    ] = False,
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Check each model's weights, settings and tokenizer against this GGUF "
            "or checkpoint.",
        ),
    ] = None,
    checksums: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Verify each file against a sha256sum file, or an hf:// repo."
        ),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="The model that a projector, LoRA, control vector, imatrix or draft model "
            "must fit.  [default: the one beside it in the run; none for a draft model]",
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
    full: Annotated[
        bool, typer.Option("--full", help="Also show the notes that need no action.")
    ] = False,
    map: MapFlag = False,
    threads: ThreadsOption = None,
    format: Annotated[
        Format | None,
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

    Exit 1 means errors, with --strict warnings, or a model that could not be verified.
    `ggufscope rules` explains each rule.

    \b
    Examples:
      ggufscope check model.gguf
      ggufscope check models/ --strict --format github
      ggufscope check model.gguf --expect general.file_type=Q4_K_M --max-size 4GiB
      ggufscope check model.gguf --ignore chat-template --no-data
      ggufscope check quants/ --strict --reference my-checkpoint/
      ggufscope check model.gguf --checksums hf://owner/repo
      ggufscope check mmproj.gguf --base model.gguf
      ggufscope check draft.gguf --base target.gguf
      ggufscope check models/ --baseline known.json --update-baseline
      ggufscope check models/ --baseline known.json --report sarif=check.sarif
    """
    chosen = Output.choose(format, None, markdown=markdown, json=json, html=html).format
    reports = Reports(chosen, output, report or (), with_map=map, full=full or bool(select))
    try:
        if config and no_config:
            raise UsageError("--config and --no-config contradict each other", remedy="Choose one.")
        named_config = config
        config = config or (None if no_config else find_config(Path.cwd()))
        protect(config)
        stored = read_config(config) if config else Settings()
        protect(stored.baseline)
        settings = with_options(
            replace(stored, update_baseline=update_baseline, config=named_config),
            strict=strict,
            data=data,
            select=select or (),
            ignore=ignore or (),
            expect=expect or (),
            max_size=max_size,
            require_complete=require_complete,
            render=render,
            exclude=exclude or (),
            baseline=baseline,
            base=base,
            reference=reference,
            checksums=checksums,
            llama_cpp=llama_cpp,
        )
        reports.require_writable(settings)
        run = run_check(sources, settings, lambda: progress_bar("Checking"), reports.need_tensors)
    except GGUFScopeError as error:
        reports.write_refusal(error)
        raise
    for failure in run.errors:
        tell("error", str(failure))
    written = reports.write(run, settings, config)
    raise typer.Exit(2 if run.errors or not written else int(not run.ok))
