"""The `card` command."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from ggufscope.architectures.builds import MAX_CONTEXT
from ggufscope.cli.arguments import count_option
from ggufscope.cli.marked_file import read_marked
from ggufscope.cli.output import (
    JsonFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    file_to_write,
    files_of,
)
from ggufscope.cli.streams import progress_bar, tell, write_file
from ggufscope.describe.card import CardRun, make_card
from ggufscope.describe.card_advice import parse_repo
from ggufscope.describe.card_report import card_document, card_json
from ggufscope.errors import GGUFScopeError, UsageError
from ggufscope.formats.ggml_types import is_quantizable
from ggufscope.model.model import Model
from ggufscope.render.markdown import markdown as markdown_text
from ggufscope.sources.names import STDIN, scheme

if TYPE_CHECKING:
    from ggufscope.llamacpp.perplexity import Divergence


class _Reference(NamedTuple):
    name: str
    """With no local folder in it."""
    paths: list[Path | None]
    error_of: Callable[[Model], float | None]
    model: Model | None = None
    """None for a checkpoint."""


class _Runs(NamedTuple):
    method: CardRun
    divergence_of: "Callable[[Model], Divergence | None]"


def command(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE...", help="Folders, hf://owner/repo, or single models."),
    ],
    context: Annotated[
        int | None,
        count_option(
            most=MAX_CONTEXT,
            help="Tokens to give memory for; by default 8,192, or the trained context if shorter.",
        ),
    ] = None,
    repo: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The Hub repo, as owner/name, that the commands run local files from.",
        ),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="Add each quant's error in the weights, against this GGUF or checkpoint.",
        ),
    ] = None,
    run: Annotated[
        bool,
        typer.Option(
            "--run",
            help="Add each quant's KL divergence from the reference, a GGUF, by llama-perplexity.",
        ),
    ] = False,
    llama_cpp: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The folder of llama.cpp's programs.  [default: PATH]"),
    ] = None,
    text: Annotated[
        str | None, typer.Option(metavar="FILE", help="Run this text, and not the built-in one.")
    ] = None,
    update: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            parser=file_to_write,
            help="Rewrite what lies between the two marker lines in FILE.",
        ),
    ] = None,
    format: Annotated[
        Literal["table", "markdown", "json"] | None,
        typer.Option("--format", help="The output format.  [default: markdown]"),
    ] = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    output: OutputOption = None,
) -> None:
    """Write the part of a model card that describes a model and lists its quants.

    \b
    Examples:
      ggufscope card quants/ --context 32k
      ggufscope card . --repo owner/model-GGUF --update README.md
      ggufscope card . --reference model-F16.gguf --update README.md
      ggufscope card . --reference model-F16.gguf --run --text wiki.test.raw
      ggufscope card hf://owner/repo -o files.md

    \b
    For --update, the file needs these two lines:
      <!-- ggufscope:start -->
      <!-- ggufscope:end -->
    """
    out = Output.choose(format, output, markdown=markdown or not (format or json), json=json)
    if update and (output or out.format != "markdown"):
        raise UsageError(
            "--update writes Markdown into its file", remedy="Leave out -o and formats."
        )
    if reference == STDIN and STDIN in sources:
        raise UsageError("standard input can be read only once", remedy="Name a file.")
    if run and reference is None:
        raise UsageError("--run needs a reference", remedy="Add --reference model-F16.gguf.")
    if not run and (llama_cpp or text):
        raise UsageError("--llama-cpp and --text are for a run", remedy="Add --run.")
    repo = None if repo is None else parse_repo(repo)
    if update:
        read_marked(update)  # so that a refusal comes before the slow work
    with ExitStack() as closing:
        against = None if reference is None else _open_reference(reference, closing)
        progress = closing.enter_context(progress_bar("Reading models"))
        runs = _prepare_runs(against.model, llama_cpp, text, closing) if run and against else None
        card = make_card(
            sources,
            context=context,
            repo=repo,
            written_to=update or out.path,
            error_of=against.error_of if against else None,
            divergence_of=runs.divergence_of if runs else None,
            progress=progress,
        )
    card = replace(card, run=runs.method) if runs else card
    name = against.name if against else None
    inputs = [*card.paths, *(against.paths if against else ())]
    if not update:
        out.report(
            document=lambda: card_document(card, name),
            data=lambda: card_json(card, name),
            inputs=inputs,
        )
        return
    old = read_marked(update)
    new = old.around(markdown_text(card_document(card, name)))
    if new != old.before + old.inside + old.after:
        write_file(update, new, inputs)


def _open_reference(name: str, closing: ExitStack) -> _Reference:
    from ggufscope.compare.checkpoint.files import open_either
    from ggufscope.compare.diff import diff

    other = open_either(name, closing)

    def error_of(model: Model) -> float | None:
        result = diff(model, other, values=True, render=False)
        # Not every tensor: a converter adds small ones of its own, such as RoPE factors.
        measured = {name for name, found in result.tensors.items() if found.difference}
        if all(tensor.name in measured for tensor in model.tensors if is_quantizable(tensor)):
            return result.relative_error
        cause = "its tensors could not all be compared with the reference's"
        tell("warning", f"{model.source.name}: {cause}. `ggufscope diff` says why.")
        return None

    if isinstance(other, Model):
        return _Reference(other.source.title, files_of(other), error_of, other)
    shown = other.name if scheme(name) else Path(name).resolve().name
    return _Reference(shown, [source.path for source in other.sources], error_of)


def _prepare_runs(
    reference: Model | None, folder: str | None, text: str | None, closing: ExitStack
) -> _Runs:
    from ggufscope.compare.run.divergence import Divergences
    from ggufscope.compare.run.plan import Runnable, read_text, text_name
    from ggufscope.llamacpp.perplexity import PROGRAM
    from ggufscope.llamacpp.processes import scratch_folder
    from ggufscope.llamacpp.programs import LlamaCpp

    if reference is None:
        raise UsageError("--run needs a GGUF as the reference", remedy="Name the F16 or BF16 file.")
    llama, scratch = LlamaCpp.at(folder), closing.enter_context(scratch_folder())
    runs = Divergences(Runnable.of(reference), llama, scratch, read_text(text) if text else None)

    def divergence_of(model: Model) -> "Divergence | None":
        try:
            return runs.measure(Runnable.of(model))
        except GGUFScopeError as error:
            tell("warning", str(error))
            return None

    size = runs.baseline.context, runs.baseline.chunks
    return _Runs(CardRun(llama.build(PROGRAM), text_name(text), *size), divergence_of)
