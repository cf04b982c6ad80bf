"""The `check` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from ggufscope.checks.runner import chosen_rules
from ggufscope.checks.settings import Settings, parse_expectation, split_names
from ggufscope.checks.settings_file import find_config, read_config
from ggufscope.checks.sources import Checked, check_source, unreadable
from ggufscope.cli.output import HtmlFlag, JsonFlag, MapFlag, MarkdownFlag, Output, OutputOption
from ggufscope.cli.progress import progress_bar
from ggufscope.cli.speed import ThreadsOption
from ggufscope.cli.streams import tell
from ggufscope.errors import GGUFScopeError, MissingSourceError, UsageError
from ggufscope.model.discovery import distinct_models, find_models
from ggufscope.render.document import Block, Document
from ggufscope.sizes import parse_size
from ggufscope.views.check.ci import github_report, junit_report
from ggufscope.views.check.page import check_page, finding_map
from ggufscope.views.check.report import check_json, closing_blocks, model_blocks

_Names = list[str] | None


def command(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="Files, folders, URLs, hf:// or ollama:// names, or -."
        ),
    ],
    strict: Annotated[
        bool | None, typer.Option("--strict/--no-strict", help="Fail on warnings too.")
    ] = None,
    data: Annotated[
        bool | None,
        typer.Option("--data/--no-data", help="Scan tensor data.  [default: unless it is remote]"),
    ] = None,
    select: Annotated[
        _Names, typer.Option(metavar="RULES", help="Run only these rules, with commas between.")
    ] = None,
    ignore: Annotated[_Names, typer.Option(metavar="RULES", help="Leave these rules out.")] = None,
    expect: Annotated[
        _Names, typer.Option(metavar="KEY=VALUE", help="Require this value. Repeatable.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Fail a larger model, such as 4GiB.")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Take settings from FILE.  [default: the nearest ggufscope.toml, "
            "or pyproject.toml with a [tool.ggufscope] table]",
        ),
    ] = None,
    no_config: Annotated[bool, typer.Option("--no-config", help="Read no settings file.")] = False,
    map: MapFlag = False,
    threads: ThreadsOption = None,
    format: Annotated[
        Literal["table", "markdown", "json", "html", "github", "junit"] | None,
        typer.Option("--format", help="The output format.  [default: table]"),
    ] = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    html: HtmlFlag = False,
    output: OutputOption = None,
) -> None:
    """Tell whether a model will load, and whether its weights are sound.

    Exit 1 means errors, or with --strict warnings. `ggufscope rules` explains each rule.

    \b
    Examples:
      ggufscope check model.gguf
      ggufscope check models/ --strict --format github
      ggufscope check model.gguf --expect general.file_type=Q4_K_M --max-size 4GiB
      ggufscope check model.gguf --ignore chat-template --no-data
    """
    out = Output.choose(format, output, markdown=markdown, json=json, html=html)
    if config and no_config:
        raise UsageError("--config and --no-config contradict each other", remedy="Choose one.")
    config = config or (None if no_config else find_config(Path.cwd()))
    stored = read_config(config) if config else Settings()
    selected = split_names(select or ())
    still_ignored = [name for name in stored.ignore if name not in selected]
    settings = replace(
        stored,
        strict=stored.strict if strict is None else strict,
        data=stored.data if data is None else data,
        select=selected or stored.select,
        ignore=split_names([*still_ignored, *(ignore or ())]),
        expect={**stored.expect, **dict(parse_expectation(text) for text in expect or ())},
        max_size=stored.max_size if max_size is None else parse_size(max_size, "--max-size"),
    )
    chosen_rules(settings)

    names, errors = _expand(sources)
    checked = []
    for name in names:
        try:
            with progress_bar("Checking") as progress:
                checked.append(check_source(name, settings, progress))
        except GGUFScopeError as error:
            errors.append(error)
    for failure in errors:
        tell("error", str(failure))
    if checked:
        checked += [unreadable(failure, settings) for failure in errors]
        _report(out, checked, settings, config, map, inputs=[config, *(Path(n) for n in names)])
    raise typer.Exit(2 if errors else int(not all(one.result.ok for one in checked)))


def _expand(sources: list[str]) -> tuple[list[str], list[GGUFScopeError]]:
    names: list[str] = []
    errors: list[GGUFScopeError] = []
    for source in sources:
        try:
            found = list(find_models(source))
        except GGUFScopeError as error:
            errors.append(error)
            continue
        if not found:
            remedy = "Check the name, and that the step that makes the models has run."
            errors.append(MissingSourceError("it holds no GGUF file", source=source, remedy=remedy))
        names += found
    return distinct_models(names), errors


def _report(
    out: Output,
    checked: list[Checked],
    settings: Settings,
    config: Path | None,
    with_map: bool,
    inputs: list[Path | None],
) -> None:
    results = [one.result for one in checked]
    config_name = config.name if config else None

    def document() -> Document:
        blocks: list[Block] = []
        for one in checked:
            blocks += model_blocks(one.result, out.format)
            blocks += finding_map(one) if with_map else ()
        return blocks + closing_blocks(results, config_name)

    if out.format == "github":
        out.write(github_report(results), inputs)
    elif out.format == "junit":
        out.write(junit_report(results, settings.strict), inputs)
    else:
        out.report(
            document=document,
            data=lambda: check_json(results, str(config) if config else None),
            page=lambda: check_page(checked, config_name),
            inputs=inputs,
        )
