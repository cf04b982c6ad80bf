"""What a template writes in a plain chat, as far as that shows without running it.

A branch for tools, media or reasoning is told by the words in its condition. That is a guess, so
it serves only to keep quiet about such branches.
"""

import re
from collections.abc import Iterable, Iterator

from jinja2 import nodes

from ggufscope.analysis.chat.syntax import Template

CONTENT, ROLE, EOS, OTHER = "\ufdd0\ufdd1\ufdd2\ufdd3"
"""Stand in an outline for what is not known text. Unicode keeps them for such a use."""
BEYOND_CHAT = re.compile(
    "tool|func|ipython|observ|param|argu|schema|image|img|video|audio|vision|media|docu|cit[ae]"
    "|think|thought|reason|control",
    re.IGNORECASE,
)


def plain_nodes(template: Template, everywhere: bool = False) -> list[nodes.Node]:
    """In the order written, with the macros that they call. `everywhere` leaves out no branch."""
    macros = {macro.name: macro for macro in template.tree.find_all(nodes.Macro)}
    found: list[nodes.Node] = []
    waiting: list[nodes.Node] = [template.tree]
    while waiting:
        found.append(node := waiting.pop())
        below = [] if isinstance(node, nodes.Macro) else [*node.iter_child_nodes()]
        if not everywhere and isinstance(node, nodes.If | nodes.CondExpr | nodes.For):
            below = [*_taken(node)]
        if isinstance(node, nodes.Name) and node.name in macros:
            below = macros.pop(node.name).body
        waiting += reversed(below)
    return found


def _taken(node: nodes.If | nodes.CondExpr | nodes.For) -> Iterator[nodes.Node]:
    if isinstance(node, nodes.For):
        yield from [node.iter] if _beyond(node.iter) else node.iter_child_nodes()
    elif isinstance(node, nodes.CondExpr):
        holds = _holds(node.test)
        yield node.test
        yield from [node.expr1] if holds is not False else []
        yield from [node.expr2] if holds is not True and node.expr2 else []
    else:
        for branch in (node, *node.elif_):
            holds = _holds(branch.test)
            yield branch.test
            yield from branch.body if holds is not False else []
            if holds:
                return
        yield from node.else_


def _holds(test: nodes.Node) -> bool | None:
    """Whether a condition holds in a plain chat. None if that does not show."""
    match test:
        case nodes.Not():
            return None if (inner := _holds(test.node)) is None else not inner
        case nodes.And() | nodes.Or():
            settles, both = isinstance(test, nodes.Or), {_holds(test.left), _holds(test.right)}
            return settles if settles in both else None if None in both else not settles
        case nodes.Test(name="string" | "mapping") if _is_content(test.node):
            return test.name == "string"
        case _ if not _beyond(test):
            return None
        case nodes.Test():
            return test.name in ("none", "undefined")
        case nodes.Compare(ops=[nodes.Operand(op="ne" | "notin", expr=other)]) if _beyond(other):
            return True
        case nodes.Compare(ops=[nodes.Operand(expr=nodes.List() | nodes.Tuple() as choices)]):
            return False if all(map(_beyond, choices.items)) else None
    return False


def _words(node: nodes.Node) -> Iterator[str]:
    for part in (node, *node.find_all((nodes.Name, nodes.Getattr, nodes.Const))):
        for name in ("name", "attr", "value"):
            yield str(getattr(part, name, ""))


def _beyond(node: nodes.Node) -> bool:
    return any(map(BEYOND_CHAT.search, _words(node)))


def _is_content(node: nodes.Node) -> bool:
    return any(word.endswith(("content", "text")) for word in _words(node))


def outline(path: Iterable[nodes.Node]) -> str:
    """The text that these nodes write or put in a variable, one branch after another."""
    pieces: list[str] = []
    for node in path:
        if isinstance(node, nodes.Output):
            pieces += map(_text, node.nodes)
        elif isinstance(node, nodes.Assign) and isinstance(node.node, nodes.Add | nodes.Concat):
            pieces.append(_text(node.node))
    return "".join(pieces)


def _text(node: nodes.Node) -> str:
    match node:
        case nodes.TemplateData():
            return node.data
        case nodes.Const():
            return str(node.value)
        case nodes.Add() | nodes.Concat():
            return "".join(map(_text, node.iter_child_nodes()))
        case nodes.CondExpr():
            return "".join(map(_text, node.iter_child_nodes(exclude=["test"])))
        case nodes.Filter(node=inner) if inner:
            return _text(inner)
        case nodes.Name(name="eos_token"):
            return EOS
    return CONTENT if _is_content(node) else ROLE if "role" in _words(node) else OTHER
