"""Finds what a template asks of Jinja and llama.cpp's own engine lacks."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from jinja2 import nodes
from jinja2.filters import FILTERS

from ggufscope.chat import engine
from ggufscope.chat.outline import own_names, plain_nodes
from ggufscope.chat.syntax import Template, lexemes
from ggufscope.text import shorten

Reach = Literal["parsing", "chat", "branch"]
"""llama.cpp fails as it reads the template, in a plain chat, or only beyond one, as with tools."""

_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_WITH_COMMAS = ("set", "for", "with", "import")
_END = (0, "", "")
_WORD_OPERATORS = ("and", "or", "not", "if", "else", "in", "is", "elif")
# Where each filter takes the name of a test.
_TEST_ARGUMENT = {"select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}


class Gap(NamedTuple):
    line: int
    kind: str
    """Such as `filter` or `statement`."""
    name: str
    reach: Reach

    @property
    def misspelt(self) -> bool:
        """It is a filter that Jinja lacks too."""
        return self.kind == "filter" and self.name.isidentifier() and self.name not in FILTERS

    def __str__(self) -> str:
        return f"the {self.kind} `{shorten(self.name)}` (line {self.line})"


def find_gaps(template: Template) -> list[Gap]:
    """By line, each at the first place where it does the most harm."""
    if template.error or template.key == engine.RERANK:
        return []
    tree, plain = template.tree, set(map(id, plain_nodes(template)))
    found = [
        Gap(*gap, "parsing")
        for gap in (*_unreadable(template), *_bare_tuples(template), *_unparsed(tree))
    ]
    for node, kind, name in (*_unknown(template, own_names(template)), *_stray_jumps(tree)):
        found.append(Gap(node.lineno, kind, name, "chat" if id(node) in plain else "branch"))
    first: dict[tuple[str, str], Gap] = {}
    for gap in sorted(found, key=lambda gap: (gap.reach == "branch", gap.line)):
        first.setdefault((gap.kind, gap.name), gap)
    return sorted(first.values())


def _unreadable(template: Template) -> Iterator[tuple[int, str, str]]:
    """The spellings that the syntax tree no longer shows."""
    testing = False
    for (line, kind, text), (_, next_kind, next_text) in pairwise([*lexemes(template), _END]):
        if kind == "raw_begin":
            yield line, "statement", "raw"
        elif kind == "block_begin" and next_text not in engine.STATEMENTS:
            yield line, "statement", next_text.removeprefix("end")
        elif kind.startswith(("block_", "variable_")) and "+" in text:
            yield line, "syntax", text.strip()
        elif kind == "operator" and text in ("//", "**"):
            yield line, "operator", text
        elif kind == "string":
            escapes = re.findall(r"\\(.)", text, re.DOTALL)
            yield from ((line, "escape", f"\\{c}") for c in escapes if c not in engine.ESCAPES)
        elif kind in ("integer", "float") and not _NUMBER.fullmatch(text):
            yield line, "number", text
        elif text == ":" and kind == "operator" and next_kind == "block_end":
            yield line, "syntax", ": %}"
        elif testing and text != "not" and _starts_value(next_kind, next_text):
            yield line, "syntax", f"is {text} {next_text}"
        testing = kind == "name" and (text == "is" or (text == "not" and testing))


def _bare_tuples(template: Template) -> Iterator[tuple[int, str, str]]:
    """As in `{{ a, b }}`, where a `+` was meant. Some statements take such a comma."""
    depth, allowed = 0, False
    for line, kind, text in lexemes(template):
        if kind.endswith("_begin") or (kind == "name" and text in _WITH_COMMAS):
            allowed = kind == "name"
        elif kind == "operator":
            depth += (text in "([{") - (text in ")]}")
            if text == "," and not depth and not allowed:
                yield line, "syntax", "a, b"


def _starts_value(kind: str, text: str) -> bool:
    named = kind == "name" and text not in _WORD_OPERATORS
    return named or kind in ("string", "integer", "float") or text in ("[", "{")


def _unparsed(tree: nodes.Template) -> Iterator[tuple[int, str, str]]:
    for node in tree.find_all(nodes.Node):
        match node:
            case nodes.Neg() | nodes.Pos() if type(getattr(node.node, "value", "")) not in (
                int,
                float,
            ):
                yield node.lineno, "operator", f"{node.operator}x"
            case nodes.Tuple(items=[] | [_]):
                yield node.lineno, "syntax", "(x,)" if node.items else "()"
            case nodes.For(recursive=True):
                yield node.lineno, "syntax", "for … recursive"
            case nodes.FilterBlock(filter=nodes.Filter(node=nodes.Filter())):
                yield node.lineno, "syntax", "filter a | b"


def _unknown(template: Template, own: set[str]) -> Iterator[tuple[nodes.Node, str, str]]:
    """What llama.cpp looks up only when it gets there."""
    for node in template.tree.find_all(nodes.Node):
        match node:
            case nodes.Filter(name=name) if name not in engine.FILTERS:
                yield node, "filter", name
            case nodes.Filter(name="map", args=[nodes.Const(value=name), *_]):
                yield node, "filter", f"map({name!r})"
            case nodes.Filter(name="tojson", kwargs=options):
                if any(o.key == "sort_keys" and o.value == nodes.Const(True) for o in options):
                    yield node, "filter", "tojson(sort_keys=true)"
            case nodes.Filter(name=name, args=given) if name in _TEST_ARGUMENT:
                for test in given[_TEST_ARGUMENT[name] :][:1]:
                    if isinstance(test, nodes.Const) and test.value not in engine.TESTS:
                        yield node, "test", str(test.value)
            case nodes.Test(name=name) if name not in engine.TESTS:
                yield node, "test", name
            case nodes.Call(node=nodes.Name(name=name)) if name not in own:
                yield from [] if name in engine.FUNCTIONS else [(node, "function", name)]
            case nodes.Call(node=nodes.Getattr(attr=name)) if name not in engine.METHODS:
                yield node, "method", name
            case nodes.Call(node=nodes.Getattr(attr="join", node=nodes.Const())):
                yield node, "method", "str.join"
            case nodes.Mod(left=nodes.Const(value=str())):
                yield node, "operator", "str % x"
            case nodes.CallBlock():
                yield node, "statement", "call"
            case nodes.AssignBlock(filter=nodes.Filter()):
                yield node, "syntax", "set x | filter"


def _stray_jumps(node: nodes.Node) -> Iterator[tuple[nodes.Node, str, str]]:
    if isinstance(node, nodes.Break | nodes.Continue):
        yield node, "statement", f"{type(node).__name__.lower()} outside a loop"
    for child in node.iter_child_nodes(exclude=["body"] if isinstance(node, nodes.For) else None):
        yield from _stray_jumps(child)
