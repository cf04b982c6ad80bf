"""The `memory` command."""

from contextlib import ExitStack
from typing import Annotated, Literal

import typer

from ggufscope.architectures.builds import MAX_CONTEXT, MAX_LAYERS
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
from ggufscope.describe.memory.cache import MAX_SEQUENCES, USUAL_BATCHING, Batching, CacheType
from ggufscope.describe.memory.estimate import GpuRequest, estimate_memory, vram_size
from ggufscope.describe.memory.report import memory_report
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.sizes import parse_size, read_count

_LARGEST_UBATCH = 2**20


def _layer_count(given: str) -> int:
    """As llama.cpp takes it."""
    if given.strip().lower() in ("all", "-1"):
        return MAX_LAYERS + 1
    if (count := read_count(given)) is None:
        raise typer.BadParameter(f"'{given}' is not a number of layers, or all")
    return count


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
    gpu_layers: Annotated[
        int | None,
        typer.Option(
            "--gpu-layers",
            "-ngl",
            metavar="N",
            parser=_layer_count,
            help="Show each side's share with N layers on a GPU, or with all.",
        ),
    ] = None,
    n_cpu_moe: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Keep the first N blocks' experts on the host."),
    ] = None,
    ubatch: Annotated[
        int | None, count_option(most=_LARGEST_UBATCH, help="llama.cpp's -ub; by default 512.")
    ] = None,
    flash_attn: Annotated[
        Literal["on", "off", "auto"] | None,
        typer.Option(case_sensitive=False, help="llama.cpp's -fa. auto is taken as on."),
    ] = None,
    vram: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Find the flags that put the most on a GPU of SIZE."),
    ] = None,
    mmproj: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Add this projector's weights.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="With --fit or --vram, show the cache too.")
    ] = False,
    format: FormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    output: OutputOption = None,
) -> None:
    """Show the memory that a model needs, and what fits.

    \b
    Examples:
      ggufscope memory model.gguf --context 32768
      ggufscope memory model.gguf --context 8192 --sequences 4 --cache-type q8_0
      ggufscope memory model.gguf --fit 8GiB
      ggufscope memory model.gguf --context 8192 -ngl 20
      ggufscope memory model.gguf --context 16k --vram 8GiB

    --fit and --vram count weights, cache and compute buffers, and leave a margin. Exit 1 means
    that no context fits --fit, or not the one given, or that no layer fits --vram.
    """
    out = Output.choose(format, output, markdown=markdown, json=json)
    budget = None if fit is None else parse_size(fit, "--fit")
    if vram is not None and (gpu_layers, n_cpu_moe) != (None, None):
        raise UsageError("--vram chooses --gpu-layers and --n-cpu-moe", remedy="Leave them out.")
    gpu = None
    if any(flag is not None for flag in (gpu_layers, n_cpu_moe, ubatch, flash_attn, vram)):
        batching = Batching(ubatch or USUAL_BATCHING.ubatch, flash_attn != "off")
        size = None if vram is None else vram_size(vram, "--vram")
        gpu = GpuRequest(gpu_layers, n_cpu_moe or 0, batching, size)
    with ExitStack() as stack:
        model = stack.enter_context(Model.open(source))
        projector = None if mmproj is None else stack.enter_context(Model.open(mmproj))
        memory = estimate_memory(
            model,
            context=context,
            cache_type=cache_type,
            sequences=sequences,
            budget=budget,
            gpu=gpu,
            projector=projector,
        )
    out.report(
        document=lambda: memory_report(memory, model.source.title, full=full),
        data=lambda: memory,
        inputs=[*files_of(model), *(files_of(projector) if projector else ())],
    )
    if memory.declined and not out.is_terminal:
        tell("warning", f"{memory.source}: the KV cache is not estimated: {memory.declined}.")
    if memory.problems and not out.is_terminal:
        codes = ", ".join(dict.fromkeys(problem.code for problem in memory.problems))
        tell("warning", f"{memory.source}: the report lists problems: {codes}.")
    if any(answer and not answer.ok for answer in (memory.fit, memory.vram)):
        raise typer.Exit(1)
