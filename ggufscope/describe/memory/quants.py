"""Which of a model's quants suits a GPU."""

from collections.abc import Iterable
from dataclasses import dataclass

from ggufscope.describe.memory.cache import USUAL_BATCHING, Batching, CacheType
from ggufscope.describe.memory.devices import Advice, Choice
from ggufscope.describe.memory.estimate import GpuRequest, estimate_memory, usual_context
from ggufscope.errors import UsageError
from ggufscope.model.model import Model


@dataclass(frozen=True, slots=True)
class QuantFit:
    """One quant on one GPU."""

    source: str
    weights_bytes: int | None = None
    context: int | None = None
    vram: Advice | None = None
    """None if `declined` says why."""
    arguments: tuple[str, ...] = ()
    """llama.cpp's, for that context."""
    declined: str | None = None

    @property
    def choice(self) -> Choice | None:
        return self.vram.at(self.context) if self.vram and self.context else None

    @property
    def is_whole(self) -> bool:
        """Whether all of it fits at its context."""
        return bool(self.vram and self.choice and self.vram.is_whole(self.choice))


def quant_fit(
    model: Model,
    vram: int,
    *,
    context: int | None = None,
    cache_type: CacheType = "f16",
    sequences: int = 1,
    batching: Batching = USUAL_BATCHING,
    projector: Model | None = None,
) -> QuantFit:
    """`context` defaults to the usual one. A damaged file is declined, so none is recommended."""
    name = model.source.name
    if model.problems:
        return QuantFit(name, declined=model.problems[0].message)
    try:
        memory = estimate_memory(
            model,
            context=context or usual_context(model),
            cache_type=cache_type,
            sequences=sequences,
            gpu=GpuRequest(batching=batching, vram=vram),
            projector=projector,
        )
    except UsageError as error:
        return QuantFit(name, declined=error.message)
    return QuantFit(name, memory.weights_bytes, memory.context, memory.vram, memory.arguments)


def recommend(quants: Iterable[QuantFit]) -> QuantFit | None:
    """The largest that fits whole, or else the smallest. None if no layer of any fits."""
    usable = [quant for quant in quants if quant.vram and quant.vram.ok]
    if whole := [quant for quant in usable if quant.is_whole]:
        return max(whole, key=lambda quant: quant.weights_bytes or 0)
    return min(usable, key=lambda quant: quant.weights_bytes or 0, default=None)
