"""The `tensor` command."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from ggufscope.cli.arguments import SourceArgument, parse_indexes
from ggufscope.cli.output import (
    FormatOption,
    JsonFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    file_to_write,
    files_of,
)
from ggufscope.cli.speed import ThreadsOption
from ggufscope.cli.streams import progress_bar, replacing
from ggufscope.describe.tensor import inspect_tensor, tensor_json, tensor_report
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.sources.local import identity
from ggufscope.values.data import row_layout, select

# A preview of 512 by 512 values is already past reading.
MAX_EDGE = 256


def command(
    source: SourceArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The tensor's name.")],
    rows: Annotated[
        str | None,
        typer.Option(metavar="IDS", help="Read only these rows: 1,84,9 or 0-9, ends included."),
    ] = None,
    expert: Annotated[
        int | None, typer.Option(metavar="N", help="Read only this slice of the slowest axis.")
    ] = None,
    edge: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=MAX_EDGE, help="Rows and columns shown at each end."),
    ] = 3,
    npy: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", parser=file_to_write, help="Save the decoded values for numpy."
        ),
    ] = None,
    threads: ThreadsOption = None,
    format: FormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    output: OutputOption = None,
) -> None:
    """Show one tensor's values, statistics and histogram.

    \b
    Examples:
      ggufscope tensor model.gguf blk.0.attn_q.weight
      ggufscope tensor model.gguf token_embd.weight --rows 1,84,9
      ggufscope tensor model.gguf blk.0.ffn_up_exps.weight --expert 3 --npy up.npy
    """
    out = Output.choose(format, output, markdown=markdown, json=json)
    if npy and out.path and identity(npy) == identity(out.path):
        raise UsageError("--npy and --output name the same file", remedy="Give each its own.")
    with Model.open(source) as model:
        tensor = model.tensor(name)
        count, _ = row_layout(select(model, tensor, expert).shape)
        ids = None if rows is None else parse_indexes(rows, "--rows", count)
        with (
            replacing(npy, files_of(model)) if npy else nullcontext() as file,
            progress_bar(name) as progress,
        ):
            result = inspect_tensor(
                model, tensor, rows=ids, expert=expert, edge=edge, npy=file, progress=progress
            )
    out.report(
        document=lambda: tensor_report(result),
        data=lambda: tensor_json(result),
        inputs=files_of(model),
    )
