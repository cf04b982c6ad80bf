"""Folds a family's alike blocks into one, keeping their differences in type."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ggufscope.analysis.description.grouping import Group, group_label
from ggufscope.formats.header import Tensor
from ggufscope.model.names import parse_name
from ggufscope.text import ranges


@dataclass(frozen=True, slots=True)
class Fold:
    """Groups of one family whose tensors have the same roles and sizes."""

    groups: tuple[Group, ...]

    @property
    def layers(self) -> list[int]:
        return [group.layer for group in self.groups if group.layer is not None]

    @property
    def title(self) -> str:
        first = self.groups[0]
        if len(self.groups) == 1:
            return group_label(first)
        return f"{first.family}s {ranges(self.layers)}"

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for group in self.groups for tensor in group.tensors]

    def varying_types(self) -> dict[str, dict[str, list[int]]]:
        """For each tensor whose type is not the same in every layer: the layers, by type."""
        parts: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for group in self.groups:
            for tensor in group.tensors:
                if group.layer is not None:
                    parts[parse_name(tensor.name).part][tensor.type].append(group.layer)
        return {part: by_type for part, by_type in parts.items() if len(by_type) > 1}


def fold(groups: Iterable[Group]) -> list[Fold]:
    """Alike blocks need not be adjacent, so a model that alternates two kinds gives two folds."""
    alike: dict[object, list[Group]] = defaultdict(list)
    for group in groups:
        layout = frozenset((parse_name(t.name).pattern, t.dims) for t in group.tensors)
        alike[group.name if group.layer is None else (group.family, layout)].append(group)
    return [Fold(tuple(same)) for same in alike.values()]
