"""Chooses the matrices that need `--tensor-type`, and writes few patterns for them.

A matrix that a pattern takes is not counted by the mixture. So overriding one `attn_v` changes
which of the later ones get more bits, and the choice has to be searched for.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ggufscope.analysis.quantizing.stock import QuantMatrix
from ggufscope.architectures.mixtures import COUNTED, MatrixClass, Mixture
from ggufscope.formats.header import Tensor
from ggufscope.text import encode

# The search keeps this many partial choices. Any number gives a right answer; more may be shorter.
_BEAM = 32
_LAYER = re.compile(r"(?<=\.)[0-9]+(?=\.)")


class _Pins(NamedTuple):
    types: frozenset[str] = frozenset()
    size: int = 0
    positions: int = 0
    """A bit for each matrix that is overridden."""

    @property
    def cost(self) -> tuple[int, int]:
        return len(self.types), self.size


def overridden(mixtures: Sequence[Mixture], matrices: Sequence[QuantMatrix]) -> list[Tensor]:
    """With these overridden, each of the mixtures gives all the others the types they have."""
    by_class: dict[MatrixClass, list[Tensor]] = defaultdict(list)
    for tensor, kind in matrices:
        by_class[kind].append(tensor)
    return [t for kind, same in by_class.items() for t in _in_class(mixtures, kind, same)]


def _in_class(
    mixtures: Sequence[Mixture], kind: MatrixClass, tensors: list[Tensor]
) -> list[Tensor]:
    def follows(tensor: Tensor, turn: int) -> bool:
        return all(mixture.type_of(tensor, kind, turn) == tensor.type for mixture in mixtures)

    best = {0: _Pins()}  # by the mixture's count so far
    for position, tensor in enumerate(tensors):
        steps = []
        for turn, pins in best.items():
            if follows(tensor, turn):
                steps.append((turn + (kind in COUNTED), pins))
            more = _Pins(pins.types | {tensor.type}, pins.size + 1, pins.positions | 1 << position)
            steps.append((turn, more))
        best = {}
        for turn, pins in sorted(steps, key=lambda step: step[1].cost)[:_BEAM]:
            best.setdefault(turn, pins)
    positions = next(iter(best.values())).positions
    chosen = {t.name for position, t in enumerate(tensors) if positions >> position & 1}

    # A role that has one type throughout reads better whole than as a list of layers.
    for role in _by_role(tensors).values():
        if len({t.type for t in role}) == 1 and any(t.name in chosen for t in role):
            wider = chosen | {t.name for t in role}
            left = (t for t in tensors if t.name not in wider)
            if all(follows(tensor, turn) for turn, tensor in enumerate(left)):
                chosen = wider
    return [tensor for tensor in tensors if tensor.name in chosen]


def patterns(chosen: Sequence[Tensor], others: Sequence[Tensor]) -> Iterator[str]:
    """One `REGEX=type` for each type. They take all of `chosen` and none of `others`.

    The first pattern to match wins, so rare types go first and the last needs no list of layers.
    """
    untaken = {role: len(same) for role, same in _by_role([*chosen, *others]).items()}
    for name, _ in reversed(Counter(tensor.type for tensor in chosen).most_common()):
        endings: dict[str, list[str]] = defaultdict(list)
        for role, same in _by_role([t for t in chosen if t.type == name]).items():
            untaken[role] -= len(same)
            start = _literal(role[0])
            if len(role) > 1:
                layers = [tensor.name[len(role[0]) : -len(role[1])] for tensor in same]
                start += _either(layers) if untaken[role] else r"\d+"
            endings[start].append(_literal(role[1][1:]) if role[1:] else "")
        yield f"{'|'.join(_anchored(*entry) for entry in endings.items())}={name.lower()}"


def role_count(tensors: Sequence[Tensor]) -> int:
    return len(_by_role(tensors))


def _by_role(tensors: Sequence[Tensor]) -> dict[tuple[str, ...], list[Tensor]]:
    """By the text before and after the layer's number, or by the whole name if it has none."""
    roles: dict[tuple[str, ...], list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        roles[tuple(_LAYER.split(tensor.name, maxsplit=1))].append(tensor)
    return roles


def _anchored(start: str, endings: list[str]) -> str:
    if endings == [""]:
        return f"^{start}$"
    suffix = r"\.weight" if all(ending.endswith(r"\.weight") for ending in endings) else ""
    return rf"^{start}\.{_either([ending.removesuffix(suffix) for ending in endings])}{suffix}$"


def _either(choices: list[str]) -> str:
    return choices[0] if len(choices) == 1 else f"({'|'.join(choices)})"


def _literal(text: str) -> str:
    """llama-quantize lowers a pattern's case and cuts it at `=`, so odd bytes go by number."""
    return re.sub(
        rb"[^a-z0-9_]",
        lambda odd: rb"\." if odd[0] == b"." else rb"\x%02x" % odd[0][0],
        encode(text),
    ).decode()
