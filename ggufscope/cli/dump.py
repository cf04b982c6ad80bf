"""The `dump` command."""

import time
from typing import Annotated

import typer

from ggufscope.cli.arguments import MatchOption, SourceArgument
from ggufscope.cli.output import (
    HtmlFlag,
    JsonFlag,
    MapFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    PageCsvFormatOption,
    files_of,
)
from ggufscope.cli.streams import tell
from ggufscope.describe.dump import dump, dump_json, dump_sheet
from ggufscope.describe.dump_report import (
    compact_report,
    html_report,
    markdown_report,
    terminal_report,
    type_map,
)
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.render.document import Document
from ggufscope.sizes import parse_pair
from ggufscope.text import plural


def command(
    source: SourceArgument,
    summary: Annotated[
        bool, typer.Option("--summary", help="Only the summary, fit for a model card.")
    ] = False,
    full: Annotated[
        bool, typer.Option("--full", help="List every tensor, and arrays of up to 512 numbers.")
    ] = False,
    compact: Annotated[
        bool, typer.Option("--compact", help="In Markdown, fold like blocks and leave out offsets.")
    ] = False,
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
    format: PageCsvFormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    html: HtmlFlag = False,
    output: OutputOption = None,
) -> None:
    """Show a model's summary, metadata and tensor groups.

    \b
    Examples:
      ggufscope dump model.gguf
      ggufscope dump model.gguf --markdown --compact -o model.md
      ggufscope dump model.gguf --format csv -o tensors.csv
      ggufscope dump model.gguf --json | jq .summary.bits_per_weight
      ggufscope dump model.gguf --html -o report.html
      ggufscope dump model.gguf --match 'ffn_.*_exps'
      ggufscope dump model.gguf --group 'Norms=_norm'
    """
    out = Output.choose(format, output, markdown=markdown, json=json, html=html)
    if compact and out.format not in ("markdown", "table"):
        raise UsageError(f"--compact does not apply to {out.format}", remedy="Use --markdown.")
    if out.format == "csv" and (summary or no_tensors):
        cause = "CSV has only tensors, and --summary and --no-tensors leave them out"
        raise UsageError(cause, remedy="Use --json, or `ggufscope ls --format csv`.")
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
        as_markdown = out.format == "markdown"
        for_card = (summary and out.format != "json") or (compact and as_markdown)
        result = dump(model, match, patterns, for_card)

    tensors = not no_tensors

    def document() -> Document:
        if as_markdown and compact and not summary:
            blocks = compact_report(result, tensors=tensors, full=full)
        else:
            report = markdown_report if as_markdown else terminal_report
            blocks = report(result, short=summary, tensors=tensors, full=full)
        return [*blocks, *type_map(result)] if map else blocks

    out.report(
        document=document,
        data=lambda: dump_json(result, short=summary, tensors=tensors, arrays=json_array),
        page=lambda: html_report(result, short=summary, tensors=tensors),
        sheet=lambda: dump_sheet(result),
        inputs=files_of(model),
    )
    if model.problems and (out.format == "csv" or not out.is_terminal):
        codes = ", ".join(dict.fromkeys(problem.code for problem in model.problems))
        subject = "it has" if out.format == "csv" else "the report lists"
        tell("warning", f"{model.source.name}: {subject} problems: {codes}.")


def _log_reading(model: Model, seconds: float) -> None:
    for shard in model.shards.values():
        header = shard.header
        tell(
            "info",
            f"{shard.source.name}: read a header of {plural(header.end, 'byte')}, with "
            f"{plural(len(header.fields), 'key')} and {plural(len(header.tensors), 'tensor')}",
        )
    tell("info", f"reading took {seconds:.3f} s; tensor data was not read")
