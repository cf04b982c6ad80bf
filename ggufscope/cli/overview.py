"""The `overview` command, which `ggufscope MODEL` runs."""

from typing import Annotated

import typer

from ggufscope.cli.ls import show_list
from ggufscope.cli.output import (
    FormatOption,
    JsonFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    files_of,
)
from ggufscope.describe.overview import overview, overview_json, overview_report
from ggufscope.model.discovery import distinct_models, find_models
from ggufscope.model.model import Model


def command(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="A model, named as for dump. A folder, a repo or several models give their list.",
        ),
    ],
    format: FormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    output: OutputOption = None,
) -> None:
    """Say what a model is and how to run it. The default command.

    \b
    Examples:
      ggufscope model.gguf
      ggufscope hf://owner/repo:Q4_K_M
      ggufscope overview ~/models

    Only headers are read. Exit 1 means that one shows damage, or that llama.cpp is not known to
    run the model. For a verdict on the whole file, use check.
    """
    out = Output.choose(format, output, markdown=markdown, json=json)
    first, *others = distinct_models(sources)
    if others or next(find_models(first), None) != first:
        ok = not any(row.problems for row in show_list(sources, [], out).rows)
    else:
        with Model.open(first) as model:
            result = overview(model)
        out.report(
            document=lambda: overview_report(result),
            data=lambda: overview_json(result),
            inputs=files_of(model),
        )
        ok = result.ok
    if not ok:
        raise typer.Exit(1)
