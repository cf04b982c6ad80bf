"""What is kept of a model, once it is closed, to hold it against its siblings."""

import hashlib
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from gguf import Keys

from ggufscope.checks.settings import Settings
from ggufscope.formats.ggml_types import BLOCK_SIZES, is_quantizable
from ggufscope.formats.header import Tensor, Value
from ggufscope.formats.strings import StringArray
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Model
from ggufscope.text import encode
from ggufscope.values.data import in_file_order, spans, stored

IDENTITY_KEYS = (
    Keys.General.ARCHITECTURE,
    Keys.General.NAME,
    Keys.General.BASENAME,
    Keys.General.FINETUNE,
    Keys.General.VERSION,
)


class Trait(StrEnum):
    """What siblings must share, by the name of its rule."""

    KEYS = "sibling-keys"
    SHAPES = "sibling-shapes"
    VALUES = "sibling-values"


Marks = Mapping[str, Hashable]
"""By key or tensor, something small that is equal where the two are."""


@dataclass(slots=True)
class Portrait:
    name: str
    """As `Model.open` takes it."""
    filename: str
    identity: tuple[str | None, ...]
    """A digest of each of IDENTITY_KEYS."""
    bits: float
    """For each weight."""
    marks: dict[Trait, Marks] = field(default_factory=dict)
    gaps: dict[Trait, str] = field(default_factory=dict)
    """Why some or all of a trait could not be taken."""
    disproved: bool = False
    """Its tensors are not those of `--reference`."""

    def share(self, other: "Portrait") -> None:
        """Keep one copy of what the two have in common."""
        for trait, marks in other.marks.items():
            if self.marks.get(trait) == marks:
                self.marks[trait] = marks


def portrait_of(model: Model, name: str, settings: Settings, traits: Collection[Trait]) -> Portrait:
    identity = tuple(
        _digest([encode(text)]).hex() if (text := model.string(key)) else None
        for key in IDENTITY_KEYS
    )
    bits = 8 * sum(t.nbytes for t in model.tensors) / (sum(t.elements for t in model.tensors) or 1)
    found = Portrait(name, model.source.filename, identity, bits)
    if Trait.KEYS in traits:
        found.marks[Trait.KEYS] = _key_marks(model)
    if model.partial:
        found.gaps = dict.fromkeys((Trait.SHAPES, Trait.VALUES), "some shards are missing")
    elif Trait.SHAPES in traits:
        found.marks[Trait.SHAPES] = {n: true_dims(t) for n, t in model.tensors_by_name.items()}
    if reason := settings.why_no_data(model.source):
        found.gaps[Trait.VALUES] = reason
    elif Trait.VALUES in traits:
        found.marks[Trait.VALUES] = marks = {}
        for tensor, obstacle in in_file_order(model, filter(_is_copied, model.tensors)):
            if obstacle:
                found.gaps[Trait.VALUES] = obstacle.in_general
            else:
                values = stored(model, tensor)
                parts = spans(values.size, values.span)
                marks[tensor.name] = _digest(values.raw(*part) for part in parts)
    return found


def true_dims(tensor: Tensor) -> tuple[int, ...]:
    """llama-quantize drops last axes of length 1."""
    dims = tensor.dims
    while dims[-1:] == (1,):
        dims = dims[:-1]
    return dims


def _is_copied(tensor: Tensor) -> bool:
    return BLOCK_SIZES.get(tensor.type) == 1 and not is_quantizable(tensor)


def _key_marks(model: Model) -> Marks:
    """Converters differ in which defaults they write out, so a default counts as its value."""
    own = f"{model.architecture}."
    hparams = Hyperparameters(model)
    defaults = (hparams[key] for key in hparams.spec.keys_by_name.values()) if hparams.spec else ()
    marks = {d.key: _mark(d.value) for d in defaults if d.value is not None}
    for key, found in model.fields.items():
        if key.startswith((own, "tokenizer.")):
            marks[key] = _mark(found.value)
    marks.pop(f"{own}vocab_size", None)  # the tokens say it, and many converters leave it out
    return marks


def _mark(value: Value) -> Hashable:
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return str(np.float32(value)) if value % 1 else value  # NaN must equal NaN
    return value if isinstance(value, int) else _digest(_bytes_of(value))


def _bytes_of(value: Value) -> Iterator[bytes]:
    if isinstance(value, StringArray):
        yield value.packed()
    elif isinstance(value, np.ndarray):
        yield from (value[a:b].astype(np.float64).tobytes() for a, b in spans(len(value), 2**16))
    elif isinstance(value, list):
        yield from (_digest(_bytes_of(item)) for item in value)
    else:
        yield encode(str(value))


def _digest(parts: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()[:16]
