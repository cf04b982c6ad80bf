"""The `dump` command."""

import time
from typing import Annotated

import typer

from ggufscope.analysis.description.dump import dump
from ggufscope.cli.arguments import MatchOption, SourceArgument
from ggufscope.cli.output import (
    HtmlFlag,
    JsonFlag,
    MapFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    PageFormatOption,
    files_of,
)
from ggufscope.cli.streams import tell
from ggufscope.model.model import Model
from ggufscope.render.document import Document
from ggufscope.sizes import parse_pair
from ggufscope.text import plural
from ggufscope.views.dump.data import dump_json
from ggufscope.views.dump.markdown import markdown_report
from ggufscope.views.dump.page import html_report, type_map
from ggufscope.views.dump.terminal import terminal_report


def command(
    source: SourceArgument,
    summary: Annotated[
        bool, typer.Option("--summary", help="Only the summary, fit for a model card.")
    ] = False,
    full: Annotated[bool, typer.Option("--full", help="List every tensor in the table.")] = False,
    match: MatchOption = None,
    group: Annotated[
        list[str] | None,
        typer.Option(metavar="TITLE=REGEX", help="Add a group of your own. Repeatable."),
    ] = None,
    no_tensors: Annotated[bool, typer.Option("--no-tensors", help="Leave out tensors.")] = False,
    json_array: Annotated[
        bool, typer.Option("--json-array", help="In JSON, include long arrays too.")
    ] = False,
    data_offset: Annotated[
        bool, typer.Option("--data-offset", help="Print only where this file's data starts.")
    ] = False,
    data_alignment: Annotated[
        bool, typer.Option("--data-alignment", help="Print only this file's data alignment.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Say what was read, on standard error.")
    ] = False,
    map: MapFlag = False,
    format: PageFormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    html: HtmlFlag = False,
    output: OutputOption = None,
) -> None:
    """Show a model's summary, metadata and tensor groups.

    \b
    Examples:
      ggufscope dump model.gguf
      ggufscope dump model.gguf --markdown --summary >> README.md
      ggufscope dump model.gguf --json | jq .summary.bits_per_weight
      ggufscope dump model.gguf --html -o report.html
      ggufscope dump model.gguf --match 'ffn_.*_exps'
      ggufscope dump model.gguf --group 'Norms=_norm'
    """
    out = Output.choose(format, output, markdown=markdown, json=json, html=html)
    patterns = [parse_pair(text, "--group", "TITLE=REGEX") for text in group or ()]
    started = time.perf_counter()
    with Model.open(source) as model:
        if verbose:
            _log_reading(model, time.perf_counter() - started)
        # As in gguf-dump, a format wins over these two.
        if (data_offset or data_alignment) and out.format == "table":
            named = next(s.header for s in model.shards.values() if s.source is model.source)
            out.write(f"{named.data_offset if data_offset else named.alignment}\n")
            return
        result = dump(model, match, patterns)

    def document() -> Document:
        if out.format == "markdown":
            blocks = markdown_report(result, short=summary, tensors=not no_tensors)
        else:
            blocks = terminal_report(result, short=summary, tensors=not no_tensors, full=full)
        return [*blocks, *type_map(result)] if map else blocks

    out.report(
        document=document,
        data=lambda: dump_json(result, short=summary, tensors=not no_tensors, arrays=json_array),
        page=lambda: html_report(result, short=summary, tensors=not no_tensors),
        inputs=files_of(model),
    )
    if model.problems and not out.is_terminal:
        codes = ", ".join(dict.fromkeys(problem.code for problem in model.problems))
        tell("warning", f"{model.source.name}: the report lists problems: {codes}.")


def _log_reading(model: Model, seconds: float) -> None:
    for shard in model.shards.values():
        header = shard.header
        tell(
            "info",
            f"{shard.source.name}: read a header of {plural(header.end, 'byte')}, with "
            f"{plural(len(header.fields), 'key')} and {plural(len(header.tensors), 'tensor')}",
        )
    tell("info", f"reading took {seconds:.3f} s; tensor data was not read")
