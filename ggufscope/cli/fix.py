"""The `fix` command."""

from pathlib import Path
from typing import Annotated

import typer

from ggufscope.checks.config import find_config, read_config
from ggufscope.checks.settings import Settings
from ggufscope.cli.output import FormatOption, JsonFlag, MarkdownFlag, Output
from ggufscope.cli.streams import progress_bar
from ggufscope.errors import UsageError
from ggufscope.fixes.assignments import Assignment, read_assignment
from ggufscope.fixes.report import fix_document, fix_json
from ggufscope.fixes.run import Job, with_flags
from ggufscope.model.edits import fix_arguments
from ggufscope.render.escape import shell_command
from ggufscope.sizes import parse_pair
from ggufscope.sources.names import display_name

_Names = list[str] | None


def command(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="Files or folders; with -o, also URLs, hf:// or ollama://."
        ),
    ],
    reference: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="SOURCE",
            help="Take templates, special tokens and settings from this checkpoint or GGUF, "
            "which must have the same weights.",
        ),
    ] = None,
    assignments: Annotated[
        _Names,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Set a key. KEY:u32 gives a type, and KEY[3] names one item. Repeatable.",
        ),
    ] = None,
    files: Annotated[
        _Names,
        typer.Option("--set-file", metavar="KEY=FILE", help="Set a key to a file's text."),
    ] = None,
    remove: Annotated[_Names, typer.Option(metavar="KEY", help="Remove a key. Repeatable.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write the fixed release to DIR."),
    ] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Replace each file that changes.")
    ] = False,
    ignore: Annotated[
        _Names, typer.Option(metavar="RULES", help="Neither apply nor enforce these rules.")
    ] = None,
    data: Annotated[
        bool | None,
        typer.Option(
            "--data/--no-data", help="Scan the tensor data of the new files.  [default: no-data]"
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Take check's settings from FILE.  [default: as check]"),
    ] = None,
    no_config: Annotated[bool, typer.Option("--no-config", help="Read no settings file.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Show whole diffs, and notes.")] = False,
    format: FormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
) -> None:
    """Correct a model's metadata, and leave its tensors as they are.

    By itself it applies the findings of `check` that have one right answer. With neither -o nor
    --in-place it shows the plan and writes nothing. Exit 1 means that something is left to fix.

    \b
    Examples:
      ggufscope fix model.gguf
      ggufscope fix quants/ --from my-checkpoint/ --in-place
      ggufscope fix quants/ --set-file tokenizer.chat_template=chat.jinja -o fixed
      ggufscope fix model.gguf --set general.license=mit --remove general.url -o new
    """
    report = Output.choose(format, None, markdown=markdown, json=json)
    if config and no_config:
        raise UsageError("--config and --no-config contradict each other", remedy="Choose one.")
    found = config or (None if no_config else find_config(Path.cwd()))
    settings = with_flags(read_config(found) if found else Settings(), ignore or (), data)
    values = [Assignment(*parse_pair(text, "--set", "KEY=VALUE")) for text in assignments or ()]
    values += [read_assignment(*parse_pair(t, "--set-file", "KEY=FILE")) for t in files or ()]
    job = Job(sources, reference, values, remove or (), output, in_place, settings)
    result = job.run(progress_bar)

    words = fix_arguments([*map(display_name, sources)], result.reference)
    flags = {"--set": assignments, "--set-file": files, "--remove": remove, "--ignore": ignore}
    words += [word for flag, given in flags.items() for one in given or () for word in (flag, one)]
    words += ["--config", str(config)] if config else ["--no-config"] * no_config
    report.report(
        document=lambda: fix_document(result, shell_command(words), full),
        data=lambda: fix_json(result),
    )
    raise typer.Exit(int(not result.ok))
