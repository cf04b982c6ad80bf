"""The `memory` command."""

from typing import Annotated

import typer

from ggufscope.analysis.context import MAX_CONTEXT
from ggufscope.analysis.memory.cache import MAX_SEQUENCES, CacheType
from ggufscope.analysis.memory.needs import estimate_memory
from ggufscope.cli.arguments import SourceArgument, count_option
from ggufscope.cli.output import (
    FormatOption,
    JsonFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    files_of,
)
from ggufscope.cli.streams import tell
from ggufscope.model.model import Model
from ggufscope.sizes import parse_size
from ggufscope.views.memory import memory_report


def command(
    source: SourceArgument,
    context: Annotated[
        int | None,
        count_option(
            most=MAX_CONTEXT,
            help="Tokens for each sequence, as in 32k; by default, the trained context.",
        ),
    ] = None,
    cache_type: Annotated[
        CacheType, typer.Option(case_sensitive=False, help="How keys and values are stored.")
    ] = "f16",
    sequences: Annotated[
        int, typer.Option(metavar="N", min=1, max=MAX_SEQUENCES, help="Sequences in parallel.")
    ] = 1,
    fit: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Find the longest context that fits, as in 8GiB."),
    ] = None,
    format: FormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    output: OutputOption = None,
) -> None:
    """Show the size of a model's weights and KV cache in llama.cpp.

    \b
    Examples:
      ggufscope memory model.gguf --context 32768
      ggufscope memory model.gguf --context 8192 --sequences 4 --cache-type q8_0
      ggufscope memory model.gguf --fit 8GiB

    Compute buffers are not counted. With --fit, exit 1 means that no context fits, or that the
    one given with --context does not.
    """
    out = Output.choose(format, output, markdown=markdown, json=json)
    budget = None if fit is None else parse_size(fit, "--fit")
    with Model.open(source) as model:
        memory = estimate_memory(
            model, context=context, cache_type=cache_type, sequences=sequences, budget=budget
        )
    out.report(
        document=lambda: memory_report(memory, model.source.filename),
        data=lambda: memory,
        inputs=files_of(model),
    )
    if memory.declined and not out.is_terminal:
        tell("warning", f"{memory.source}: the KV cache is not estimated: {memory.declined}.")
    if memory.fit and not memory.fit.ok:
        raise typer.Exit(1)
