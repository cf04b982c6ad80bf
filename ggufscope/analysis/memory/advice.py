"""Which llama.cpp flags put the most of a model on a card."""

from collections.abc import Iterator
from dataclasses import dataclass

from ggufscope.analysis.memory.devices import Offload, Placer

_LARGEST_MARGIN = 2**30
"""What llama.cpp's own --fit leaves free. On a card under 8 GiB we leave an eighth."""
_TABLE_CONTEXTS = tuple(2**power for power in range(12, 19))


@dataclass(frozen=True, slots=True)
class Choice:
    context: int
    gpu_layers: int
    n_cpu_moe: int
    gpu_bytes: int


@dataclass(frozen=True, slots=True)
class Advice:
    bytes: int
    margin_bytes: int
    ok: bool
    """Whether any layer fits at the context that was asked for."""
    contexts: tuple[Choice, ...]


def advise(placer: Placer, card: int, context: int, trained: int | None) -> tuple[Offload, Advice]:
    margin = min(_LARGEST_MARGIN, card // 8)
    others = (other for other in _TABLE_CONTEXTS if other <= (trained or context))
    choices = {other: _best(placer, card - margin, other) for other in sorted({context, *others})}
    own = choices[context]
    advice = Advice(card, margin, own.gpu_layers > 0, tuple(choices.values()))
    return Offload(own.gpu_layers, own.n_cpu_moe), advice


def _best(placer: Placer, room: int, context: int) -> Choice:
    for offload in _fullest_first(placer):
        if (needed := placer.place(offload, context)[0].bytes) <= room:
            break
    return Choice(context, offload.gpu_layers, offload.cpu_experts, needed)


def _fullest_first(placer: Placer) -> Iterator[Offload]:
    """Experts leave the card first: a token uses few of them, and all of the rest."""
    most = placer.blocks if placer.has_experts else 0
    yield from (Offload(placer.blocks + 1, count) for count in range(most + 1))
    yield from (Offload(layers, most) for layers in range(placer.blocks, 0, -1))
    yield Offload(0)
