"""The `diff` command."""

from pathlib import PurePath
from typing import Annotated

import typer

from ggufscope.cli.arguments import MatchOption
from ggufscope.cli.output import (
    HtmlFlag,
    JsonFlag,
    MapFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    PageCsvFormatOption,
)
from ggufscope.cli.speed import ThreadsOption
from ggufscope.cli.streams import progress_bar, tell
from ggufscope.compare.export import diff_json, diff_sheet
from ggufscope.compare.page import diff_page, error_map
from ggufscope.compare.release import DiffResults
from ggufscope.compare.report import diff_report
from ggufscope.compare.run.result import RunOptions
from ggufscope.compare.sources import diff_sources
from ggufscope.sizes import parse_share
from ggufscope.sources.names import display_name


def command(
    a: Annotated[
        str, typer.Argument(metavar="A", help="A GGUF model, from any source, or a folder of them.")
    ],
    b: Annotated[
        str | None,
        typer.Argument(
            metavar="[B]",
            help="The reference: another GGUF, or a checkpoint as a folder, an hf:// repo "
            "or a file of weights, or a recording of a run.",
        ),
    ] = None,
    upstream: Annotated[
        bool,
        typer.Option(
            "--upstream", help="In place of B, the Hub repo that A names as its source or base."
        ),
    ] = False,
    all_models: Annotated[
        bool,
        typer.Option("--all", help="Compare every model of a Hub repo, and not its default one."),
    ] = False,
    values: Annotated[
        bool | None,
        typer.Option(
            "--values/--no-values",
            help="Compare the tensor data, or read none.  [default: compare it, unless A and B "
            "are GGUFs and one is remote]",
            show_default=False,
        ),
    ] = None,
    tolerance: Annotated[
        str | None,
        typer.Option(
            metavar="ERROR",
            help="Pass a tensor up to this relative error, such as 5% or 0.05. Implies --values.",
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="REGEX", help="Leave out the keys and settings that match. Repeatable."
        ),
    ] = None,
    match: MatchOption = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="REGEX=TEXT", help="Rename B's tensors before pairing. Repeatable."),
    ] = None,
    render: Annotated[
        bool | None,
        typer.Option(
            "--render/--no-render",
            help="Accept chat templates whose texts differ if they give the same sample prompts, "
            "or run none.  [default: run them only to show how they differ]",
            show_default=False,
        ),
    ] = None,
    run: Annotated[
        bool,
        typer.Option(
            "--run",
            help="Run both models, and compare their tokens and outputs. If those differ, name "
            "the first layer that does.",
        ),
    ] = False,
    llama_cpp: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The folder of llama.cpp's programs.  [default: PATH]"),
    ] = None,
    python: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="The Python that has torch and transformers, to run a checkpoint or to read "
            ".bin and .pt weights.  [default: the one that runs ggufscope]",
        ),
    ] = None,
    text: Annotated[
        str | None, typer.Option(metavar="FILE", help="Run this text, and not the built-in one.")
    ] = None,
    save_run: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Save what the checkpoint computes, to give as B where there is no torch. "
            "Implies --run.",
        ),
    ] = None,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Let the checkpoint's own Python code run.")
    ] = False,
    full: Annotated[bool, typer.Option("--full", help="List what matches too.")] = False,
    map: MapFlag = False,
    threads: ThreadsOption = None,
    format: PageCsvFormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    html: HtmlFlag = False,
    output: OutputOption = None,
) -> None:
    """Compare a model with another, or with its source checkpoint.

    Two GGUFs are compared by their keys and weights, and the verdict says whether one is a sound
    quant of the other. Against a checkpoint, the weights, settings, tokenizer and chat templates
    are compared with what a right conversion would hold.
    Exit 1 means that the two differ, or that something could not be verified.

    \b
    Examples:
      ggufscope diff new.gguf old.gguf --ignore '^general\\.'
      ggufscope diff model-Q4_K_M.gguf model-F16.gguf
      ggufscope diff model.gguf path/to/checkpoint
      ggufscope diff model.gguf path/to/checkpoint --run
      ggufscope diff release/ path/to/checkpoint
      ggufscope diff t5.gguf hf://google-t5/t5-small
      ggufscope diff model.gguf --upstream --no-values
    """
    out = Output.choose(format, output, markdown=markdown, json=json, html=html)
    allowed = None if tolerance is None else _share(tolerance)
    with progress_bar(PurePath(display_name(a)).name) as progress:
        result = diff_sources(
            a,
            b,
            upstream=upstream,
            all_models=all_models,
            values=values,
            tolerance=allowed,
            ignore=ignore or (),
            match=match,
            rename=rename or (),
            render=render,
            run=run,
            options=RunOptions(llama_cpp, python, text, save_run, trust_remote_code, threads),
            progress=progress,
        )
    out.report(
        document=lambda: diff_report(result, full, error_map if map else lambda _: ()),
        page=lambda: diff_page(result, full),
        data=lambda: diff_json(result),
        sheet=lambda: diff_sheet(result),
        inputs=result.inputs,
    )
    if isinstance(result, DiffResults) and result.errors:
        for reason in result.errors.values():
            tell("error", reason)
        raise typer.Exit(2)
    raise typer.Exit(0 if result.ok else 1)


def _share(text: str) -> float:
    value, warning = parse_share(text, "--tolerance")
    if warning:
        tell("warning", warning)
    return value
