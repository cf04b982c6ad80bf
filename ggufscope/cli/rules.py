"""The `rules` command."""

from typing import Annotated

import typer

from ggufscope.checks.report import rules_json, rules_report
from ggufscope.checks.rule import all_rules, find_rule
from ggufscope.cli.output import FormatOption, JsonFlag, MarkdownFlag, Output, OutputOption


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="One rule, to see it in full.")
    ] = None,
    format: FormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    output: OutputOption = None,
) -> None:
    """List the rules of `check`, or explain one.

    \b
    Examples:
      ggufscope rules
      ggufscope rules non-finite
    """
    out = Output.choose(format, output, markdown=markdown, json=json)
    rules = list(all_rules().values()) if name is None else [find_rule(name)]
    full = name is not None or out.format == "markdown"
    out.report(document=lambda: rules_report(rules, full=full), data=lambda: rules_json(rules))
