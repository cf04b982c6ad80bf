"""Parses chat templates. Nothing here compiles or renders one: a template is a program."""

import re
from dataclasses import dataclass

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

from ggufscope.checks.subject import Subject
from ggufscope.model.tokenizer import chat_templates
from ggufscope.text import shorten

MAX_TEMPLATE_CHARACTERS = 2**17
"""For all of a file's templates together. The longest real ones have about 20,000."""
MAX_TEMPLATES = 64

_GO_STYLE = re.compile(r"\{\{-? ?(?:(?:if|range) )?\.[A-Z]")


class _Generation(Extension):
    """transformers' `{% generation %}`, which marks what the assistant says."""

    tags = {"generation"}  # noqa: RUF012 (the base class declares it so)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@dataclass(frozen=True, slots=True)
class Template:
    key: str
    source: str
    error: str = ""
    """Why it does not parse."""
    literal: str = ""
    """All the text that it can emit by itself."""
    names: frozenset[str] = frozenset()
    """The variables that it mentions."""

    @property
    def go_style(self) -> bool:
        return bool(_GO_STYLE.search(self.source))


def parsed_templates(subject: Subject) -> list[Template] | None:
    """None if they are past the limits above."""
    sources = chat_templates(subject.model)
    if len(sources) > MAX_TEMPLATES or sum(map(len, sources.values())) > MAX_TEMPLATE_CHARACTERS:
        return None
    return [parse_template(key, source) for key, source in sources.items()]


def parse_template(key: str, source: str) -> Template:
    environment = Environment(extensions=["jinja2.ext.loopcontrols", "jinja2.ext.do", _Generation])
    try:
        tree = environment.parse(source)
        texts = [node.data for node in tree.find_all(nodes.TemplateData)]
        texts += [node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]
        names = frozenset(node.name for node in tree.find_all(nodes.Name))
    except TemplateSyntaxError as error:
        return Template(key, source, f"line {error.lineno}: {shorten(error.message or '', 200)}")
    except RecursionError:
        return Template(key, source, "it is nested too deeply")
    except (ValueError, SyntaxError):
        return Template(key, source, "it has a number that cannot be read")
    return Template(key, source, "", "\n".join(texts), names)
