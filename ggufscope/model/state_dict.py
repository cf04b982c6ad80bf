"""Files that keep PyTorch's tensor names: the components that they hold, and original shapes."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ggufscope.formats.header import MAX_DIMS, Field, Tensor
from ggufscope.model.model import Model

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
