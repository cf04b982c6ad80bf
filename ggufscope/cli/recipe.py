"""The `recipe` command."""

import typer

from ggufscope.cli.arguments import SourceArgument
from ggufscope.cli.output import (
    FormatOption,
    JsonFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    files_of,
)
from ggufscope.cli.streams import tell
from ggufscope.describe.recipe import find_recipe, recipe_document, recipe_json, recipe_script
from ggufscope.model.model import Model


def command(
    source: SourceArgument,
    format: FormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    output: OutputOption = None,
) -> None:
    """Print the llama-quantize command that repeats a quant.

    \b
    Examples:
      ggufscope recipe model-Q4_K_XL.gguf
      ggufscope recipe hf://owner/repo/model-UD-Q2_K_XL.gguf
      ggufscope recipe model.gguf --json | jq .arguments

    Only the header is read. Exit 1 means that llama-quantize cannot give some tensor its type.
    """
    out = Output.choose(format, output, markdown=markdown, json=json)
    with Model.open(source) as model:
        recipe = find_recipe(model)
    view = recipe_document if out.format == "markdown" else recipe_script
    out.report(
        document=lambda: view(recipe), data=lambda: recipe_json(recipe), inputs=files_of(model)
    )
    if not recipe.ok:
        if not out.is_terminal:
            tell("warning", f"{recipe.source}: {recipe.notes[0]}")
        raise typer.Exit(1)
