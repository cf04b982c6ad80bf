"""Files that keep PyTorch's tensor names: components, original shapes and diffusion family."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ggufscope.architectures import diffusion
from ggufscope.architectures.diffusion import Family
from ggufscope.formats.header import MAX_DIMS, Field, Tensor
from ggufscope.model.model import Kind, Model

ORIGINAL_SHAPE = "comfy.gguf.orig_shape."
"""With a tensor's name, the key for its shape before ComfyUI-GGUF cut it into rows of 256."""

TITLES = {
    "unet": "UNet",
    "transformer": "transformer",
    "text_encoder": "text encoder",
    "vae": "VAE",
}
"""The components of a diffusion pipeline, under the names that diffusers gives them."""

_PREFIXES = (
    r"(?:(?P<unet>(?:model\.)?diffusion_model|unet)"
    r"|(?P<vae>first_stage_model|(?:audio_)?vae|vocoder)"
    r"|(?P<text_encoder>conditioner\.embedders\.[0-9]+|cond_stage_model(?:\.1)?"
    r"|text_encoders\.[^.]+|text_encoder(?:_[0-9])?|te[0-9]?|text_model))\."
)
# `conditioner.embedders.0.transformer.text_model.` has 5.
_MOST_PREFIX_PARTS = 6
_UNET_BLOCKS = r"(?:\A|\.)(?:input|output|down|up)_blocks\.[0-9]"


class Component(NamedTuple):
    name: str
    """A key of `TITLES`."""
    prefix: str
    """With its last dot."""


def splits(name: str) -> Iterator[tuple[str, str]]:
    """Yield each prefix of whole parts, the empty one first, with the rest of the name."""
    parts = name.split(".", _MOST_PREFIX_PARTS)
    for count in range(len(parts)):
        rest = ".".join(parts[count:])
        yield name[: len(name) - len(rest)], rest


def common_prefixes(names: Collection[str]) -> dict[str, int]:
    """Return the prefixes that most of the names have, with how many have each."""
    counts = Counter(prefix for name in names for prefix, _ in splits(name))
    return {prefix: count for prefix, count in counts.items() if 2 * count > len(names)}


def components(names: Iterable[str]) -> dict[str, Component]:
    """Return the component of each tensor whose name starts with a component's prefix."""
    prefixes = re.compile(_PREFIXES)
    found = {
        name: Component(m.lastgroup or "", m[0]) for name in names if (m := prefixes.match(name))
    }
    denoiser = [name for name, component in found.items() if component.name == "unet"]
    if denoiser and not is_unet(denoiser):
        found |= {name: found[name]._replace(name="transformer") for name in denoiser}
    return found


def is_unet(names: Iterable[str]) -> bool:
    return any(map(re.compile(_UNET_BLOCKS).search, names))


def stated_shape(field: Field) -> tuple[int, ...] | None:
    """Return an original-shape key's value, or None if it cannot be a shape."""
    items = field.items
    if isinstance(items, np.ndarray) and items.dtype.kind in "iu" and len(items) <= MAX_DIMS:
        return tuple(items.tolist()) if (items >= 0).all() else None
    return None


def original_shape(model: Model, tensor: Tensor) -> tuple[int, ...] | None:
    """Return it in numpy order, if the file states one that has the tensor's number of values."""
    field = model.fields.get(ORIGINAL_SHAPE + tensor.name)
    shape = stated_shape(field) if field else None
    return shape if shape is not None and math.prod(shape) == tensor.elements else None


def shapes(model: Model) -> dict[str, tuple[int, ...]]:
    """Return each tensor's shape as PyTorch is given it: the original one, if there is one."""
    tensors = model.tensors_by_name.items()
    return {name: original_shape(model, tensor) or tensor.shape for name, tensor in tensors}


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def as_ggml_holds(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return a shape with its slowest axes merged down to 4, and with no leading axes of 1."""
    if len(shape) > 4:
        shape = (math.prod(shape[:-3]), *shape[-3:])
    while shape[:1] == (1,):
        shape = shape[1:]
    return shape or (1,)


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
