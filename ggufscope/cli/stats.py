"""The `stats` command."""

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
from ggufscope.cli.speed import ThreadsOption
from ggufscope.cli.streams import progress_bar, tell
from ggufscope.describe.stats import (
    SortKey,
    model_statistics,
    stats_json,
    stats_report,
    stats_sheet,
)
from ggufscope.model.model import Model
from ggufscope.text import plural


def command(
    source: SourceArgument,
    match: MatchOption = None,
    sort: Annotated[
        SortKey | None,
        typer.Option(help="Order the tensors, largest first; for min and name, smallest first."),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="List every tensor.")] = False,
    map: MapFlag = False,
    threads: ThreadsOption = None,
    format: PageCsvFormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    html: HtmlFlag = False,
    output: OutputOption = None,
) -> None:
    """Measure every tensor, and point out the odd ones.

    \b
    Examples:
      ggufscope stats model.gguf
      ggufscope stats model.gguf --match ffn_down --sort absmax
      ggufscope stats model.gguf --json | jq .total.nan
      ggufscope stats model.gguf --format csv -o stats.csv
    """
    out = Output.choose(format, output, markdown=markdown, json=json, html=html)
    with Model.open(source) as model, progress_bar(model.source.title) as progress:
        result = model_statistics(model, match, progress)
    full = full or out.format != "table" or (sort, match) != (None, None)
    out.report(
        document=lambda: stats_report(result, sort, full=full, map=map or out.format == "html"),
        data=lambda: stats_json(result, sort),
        sheet=lambda: stats_sheet(result, sort),
        inputs=files_of(model),
    )
    if out.is_terminal:
        return
    if result.skipped:
        skipped = plural(len(result.skipped), "tensor")
        tell("warning", f"{model.source.name}: {skipped} could not be measured; see the report.")
    if model.partial:
        tell("warning", f"{model.source.name}: shards are missing, and were not measured.")
