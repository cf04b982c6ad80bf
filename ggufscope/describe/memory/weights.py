"""What a model's weights add up to: in all, by type, by stack, and in routed experts."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gguf import Keys

from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model

# By the first part of a tensor's name. What is in none of them is "shared".
_STACKS = {
    "enc": "encoder",
    "dec": "decoder",
    "blk": "text",
    "v": "vision",
    "a": "audio",
    "mm": "projector",
    "resampler": "projector",
    "adapter": "projector",
}
# Early Mixtral files have a tensor for each expert: blk.0.ffn_up.7.weight.
_ROUTED_EXPERT = r"_(?:ch)?exps(?:\.|\Z)|\.ffn_(?:gate|up|down)\.[0-9]+\."


@dataclass(frozen=True, slots=True)
class Totals:
    """What some tensors add up to."""

    tensor_count: int
    elements: int
    bytes: int
    bits_per_weight: float | None
    """None without elements."""


def totals(tensors: Sequence[Tensor]) -> Totals:
    elements = sum(tensor.elements for tensor in tensors)
    size = sum(tensor.nbytes for tensor in tensors)
    return Totals(len(tensors), elements, size, 8 * size / elements if elements else None)


def totals_by_type(tensors: Iterable[Tensor]) -> dict[str, Totals]:
    by_type: dict[str, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        by_type[tensor.type].append(tensor)
    sums = {name: totals(same) for name, same in by_type.items()}
    return dict(sorted(sums.items(), key=lambda entry: -entry[1].bytes))


def totals_by_stack(tensors: Iterable[Tensor]) -> dict[str, Totals]:
    stacks: dict[str, list[Tensor]] = {name: [] for name in (*_STACKS.values(), "shared")}
    for tensor in tensors:
        prefix, dot, _ = tensor.name.partition(".")
        stacks[_STACKS.get(prefix if dot else "", "shared")].append(tensor)
    found = {name: same for name, same in stacks.items() if same}
    if found.keys() <= {"text", "shared"}:
        return {}
    return {name: totals(same) for name, same in found.items()}


def routed_experts(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Shared experts run for every token, and are not among them."""
    return [tensor for tensor in tensors if re.search(_ROUTED_EXPERT, tensor.name)]


def active_parameters(model: Model) -> int | None:
    count = model.integer(Keys.LLM.EXPERT_COUNT.format(arch=model.architecture))
    used = model.integer(Keys.LLM.EXPERT_USED_COUNT.format(arch=model.architecture))
    if not count or not used or not 0 < used <= count:
        return None
    routed = totals(routed_experts(model.tensors)).elements
    return totals(model.tensors).elements - routed + routed * used // count if routed else None
