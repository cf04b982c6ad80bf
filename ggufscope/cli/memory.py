"""The `memory` command."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Literal

import typer

from ggufscope.architectures.builds import MAX_CONTEXT, MAX_LAYERS
from ggufscope.cli.arguments import count_option
from ggufscope.cli.output import (
    FormatOption,
    JsonFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    files_of,
)
from ggufscope.cli.streams import progress_bar, tell
from ggufscope.describe.memory.cache import MAX_SEQUENCES, USUAL_BATCHING, Batching, CacheType
from ggufscope.describe.memory.estimate import (
    GpuRequest,
    estimate_memory,
    projector_tensors,
    vram_size,
)
from ggufscope.describe.memory.report import memory_report
from ggufscope.describe.quant_choice import (
    QuantFit,
    choice_json,
    choice_report,
    choose_quants,
    quant_fit,
)
from ggufscope.errors import UsageError
from ggufscope.model.discovery import find_models
from ggufscope.model.model import Model
from ggufscope.sizes import parse_size, read_count
from ggufscope.sources.names import display_name
from ggufscope.sources.resolve import is_local_folder

_LARGEST_UBATCH = 2**20


def _layer_count(given: str) -> int:
    """As llama.cpp takes it."""
    if given.strip().lower() in ("all", "-1"):
        return MAX_LAYERS + 1
    if (count := read_count(given)) is None:
        raise typer.BadParameter(f"'{given}' is not a number of layers, or all")
    return count


def command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A model, named as for dump; with --vram, also a folder or repo."
        ),
    ],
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
      ggufscope memory hf://owner/repo --vram 8GiB

    --fit and --vram count weights, cache and compute buffers, and leave a margin. Exit 1 means
    that no context fits --fit, or not the one given; that no layer fits --vram; or that either
    was asked of a damaged file.

    For a folder or repo, --vram recommends a quant, at --context or else 8k.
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
        projector = None if mmproj is None else stack.enter_context(Model.open(mmproj))
        if gpu and gpu.vram and (names := [*find_models(source)]) != [source]:
            if budget is not None:
                raise UsageError("--fit takes one model", remedy="Leave it out, or name a file.")
            judge = partial(
                quant_fit,
                vram=gpu.vram,
                context=context,
                cache_type=cache_type,
                sequences=sequences,
                batching=gpu.batching,
                projector=projector,
            )
            _recommend(out, source, names, judge, gpu.vram, projector)
            return
        if is_local_folder(source):
            remedy = "Add --vram SIZE to see which quant fits, or name one file."
            raise UsageError("it is a folder", source=source, remedy=remedy)
        model = stack.enter_context(Model.open(source))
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
    answers = [answer.ok for answer in (memory.fit, memory.vram) if answer]
    if answers and (memory.problems or not all(answers)):
        raise typer.Exit(1)


def _recommend(
    out: Output,
    source: str,
    names: list[str],
    judge: Callable[[Model], QuantFit],
    vram: int,
    projector: Model | None,
) -> None:
    if projector:
        projector_tensors(projector)  # refuses another kind of file once, and not for each quant
    with progress_bar("Reading headers") as progress:
        choice = choose_quants(names, judge, progress)
    if not (choice.models or choice.declined):
        remedy = "Name the folder or repo that holds the quants."
        raise UsageError("it holds no language model", source=display_name(source), remedy=remedy)
    out.report(
        document=lambda: choice_report(choice, source, vram, projected=projector is not None),
        data=lambda: choice_json(choice, source, vram),
        inputs=[*choice.files, *(files_of(projector) if projector else ())],
    )
    if not choice.ok:
        raise typer.Exit(1)
