"""Tensor names: one taken apart, and many folded into their patterns."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ggufscope.text import listing, ranges, shorten

MOST_LISTED = 40
"""More than any architecture has kinds of tensor, so that only a hostile file's list is cut."""

_NAME = re.compile(
    r"(?:(?P<stack>.+?)\.(?P<layer>[0-9]{1,9})(?:\.|\Z))?"
    r"(?P<role>.*?)"
    r"(?:(?:\.|(?<![^.]))(?P<suffix>(?:weight|bias|scale|input_scale)"
    r"(?:\.(?:lora_a|lora_b|in_sum2|counts))?))?",
    re.DOTALL,
)


class TensorName(NamedTuple):
    """`enc.blk.3.attn_q.weight` is stack `enc.blk`, layer 3, role `attn_q`, suffix `weight`."""

    stack: str
    """Empty outside a numbered stack."""
    layer: int | None
    role: str
    suffix: str
    """`weight`, `bias`, `weight.lora_a`, …, or empty."""

    @property
    def part(self) -> str:
        """The name within its layer: `attn_q.weight`."""
        return ".".join(filter(None, (self.role, self.suffix)))

    @property
    def pattern(self) -> str:
        """The name that the same tensor has in every layer: `enc.blk.*.attn_q.weight`."""
        if self.layer is None:
            return self.part
        return ".".join(filter(None, (self.stack, "*", self.part)))


@lru_cache(maxsize=2**16)
def parse_name(name: str) -> TensorName:
    """Any string parses. The first number after a prefix is the layer."""
    parts = _NAME.fullmatch(name)
    assert parts is not None
    layer = int(parts["layer"]) if parts["layer"] else None
    return TensorName(parts["stack"] or "", layer, parts["role"], parts["suffix"] or "")


def folded(names: Iterable[str], most: int = MOST_LISTED) -> str:
    """`output.weight, blk.{0-29}.ffn_up.weight`"""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in names:
        groups[parse_name(name).pattern].append(name)
    return listing([_one_pattern(*group) for group in groups.items()], most)


def _one_pattern(pattern: str, names: list[str]) -> str:
    if len(names) == 1:
        return shorten(names[0], 80)
    layers = shorten(ranges(parse_name(name).layer or 0 for name in names))
    return shorten(pattern, 80).replace("*", f"{{{layers}}}", 1)
