"""Parses chat templates. jinja2 only reads them: it never compiles or runs one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

from ggufscope.chat import engine
from ggufscope.text import shorten

MAX_TEMPLATE_CHARACTERS = 2**17
"""For all of a file's templates together. The longest real ones have about 20,000."""
MAX_TEMPLATES = 64
MAX_DEPTH = 200
"""Of the syntax tree, in which a sum of N terms is N deep."""

_GO_STYLE = re.compile(r"\{\{-? ?(?:(?:if|range) )?\.[A-Z]")
_WORD = re.compile(r"[\w./\\:-]{1,200}")
_TOO_DEEP = "it is nested too deeply"


class _Generation(Extension):
    """transformers' `{% generation %}`, which marks what the assistant says and adds no text."""

    tags = {"generation"}  # noqa: RUF012 (the base class declares it so)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


# llama.cpp and transformers both trim the white space around statements.
_READER = Environment(
    extensions=["jinja2.ext.loopcontrols", "jinja2.ext.do", _Generation],
    trim_blocks=True,
    lstrip_blocks=True,
)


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
    tree: nodes.Template = field(default_factory=lambda: nodes.Template([]))

    @property
    def go_style(self) -> bool:
        return bool(_GO_STYLE.search(self.source))

    @property
    def for_chat(self) -> bool:
        """False for a reranker's or a speech model's, which llama.cpp fills in another way."""
        speech = any(name.startswith(engine.SPEECH_PREFIX) for name in self.names)
        return self.key != engine.RERANK and not speech

    @property
    def too_deep(self) -> bool:
        """Whether `error` is only a limit of this parser, so that llama.cpp may still read it."""
        return self.error == _TOO_DEEP

    @property
    def word(self) -> str | None:
        """The name or path that stands in place of a template, if one does."""
        return self.source.strip() if _WORD.fullmatch(self.source.strip()) else None


@lru_cache(maxsize=64)  # the quants of one model share a template
def parse_template(key: str, source: str) -> Template:
    try:
        tree = _READER.parse(source)
    except TemplateSyntaxError as error:
        return Template(key, source, f"line {error.lineno}: {shorten(error.message or '', 200)}")
    except RecursionError:
        return Template(key, source, _TOO_DEEP)
    except (ValueError, SyntaxError):
        return Template(key, source, "it has a number that cannot be read")
    if _depth(tree) > MAX_DEPTH:
        return Template(key, source, _TOO_DEEP)
    texts = [node.data for node in tree.find_all(nodes.TemplateData)]
    texts += [node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]
    names = frozenset(node.name for node in tree.find_all(nodes.Name))
    return Template(key, source, "", "\n".join(texts), names, tree)


def lexemes(template: Template) -> Iterator[tuple[int, str, str]]:
    """The line, kind and text of each word and sign of a template that parses."""
    return (found for found in _READER.lex(template.source) if found[1] != "whitespace")


def _depth(tree: nodes.Node) -> int:
    depth, level = 0, [tree]
    while level:
        depth, level = depth + 1, [child for node in level for child in node.iter_child_nodes()]
    return depth
