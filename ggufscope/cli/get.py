"""The `get` command."""

from typing import Annotated, Literal

import typer

from ggufscope.cli.arguments import SourceArgument, parse_indexes
from ggufscope.cli.output import JsonFlag, Output, OutputOption, files_of
from ggufscope.cli.streams import tell
from ggufscope.describe.dump import exact_text, pick
from ggufscope.errors import UsageError
from ggufscope.model.model import Kind, Model
from ggufscope.render.escape import visible_lines
from ggufscope.render.json import report_json
from ggufscope.text import encode, nearest


def command(
    source: SourceArgument,
    key: Annotated[str, typer.Argument(metavar="KEY", help="A metadata key, in full.")],
    index: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Only these items of an array, such as 1,84,9 or 0-9."),
    ] = None,
    format: Annotated[
        Literal["table", "json"] | None,
        typer.Option("--format", help="The bare value, or JSON with its type.  [default: table]"),
    ] = None,
    json: JsonFlag = False,
    output: OutputOption = None,
) -> None:
    """Print one metadata value exactly.

    A string comes byte for byte, with no newline added, and an array as JSON. Exit 1 means that
    there is no such key.

    \b
    Examples:
      ggufscope get model.gguf general.architecture
      ggufscope get model.gguf tokenizer.chat_template -o template.jinja
      ggufscope get model.gguf tokenizer.ggml.tokens --index 1,84,9
    """
    out = Output.choose(format, output, json=json)
    with Model.open(source) as model:
        fields = {field.key: field for field in model.header.preamble} | model.fields
    if key not in fields and model.kind is Kind.HEADLESS:  # exit 1 would say that there is none
        message = "the first shard, which holds the keys, is missing"
        raise UsageError(message, source=model.source.name, remedy="Put it beside the others.")
    for problem in model.problems:
        if problem.code in ("duplicate-key", "missing-shard"):
            tell("warning", f"{model.source.name}: {problem.message}.")
    if (field := fields.get(key)) is None:
        remedy = nearest(key, fields) or "`ggufscope dump` lists the keys."
        tell("error", f"{model.source.name}: no key is named {key}. {remedy}")
        raise typer.Exit(1)

    indexes = None
    if index is not None:
        if field.items is None:
            message = f"--index: {key} is a {field.type_text}, not an array"
            raise UsageError(message, remedy="Leave --index out.")
        indexes = parse_indexes(index, "--index", len(field.items))
    value = pick(field, indexes)
    if out.format == "json":
        out.write(
            report_json({"key": key, "type": field.type.name, "value": value}), files_of(model)
        )
    elif out.is_terminal:
        out.write(visible_lines(exact_text(value, field.types[-1])).removesuffix("\n") + "\n")
    else:
        out.write(encode(exact_text(value, field.types[-1])), files_of(model))
