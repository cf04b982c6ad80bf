"""Static analysis of a template: what a plain chat reaches, and what llama.cpp lacks.

A branch for tools, media or reasoning is told by the words in its condition. That is a guess, so
it serves only to keep quiet about such branches.
"""

import re
from collections.abc import Iterable, Iterator, Set
from itertools import pairwise
from typing import Literal, NamedTuple

from jinja2 import nodes
from jinja2.filters import FILTERS

from ggufscope.chat import engine
from ggufscope.chat.parse import Template, lexemes
from ggufscope.text import shorten

CONTENT, ROLE, EOS, OTHER = "\ufdd0\ufdd1\ufdd2\ufdd3"
"""Placeholders in `static_text` for what is not literal text. Unicode keeps them for such a use."""
BEYOND_CHAT = re.compile(
    "tool|func|ipython|observ|param|argu|schema|image|img|video|audio|vision|media|docu|cit[ae]"
    "|think|thought|reason|control",
    re.IGNORECASE,
)


def own_names(template: Template) -> set[str]:
    """The variables and macros that the template defines."""
    names = {name.name for name in template.tree.find_all(nodes.Name) if name.ctx != "load"}
    return names | {macro.name for macro in template.tree.find_all(nodes.Macro)} | {"caller"}


def plain_nodes(template: Template, everywhere: bool = False) -> list[nodes.Node]:
    """In the order written, with the macros that they call. `everywhere` leaves out no branch."""
    macros = {macro.name: macro for macro in template.tree.find_all(nodes.Macro)}
    unset = template.names - own_names(template) - engine.VARIABLES - engine.FUNCTIONS
    found: list[nodes.Node] = []
    waiting: list[nodes.Node] = [template.tree]
    while waiting:
        found.append(node := waiting.pop())
        if isinstance(node, nodes.Name) and node.name in macros:
            waiting += reversed(macros.pop(node.name).body)
        elif not isinstance(node, nodes.Macro):
            waiting += reversed([*(node.iter_child_nodes() if everywhere else _taken(node, unset))])
    return found


def _taken(node: nodes.Node, unset: Set[str]) -> Iterator[nodes.Node]:
    match node:
        case nodes.For() if _truth(node.iter, unset) is False:
            yield node.iter
        case nodes.And() | nodes.Or() if _truth(node.left, unset) is isinstance(node, nodes.Or):
            yield node.left
        case nodes.Call(node=nodes.Name(name="raise_exception")):
            pass
        case nodes.CondExpr():
            truth = _truth(node.test, unset)
            yield node.test
            yield from [node.expr1] if truth is not False else []
            yield from [node.expr2] if truth is not True and node.expr2 else []
        case nodes.If():
            for branch in (node, *node.elif_):
                truth = _truth(branch.test, unset)
                yield branch.test
                yield from branch.body if truth is not False else []
                if truth:
                    return
            yield from node.else_
        case _:
            yield from node.iter_child_nodes()


def _truth(test: nodes.Node, unset: Set[str]) -> bool | None:
    """Whether a condition holds in a plain chat. None if that does not show."""
    match test:
        case nodes.Not():
            return None if (inner := _truth(test.node, unset)) is None else not inner
        case nodes.And() | nodes.Or():
            settles = isinstance(test, nodes.Or)
            both = {_truth(test.left, unset), _truth(test.right, unset)}
            return settles if settles in both else None if None in both else not settles
        case nodes.Name(name=name) if name in unset:
            return False
        case nodes.Test(node=nodes.Name(name=name)) if name in unset:
            return test.name in ("none", "undefined")
        case nodes.Test(name="string" | "mapping") if _is_content(test.node):
            return test.name == "string"
        case _ if not _beyond(test):
            return None
        case nodes.Test():
            return test.name in ("none", "undefined")
        case nodes.Compare(ops=[nodes.Operand(op=op, expr=nodes.List() | nodes.Tuple() as among)]):
            return op == "notin" if all(map(_beyond, among.items)) else None
        case nodes.Compare(ops=[nodes.Operand(op="notin")]):
            return True
        case nodes.Compare(ops=[nodes.Operand(op="ne", expr=other)]):
            return _beyond(other)
    return False


def _words(node: nodes.Node) -> Iterator[str]:
    for part in (node, *node.find_all((nodes.Name, nodes.Getattr, nodes.Const))):
        for name in ("name", "attr", "value"):
            yield str(getattr(part, name, ""))


def _beyond(node: nodes.Node) -> bool:
    return any(map(BEYOND_CHAT.search, _words(node)))


def _is_content(node: nodes.Node) -> bool:
    return any(word.endswith(("content", "text")) for word in _words(node))


