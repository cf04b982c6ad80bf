"""The `ls` command."""

import shutil
from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated

import typer

from ggufscope.cli.output import CsvFormatOption, JsonFlag, MarkdownFlag, Output, OutputOption
from ggufscope.cli.streams import progress_bar, tell
from ggufscope.describe.ls import Listing, list_models, ls_document, ls_sheet
from ggufscope.errors import GGUFScopeError
from ggufscope.text import listing, plural


def command(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE...",
            help="Folders, hf://owner/repo, ollama://, or single models.  [default: .]",
            show_default=False,
        ),
    ] = None,
    key: Annotated[
        list[str] | None,
        typer.Option(
            "--key",
            metavar="KEY",
            help="Add a column for this key; * stands for the architecture. Repeatable.",
        ),
    ] = None,
    hashes: Annotated[
        bool,
        typer.Option(
            "--hash", help="Read every byte, for each file's SHA-256 and a digest of the weights."
        ),
    ] = False,
    format: CsvFormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    output: OutputOption = None,
) -> None:
    """List the models in folders, a Hub repo or Ollama.

    \b
    Examples:
      ggufscope ls ~/.cache/huggingface/hub
      ggufscope ls hf://owner/repo
      ggufscope ls ollama://
      ggufscope ls --key general.license --key '*.block_count'
      ggufscope ls quants/ --hash
      ggufscope ls quants/ --markdown -o quants.md
    """
    out = Output.choose(format, output, markdown=markdown, json=json)
    show_list(sources or ["."], key or [], out, hashes)


def show_list(names: list[str], keys: list[str], out: Output, hashes: bool = False) -> Listing:
    """Write the list. Exit with 2 if some source could not be reached."""
    with progress_bar("Hashing" if hashes else "Reading headers") as progress:
        found = list_models(names, progress, keys, hashes)
    for_card = out.format == "markdown"
    width = shutil.get_terminal_size().columns if not for_card and out.is_terminal else None
    if found.rows or not found.failures:
        out.report(
            document=lambda: ls_document(found.rows, names, for_card=for_card, width=width),
            data=lambda: {"models": found.rows},
            sheet=lambda: ls_sheet(found.rows, keys, hashes),
            inputs=found.files,
        )
    if found.rows and (absent := [k for k in keys if all(r.keys[k] is None for r in found.rows)]):
        tell("warning", f"no model has {listing(absent)}. `ggufscope dump` lists a model's keys.")
    damaged = sum(bool(row.problems) for row in found.rows)
    if damaged and not out.is_terminal:
        tell("warning", f"the list shows problems in {plural(damaged, 'model')}.")
    if found.failures:
        _tell_failures(found.failures)
        raise typer.Exit(2)
    return found


def _tell_failures(failures: Iterable[GGUFScopeError]) -> None:
    """One line for each cause: a gated repo refuses every one of its files."""
    alike: dict[tuple[str, str], list[GGUFScopeError]] = defaultdict(list)
    for failure in failures:
        alike[failure.cause, failure.remedy].append(failure)
    for same in alike.values():
        more = f" So too for {listing([f.source for f in same[1:]], 3)}." if same[1:] else ""
        tell("error", f"{same[0]}{more}")
