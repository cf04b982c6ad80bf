"""Whether two templates with different texts give the same prompts."""

from dataclasses import dataclass

from jinja2 import nodes

from ggufscope.chat.conversations import EVERY_SAMPLE
from ggufscope.chat.lint import unsupported_features
from ggufscope.chat.parse import MAX_TEMPLATE_CHARACTERS, Template, parse_template
from ggufscope.chat.prompts import Ends, Renderer
from ggufscope.chat.sandbox import Rendering
from ggufscope.text import listing, plural, shorten

# The samples have up to five messages, so they try any smaller count or index.
_FEW = 4


@dataclass(frozen=True, slots=True)
class Equivalence:
    same: bool | None
    """None if that could not be told."""
    message: str
    prompts: tuple[str, str] | None = None
    """The first two that differ."""


def compare_prompts(sources: tuple[str, str], names: tuple[str, str], ends: Ends) -> Equivalence:
    if max(map(len, sources)) > MAX_TEMPLATE_CHARACTERS:
        return Equivalence(
            None, f"one has over {MAX_TEMPLATE_CHARACTERS:,} characters, and was not run"
        )
    a, b = (Renderer(parse_template(*pair), ends) for pair in zip(names, sources, strict=True))
    for one in (a, b):
        if one.template.error:
            return Equivalence(
                False, f"the one in {one.template.key} does not parse: {one.template.error}"
            )
    features = [
        {(feature.kind, feature.name): feature for feature in unsupported_features(one.template)}
        for one in (a, b)
    ]
    for name, own, other in zip(names, features, reversed(features), strict=True):
        if alone := [feature for kind, feature in own.items() if kind not in other]:
            return Equivalence(
                False, f"only the one in {name} uses what llama.cpp lacks: {listing(alone)}"
            )
    pairs = list(zip(EVERY_SAMPLE, a.render(EVERY_SAMPLE), b.render(EVERY_SAMPLE), strict=True))
    ran = [(sample, x, y) for sample, x, y in pairs if not (_stopped(x) or _stopped(y))]
    if unlike := [(s.name, _shown(x), _shown(y)) for s, x, y in ran if _outcome(x) != _outcome(y)]:
        count = f"{len(unlike)} of {plural(len(pairs), 'sample conversation')}"
        message = f'it gives another prompt for {count}, first for "{unlike[0][0]}"'
        return Equivalence(False, message, unlike[0][1:])
    if stopped := next(filter(None, (_stopped(one) for _, *both in pairs for one in both)), None):
        return Equivalence(None, f"its prompts could not be compared: {stopped}")
    agreed = f"it gives the same prompts for {plural(len(pairs), 'sample conversation')}"
    if a.program.source != b.program.source:
        if all(x.failure for _, x, _ in pairs):
            return Equivalence(None, "neither takes any of the sample conversations")
        unseen_a = a.program.branches.difference(*(x.reached for _, x, _ in pairs))
        unseen_b = b.program.branches.difference(*(y.reached for _, _, y in pairs))
        if unseen_a != unseen_b:
            return Equivalence(None, f"{agreed}, but differs in a branch that none of them reaches")
        if untried := _untried(a.template, b.template) or _untried(b.template, a.template):
            message = f"{agreed}, but none of them tries {listing(untried)}, which only one uses"
            return Equivalence(None, message)
    return Equivalence(True, f"it differs only in spelling: {agreed}")


def _untried(one: Template, other: Template) -> list[str]:
    """What only `one` searches, cuts or compares by, and no sample could have shown."""
    sampled = str([(s.messages, s.tools, s.variables) for s in EVERY_SAMPLE])
    return sorted(
        shorten(repr(value))
        for value in _operands(one) - _operands(other)
        if (repr(value)[1:-1] not in sampled if isinstance(value, str) else value > _FEW)
    )


def _operands(template: Template) -> set[str | int]:
    holders: list[nodes.Node] = [*template.tree.find_all((nodes.Compare, nodes.Slice))]
    for call in template.tree.find_all((nodes.Call, nodes.Filter, nodes.Test)):
        match call:
            case nodes.Call(node=nodes.Getattr(attr="get")):
                pass  # another way to write a lookup
            case nodes.Call(node=nodes.Getattr()) | nodes.Filter() | nodes.Test():
                holders += call.args
    return {
        found.value
        for holder in holders
        for found in (holder, *holder.find_all(nodes.Const))
        if isinstance(found, nodes.Const) and isinstance(found.value, str | int)
    }


def _stopped(found: Rendering) -> str | None:
    failure = found.failure
    return failure.message if failure and failure.kind in ("limit", "unsupported") else None


def _outcome(found: Rendering) -> str | None:
    return None if found.failure else found.text


def _shown(found: Rendering) -> str:
    return f"(no prompt: {found.failure.message})" if found.failure else found.text
