"""The tensors that companions are made of."""

import re
from collections.abc import Iterable, Iterator

from ggufscope.checks.rule import Hit, Severity
from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model
from ggufscope.model.names import folded

_DIRECTION = re.compile(r"direction\.0*([1-9][0-9]{0,8})")


def fault(
    about: str, what: str, names: Iterable[str], severity: Severity = "error"
) -> Iterator[Hit]:
    """One hit for all the tensors, if there are any."""
    if listed := tuple(names):
        yield Hit(f"{what}: {folded(listed, 10)}", severity=severity, tensors=listed, about=about)


def pairs_of(
    model: Model, first: str, second: str
) -> tuple[list[tuple[Tensor, Tensor]], list[str]]:
    """The tensors whose names differ only in these suffixes, and the halves that are absent."""
    tensors, pairs, absent = model.tensors_by_name, [], []
    for name, tensor in tensors.items():
        for own, other in ((first, second), (second, first)):
            partner = name.removesuffix(own) + other
            if name.endswith(own) and partner not in tensors:
                absent.append(partner)
            elif name.endswith(own) and own == first:
                pairs.append((tensor, tensors[partner]))
    return pairs, [] if model.partial else absent


def direction_layer(name: str) -> int | None:
    """The block that a control vector's tensor is for."""
    found = _DIRECTION.match(name)
    return int(found[1]) if found else None
