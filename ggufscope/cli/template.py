"""The `template` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ggufscope.chat.conversations import Conversation, read_conversation
from ggufscope.chat.report import report_chat, template_report
from ggufscope.cli.arguments import SourceArgument
from ggufscope.cli.output import (
    FormatOption,
    JsonFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    files_of,
)
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.sources.names import STDIN


def command(
    source: SourceArgument,
    messages: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="In place of the samples, a JSON list of messages or a chat request, "
            "or - for standard input.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Run this named template, such as rag."),
    ] = None,
    format: FormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    output: OutputOption = None,
) -> None:
    """Run the chat template, and show the prompts that the model gets.

    \b
    Examples:
      ggufscope template model.gguf
      ggufscope template hf://owner/repo/model.gguf --messages chat.json
      ggufscope template model.gguf --json | jq -r '.prompts[0].text'

    Only the header is read, and the template runs in a sandbox. Exit 1 means that it gives no
    prompt for the plain sample, or for your messages.
    """
    out = Output.choose(format, output, markdown=markdown, json=json)
    if source == STDIN and messages == Path(STDIN):
        raise UsageError("standard input can be only one of the two", remedy="Name a file.")
    own = None if messages is None else _read(messages)
    with Model.open(source) as model:
        report = report_chat(model, own, name)
    out.report(
        document=lambda: template_report(report, model.source.title),
        data=lambda: report,
        inputs=[messages, *files_of(model)],
    )
    raise typer.Exit(0 if report.ok else 1)


def _read(path: Path) -> Conversation:
    try:
        if path != Path(STDIN):
            with path.open("rb") as file:
                return read_conversation(file, str(path))
        if sys.stdin is None:
            raise UsageError("standard input is closed", remedy="Name a file of messages.")
        return read_conversation(sys.stdin.buffer, "standard input")
    except OSError as error:
        cause = f"cannot read the messages: {error.strerror}"
        raise UsageError(cause, source=str(path), remedy="Check the path.") from None
