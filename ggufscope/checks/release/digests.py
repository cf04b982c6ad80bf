"""What is kept of a closed model to compare it with its siblings: hashes and samples."""

import hashlib
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from ggufscope.checks.release.matrices import (
    MAX_MATRICES,
    MAX_REMOTE_MATRICES,
    Sample,
    matrices_to_sample,
    sample_of,
)
from ggufscope.checks.settings import Settings
from ggufscope.describe.quant_groups import Identity, identity_of
from ggufscope.formats.ggml_types import BLOCK_SIZES, is_quantizable
from ggufscope.formats.header import Tensor, Value
from ggufscope.formats.strings import StringArray
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Model
from ggufscope.text import encode
from ggufscope.values.data import in_file_order, spans, stored


class Category(StrEnum):
    """What siblings must share, by the name of its rule."""

    KEYS = "sibling-keys"
    SHAPES = "sibling-shapes"
    VALUES = "sibling-values"


Hashes = Mapping[str, Hashable]
"""By key or tensor, something small that is equal where the two are."""


@dataclass(slots=True)
class Digest:
    name: str
    """As `Model.open` takes it."""
    filename: str
    identity: Identity
    bits: float
    """For each weight."""
    hashes: dict[Category, Hashes] = field(default_factory=dict)
    samples: dict[str, Sample] = field(default_factory=dict)
    unread: dict[Category, str] = field(default_factory=dict)
    """Why some or all of a category could not be read."""
    fails_reference: bool = False
    """Its tensors are not those of `--reference`."""


def digest_of(
    model: Model, name: str, settings: Settings, rules: Collection[str], fails_reference: bool
) -> Digest:
    """Read what the named group rules need."""
    bits = 8 * sum(t.nbytes for t in model.tensors) / (sum(t.elements for t in model.tensors) or 1)
    digest = Digest(name, model.source.filename, identity_of(model), bits)
    digest.fails_reference = fails_reference
    if Category.KEYS in rules:
        digest.hashes[Category.KEYS] = _key_hashes(model)
    if model.partial:
        digest.unread = dict.fromkeys((Category.SHAPES, Category.VALUES), "some shards are missing")
    elif Category.SHAPES in rules:
        digest.hashes[Category.SHAPES] = {n: true_dims(t) for n, t in model.tensors_by_name.items()}
    if Category.VALUES in rules:
        _read_values(digest, model, settings)
    return digest


def _read_values(digest: Digest, model: Model, settings: Settings) -> None:
    def readable(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
        for tensor, reason in in_file_order(model, tensors):
            if reason:
                digest.unread.setdefault(Category.VALUES, reason.in_general)
            else:
                yield tensor

    tensors = model.tensors_by_name.values()
    if why_not := settings.why_no_data(model.source):
        digest.unread[Category.VALUES] = why_not
    else:
        digest.hashes[Category.VALUES] = hashes = {}
        for tensor in readable(filter(_is_copied, tensors)):
            values = stored(model, tensor)
            hashes[tensor.name] = _hash(values.raw(*s) for s in spans(values.size, values.span))
    if settings.data is not False:
        chosen = matrices_to_sample(tensors, MAX_REMOTE_MATRICES if why_not else MAX_MATRICES)
        digest.samples = {tensor.name: sample_of(model, tensor) for tensor in readable(chosen)}


def true_dims(tensor: Tensor) -> tuple[int, ...]:
    """llama-quantize drops last axes of length 1."""
    dims = tensor.dims
    while dims[-1:] == (1,):
        dims = dims[:-1]
    return dims


def _is_copied(tensor: Tensor) -> bool:
    return BLOCK_SIZES.get(tensor.type) == 1 and not is_quantizable(tensor)


def _key_hashes(model: Model) -> Hashes:
    """Converters differ in which defaults they write out, so a default counts as its value."""
    own = f"{model.architecture}."
    hparams = Hyperparameters(model)
    defaults = (hparams[key] for key in hparams.spec.keys_by_name.values()) if hparams.spec else ()
    hashes = {d.key: _hashable(d.value) for d in defaults if d.value is not None}
    for key, found in model.fields.items():
        if key.startswith((own, "tokenizer.")):
            hashes[key] = _hashable(found.value)
    hashes.pop(f"{own}vocab_size", None)  # the tokens say it, and many converters leave it out
    return hashes


def _hashable(value: Value) -> Hashable:
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return str(np.float32(value)) if value % 1 else value  # NaN must equal NaN
    return value if isinstance(value, int) else _hash(_bytes_of(value))


def _bytes_of(value: Value) -> Iterator[bytes]:
    if isinstance(value, StringArray):
        yield value.packed()
    elif isinstance(value, np.ndarray):
        yield from (value[a:b].astype(np.float64).tobytes() for a, b in spans(len(value), 2**16))
    elif isinstance(value, list):
        yield from (_hash(_bytes_of(item)) for item in value)
    else:
        yield encode(str(value))


def _hash(parts: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()[:16]
