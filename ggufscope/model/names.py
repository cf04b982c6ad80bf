"""Tensor names: one taken apart, and many folded into their patterns."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ggufscope.text import listing, ranges, shorten

MOST_LISTED = 40
"""More than any architecture has kinds of tensor, so that only a hostile file's list is cut."""

_LAYER = re.compile(r"(.+?)\.([0-9]{1,9})(?:\.|\Z)", re.DOTALL)
_PART = re.compile(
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
        role, suffix = self.role, self.suffix
        return f"{role}.{suffix}" if role and suffix else role or suffix

    @property
    def pattern(self) -> str:
        """The name that the same tensor has in every layer: `enc.blk.*.attn_q.weight`."""
        if self.layer is None:
            return self.part
        return ".".join(filter(None, (self.stack, "*", self.part)))


@lru_cache(maxsize=2**16)
def parse_name(name: str) -> TensorName:
    """Any string parses. The first number after a prefix is the layer."""
    if found := _LAYER.match(name):
        return TensorName(found[1], int(found[2]), *_role_and_suffix(name[found.end() :]))
    return TensorName("", None, *_role_and_suffix(name))


@lru_cache(maxsize=2**10)
def _role_and_suffix(part: str) -> tuple[str, str]:
    found = _PART.fullmatch(part)
    assert found is not None
    return found["role"], found["suffix"] or ""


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