def static_text(path: Iterable[nodes.Node]) -> str:
    """The text that these nodes write or put in a variable, one branch after another."""
    pieces: list[str] = []
    for node in path:
        if isinstance(node, nodes.Output):
            pieces += map(_static_text, node.nodes)
        elif isinstance(node, nodes.Assign) and isinstance(node.node, nodes.Add | nodes.Concat):
            pieces.append(_static_text(node.node))
    return "".join(pieces)


def _static_text(node: nodes.Node) -> str:
    match node:
        case nodes.TemplateData():
            return node.data
        case nodes.Const():
            return str(node.value)
        case nodes.Add() | nodes.Concat():
            return "".join(map(_static_text, node.iter_child_nodes()))
        case nodes.CondExpr():
            return "".join(map(_static_text, node.iter_child_nodes(exclude=["test"])))
        case nodes.Filter(node=inner) if inner:
            return _static_text(inner)
        case nodes.Name(name="eos_token"):
            return EOS
    return CONTENT if _is_content(node) else ROLE if "role" in _words(node) else OTHER


Reach = Literal["parsing", "chat", "branch"]
"""llama.cpp fails as it reads the template, in a plain chat, or only beyond one, as with tools."""

_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_WITH_COMMAS = ("set", "for", "with", "import")
_END = (0, "", "")
_WORD_OPERATORS = ("and", "or", "not", "if", "else", "in", "is", "elif")
# Where each filter takes the name of a test.
_TEST_ARGUMENT = {"select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}


class UnsupportedFeature(NamedTuple):
    line: int
    kind: str
    """Such as `filter` or `statement`."""
    name: str
    reach: Reach

    @property
    def misspelt(self) -> bool:
        """It is a filter that Jinja lacks too."""
        return self.kind == "filter" and self.name.isidentifier() and self.name not in FILTERS

    @property
    def in_later_builds(self) -> bool:
        return _in_later_builds(self.name)

    def __str__(self) -> str:
        return f"the {self.kind} `{shorten(self.name)}` (line {self.line})"


def _in_later_builds(name: str) -> bool:
    return name in engine.LATER or name.startswith(engine.LATER_FORMS)


def aborting_nodes(template: Template) -> frozenset[int]:
    """The ids of the nodes at which every known llama.cpp aborts, if it gets there."""
    found = (*_unknown_names(template, own_names(template)), *_jumps_outside_loops(template.tree))
    return frozenset(id(node) for node, _, name in found if not _in_later_builds(name))


def unsupported_features(template: Template) -> list[UnsupportedFeature]:
    """By line, each at the first place where it does the most harm."""
    if template.error or not template.for_chat:
        return []
    tree, plain = template.tree, set(map(id, plain_nodes(template)))
    found = [
        UnsupportedFeature(*feature, "parsing")
        for feature in (*_unreadable(template), *_bare_tuples(template), *_unparsed(tree))
    ]
    # As in `{% if x.strftime is defined %}`, which keeps llama.cpp from the call.
    tested = (test.node for test in tree.find_all(nodes.Test) if test.name == "defined")
    guarded = {("method", node.attr) for node in tested if isinstance(node, nodes.Getattr)}
    for node, kind, name in (
        *_unknown_names(template, own_names(template)),
        *_jumps_outside_loops(tree),
    ):
        reached = id(node) in plain and (kind, name) not in guarded
        found.append(UnsupportedFeature(node.lineno, kind, name, "chat" if reached else "branch"))
    first: dict[tuple[str, str], UnsupportedFeature] = {}
    for feature in sorted(found, key=lambda feature: (feature.reach == "branch", feature.line)):
        first.setdefault((feature.kind, feature.name), feature)
    return sorted(first.values())


def _unreadable(template: Template) -> Iterator[tuple[int, str, str]]:
    """The spellings that the syntax tree no longer shows."""
    testing, previous = False, ""
    for (line, kind, text), (_, next_kind, next_text) in pairwise([*lexemes(template), _END]):
        if kind == "raw_begin":
            yield line, "statement", "raw"
        elif kind == "block_begin" and next_text not in engine.STATEMENTS:
            yield line, "statement", next_text.removeprefix("end")
        elif kind.startswith(("block_", "variable_")) and "+" in text:
            yield line, "syntax", text.strip()
        elif kind == "operator" and text in ("//", "**"):
            yield line, "operator", "**x" if previous in ("(", ",") else text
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
        previous = text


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


def _unknown_names(template: Template, own: set[str]) -> Iterator[tuple[nodes.Node, str, str]]:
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


def _jumps_outside_loops(node: nodes.Node) -> Iterator[tuple[nodes.Node, str, str]]:
    if isinstance(node, nodes.Break | nodes.Continue):
        yield node, "statement", f"{type(node).__name__.lower()} outside a loop"
    for child in node.iter_child_nodes(exclude=["body"] if isinstance(node, nodes.For) else None):
        yield from _jumps_outside_loops(child)
