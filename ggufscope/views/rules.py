"""`rules`: the rules, from their own definitions."""

from collections.abc import Sequence
from itertools import groupby

from ggufscope.checks.rule import Rule
from ggufscope.render.document import (
    Block,
    Column,
    Document,
    Heading,
    Paragraph,
    Span,
    Table,
    code,
)
from ggufscope.views.check.report import TONES


def rules_json(rules: Sequence[Rule]) -> dict[str, object]:
    fields = ("name", "severity", "topic", "description", "hint")
    return {"rules": [{name: getattr(rule, name) for name in fields} for rule in rules]}


def rules_report(rules: Sequence[Rule], *, full: bool) -> Document:
    """A line for each rule, or with `full` its whole description and hint."""
    blocks: list[Block] = []
    for topic, same in groupby(rules, key=lambda rule: rule.topic):
        if len(rules) > 1:
            blocks.append(Heading(topic.replace("_", " ").capitalize()))
        if not full:
            columns = (Column("Rule"), Column("Severity"), Column("Reports that"))
            rows = [
                (code(r.name), _severity(r), _prose(r.description.split(". ")[0])) for r in same
            ]
            blocks.append(Table(columns, rows))
            continue
        for rule in same:
            blocks += [
                Heading(rule.name, level=3),
                Paragraph((_severity(rule), ": ", *_prose(rule.description))),
                Paragraph(("What to do: ", *_prose(rule.hint))),
            ]
    return blocks


def _severity(rule: Rule) -> Span:
    return Span(rule.severity, TONES[rule.severity])


def _prose(text: str) -> tuple[Span, ...]:
    """A docstring's backticks mark code."""
    return tuple(Span(part, code=bool(n % 2)) for n, part in enumerate(text.split("`")))
