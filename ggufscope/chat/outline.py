"""What a template writes in a plain chat, as far as that shows without running it.

A branch for tools, media or reasoning is told by the words in its condition. That is a guess, so
it serves only to keep quiet about such branches.
"""

import re
from collections.abc import Iterable, Iterator, Set

from jinja2 import nodes

from ggufscope.chat import engine
from ggufscope.chat.syntax import Template

CONTENT, ROLE, EOS, OTHER = "\ufdd0\ufdd1\ufdd2\ufdd3"
"""Stand in an outline for what is not known text. Unicode keeps them for such a use."""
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
        case nodes.For() if _holds(node.iter, unset) is False:
            yield node.iter
        case nodes.And() | nodes.Or() if _holds(node.left, unset) is isinstance(node, nodes.Or):
            yield node.left
        case nodes.Call(node=nodes.Name(name="raise_exception")):
            pass
        case nodes.CondExpr():
            holds = _holds(node.test, unset)
            yield node.test
            yield from [node.expr1] if holds is not False else []
            yield from [node.expr2] if holds is not True and node.expr2 else []
        case nodes.If():
            for branch in (node, *node.elif_):
                holds = _holds(branch.test, unset)
                yield branch.test
                yield from branch.body if holds is not False else []
                if holds:
                    return
            yield from node.else_
        case _:
            yield from node.iter_child_nodes()


def _holds(test: nodes.Node, unset: Set[str]) -> bool | None:
    """Whether a condition holds in a plain chat. None if that does not show."""
    match test:
        case nodes.Not():
            return None if (inner := _holds(test.node, unset)) is None else not inner
        case nodes.And() | nodes.Or():
            settles = isinstance(test, nodes.Or)
            both = {_holds(test.left, unset), _holds(test.right, unset)}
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
