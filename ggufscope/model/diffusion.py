"""Recognizes a diffusion model by its tensors, as its runtimes do."""

import re
from collections.abc import Collection
from typing import NamedTuple

from ggufscope.architectures import diffusion
from ggufscope.architectures.diffusion import Family
from ggufscope.model.model import Kind, Model
from ggufscope.model.state_dict import common_prefixes

_FIRST_BLOCK = re.compile(r"(\w+\.)0\.")


class Recognized(NamedTuple):
    family: Family
    prefix: str
    """What stands before the family's names."""
    missing: tuple[str, ...]
    """The family's tensors that the file lacks, by their whole names."""


def recognize(model: Model) -> Recognized | None:
    """Return the family that the file lacks at most one tensor of.

    If the file names its family, more than half of the tensors will do. Models that are newer than
    ComfyUI-GGUF often borrow an architecture's name, so that alone says little.
    """
    if model.kind is not Kind.FOREIGN:
        return None
    names, found = model.tensors_by_name, []
    stacks = {match[1] for name in names if (match := re.match(r"(.*?\.)[0-9]+\.", name))}
    firsts = {match[1] for name in names if (match := re.match(r"(.*?\.)0\.", name))}
    for prefix in dict.fromkeys((*diffusion.PREFIXES, *common_prefixes(names))):
        for family in diffusion.FAMILIES:
            missing = _missing(family, prefix, names, stacks - firsts)
            declared = model.architecture in family.architectures
            if len(missing) <= 1 or (declared and 2 * len(missing) < len(family.required)):
                found.append(Recognized(family, prefix, missing))
    return min(found, key=lambda each: len(each.missing), default=None)


def _missing(
    family: Family, prefix: str, names: Collection[str], headless: Collection[str]
) -> tuple[str, ...]:
    """A stack that lacks its whole first block still shows the family. That is a gap in it."""

    def present(name: str) -> bool:
        block = _FIRST_BLOCK.match(name)
        in_stack = block and "." in name[block.end() :] and prefix + block[1] in headless
        return prefix + name in names or bool(in_stack)

    return tuple(
        prefix + choices[0] for choices in family.required if not any(map(present, choices))
    )


def is_diffusion(model: Model) -> bool:
    return model.architecture in diffusion.ARCHITECTURES or recognize(model) is not None
