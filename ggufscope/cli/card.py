"""The `card` command."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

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
from ggufscope.cli.progress import progress_bar
from ggufscope.cli.streams import tell, write_file
from ggufscope.describe.card import card_document, card_json, make_card
from ggufscope.errors import UsageError
from ggufscope.formats.ggml_types import is_quantizable
from ggufscope.model.model import Model
from ggufscope.render.markdown import markdown as markdown_text
from ggufscope.sources.names import STDIN, scheme


class _Reference(NamedTuple):
    name: str
    """With no local folder in it."""
    paths: list[Path | None]
    error_of: Callable[[Model], float | None]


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
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="Add each quant's error in the weights, against this GGUF or checkpoint.",
        ),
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
      ggufscope card . --reference model-F16.gguf --update README.md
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
    if update:
        read_marked(update)  # so that a refusal comes before the slow work
    with ExitStack() as closing:
        against = None if reference is None else _open_reference(reference, closing)
        card = make_card(
            sources,
            context=context,
            written_to=update or out.path,
            error_of=against.error_of if against else None,
            progress=closing.enter_context(progress_bar("Reading models")),
        )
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
    text = old.around(markdown_text(card_document(card, name)))
    if text != old.before + old.inside + old.after:
        write_file(update, text, inputs)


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
        return _Reference(other.source.title, files_of(other), error_of)
    shown = other.name if scheme(name) else Path(name).resolve().name
    return _Reference(shown, [source.path for source in other.sources], error_of)
