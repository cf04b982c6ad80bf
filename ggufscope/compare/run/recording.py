"""What a model computed, and the safetensors file that holds it.

Version 1 of the file has `ggufscope_run` = "1" in its metadata, and these tensors:

    input_ids            [tokens]
    logits               [tokens, vocabulary], or else `embeddings` or `scores`, [outputs, width]
    layers.N             [tokens, width], optional: the output of layer N
    layers.N.attention   the same, after its attention; layers.input, before layer 0
    lengths              if input_ids holds several sequences, their lengths
    decoder_input_ids    for an encoder-decoder model, whose logits are the decoder's

docs/debugging-a-conversion.md has the rest.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ggufscope.compare.run.texts import Category
from ggufscope.errors import FormatError
from ggufscope.formats.safetensors import MAX_JSON_BYTES, Entry, is_safetensors, read_entries
from ggufscope.llamacpp.inference import EDGE, Array
from ggufscope.sources.base import Source
from ggufscope.text import shorten

VERSION_KEY, VERSION = "ggufscope_run", "1"

OutputKind = Literal["logits", "embeddings", "scores", "generation"]

_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4"}
_TORCH_DTYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_LAYER = re.compile(r"layers\.(input|\d{1,6}(\.attention)?)")


@dataclass(frozen=True, slots=True)
class Tokenized:
    """What the reference's tokenizer made of the samples and of their fragments."""

    samples: dict[str, Category]
    ids: dict[str, list[int]]
    pieces: dict[int, str]
    text_ids: list[int] | None
    """The ids of the text that was run, with the special tokens that the tokenizer adds."""


@dataclass(frozen=True, slots=True)
class Recording:
    kind: OutputKind
    ids: list[list[int]]
    """Of each sequence. `text` and `layers` belong to the first."""
    outputs: Array
    """A row for each position, or for each pooled sequence."""
    text: str | None = None
    decoder_ids: list[int] = field(default_factory=list)
    layers: Mapping[str, Array] = field(default_factory=dict)
    """By their names in the file, less `layers.`: the first and last EDGE values at each token."""
    tokenized: Tokenized | None = None
    producer: str | None = None
    dtype: str = "F32"
    """The type that it was computed in."""
    tokenizer_error: str | None = None
    """Why the checkpoint's tokenizer could not be run."""
    lacked_class: str | None = None
    """The class that config.json names, if transformers ran another in its place."""


def is_recording(source: Source) -> bool:
    return VERSION_KEY in _metadata(source)


def _metadata(source: Source) -> dict[str, Any]:
    start = source.read_up_to(0, 16)
    length = int.from_bytes(start[:8], "little")
    if not is_safetensors(start) or length > MAX_JSON_BYTES:
        return {}
    try:
        return dict(json.loads(source.read_up_to(8, length))["__metadata__"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return {}


def read_recording(source: Source) -> Recording:
    """Read a recording. The outputs of a local file are mapped, and not copied."""
    metadata = {key: str(value) for key, value in _metadata(source).items()}
    if VERSION_KEY not in metadata:
        raise _invalid(source, f'its metadata lacks "{VERSION_KEY}": "{VERSION}"')
    if (version := metadata[VERSION_KEY]) != VERSION:
        cause = f"it is a recording of version {shorten(version)}, and not {VERSION}"
        raise FormatError(cause, source=source.name, remedy="Upgrade ggufscope.")
    entries = {entry.name: entry for entry in read_entries(source)}
    name = next((n for n in ("logits", "embeddings", "scores") if n in entries), None)
    if name is None or "input_ids" not in entries:
        raise _invalid(source, f"it has no {'input_ids' if name else 'logits'}")
    ids, lengths, decoder_ids = (
        _ids(source, entries[n]) if n in entries else []
        for n in ("input_ids", "lengths", "decoder_input_ids")
    )
    lengths = lengths or [len(ids)]
    if sum(lengths) != len(ids) or 0 in lengths or (name == "logits" and len(lengths) > 1):
        raise _invalid(source, "its lengths do not fit its input_ids")
    outputs = _array(source, entries[name], 2)
    rows = [len(decoder_ids or ids)] if name == "logits" else [len(lengths), len(ids)]
    if len(outputs) not in rows:
        raise _invalid(source, f"{name} has {len(outputs)} rows, and not {rows[0]}")
    layers = {}
    for entry in entries.values():
        if found := _LAYER.fullmatch(entry.name):
            values = _array(source, entry, 2)
            if len(values) != lengths[0] or values.shape[1] < 2 * EDGE:
                raise _invalid(source, f"{entry.name} is not a row for each of {lengths[0]} tokens")
            layers[found[1]] = edges(values, axis=1)
    kinds: dict[str, OutputKind] = {"embeddings": "embeddings", "scores": "scores"}
    return Recording(
        kinds.get(name, "generation" if decoder_ids else "logits"),
        [part.tolist() for part in np.split(np.array(ids), np.cumsum(lengths)[:-1])],
        outputs,
        metadata.get("text"),
        decoder_ids,
        layers,
        _tokenized(source, metadata["tokenizer"]) if "tokenizer" in metadata else None,
        metadata.get("producer"),
        _TORCH_DTYPES.get(metadata.get("dtype", ""), entries[name].dtype),
        metadata.get("tokenizer_error"),
        metadata.get("lacked_class"),
    )


def edges(values: Array, axis: int = 0) -> Array:
    """Return the part of an axis that llama-debug prints."""
    if values.shape[axis] <= 2 * EDGE:
        return np.array(values)
    return np.take(np.asarray(values), [*range(EDGE), *range(-EDGE, 0)], axis)


def _array(source: Source, entry: Entry, dims: int) -> Array:
    """Read a tensor, less a batch axis of length 1."""
    if entry.dtype not in _DTYPES:
        raise _invalid(source, f"{entry.name} has the type {shorten(entry.dtype)}")
    if len(entry.shape) < dims or set(entry.shape[:-dims]) - {1} or not entry.nbytes:
        raise _invalid(source, f"{entry.name} has the shape {list(entry.shape)}")
    dtype, shape = np.dtype(_DTYPES[entry.dtype]), entry.shape[-dims:]
    values: Array
    if source.path and Path.is_file(source.path):
        values = np.memmap(source.path, dtype, "r", entry.offset, shape)
    else:
        values = np.frombuffer(source.read_at(entry.offset, entry.nbytes), dtype).reshape(shape)
    return (values.astype("<u4") << 16).view("<f4") if entry.dtype == "BF16" else values


def _ids(source: Source, entry: Entry) -> list[int]:
    values = _array(source, entry, 1)
    if values.dtype.kind != "i" or values.min() < 0:
        raise _invalid(source, f"{entry.name} must hold integers, none of them negative")
    return list(map(int, values))


def _tokenized(source: Source, text: str) -> Tokenized:
    try:
        found = json.loads(text)
        ids = {sample: list(map(int, row)) for sample, row in found["ids"].items()}
        return Tokenized(
            {sample: category for sample, category in found["samples"].items() if sample in ids},
            ids,
            {int(token): str(piece) for token, piece in found["pieces"].items()},
            None if found["text_ids"] is None else list(map(int, found["text_ids"])),
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        raise _invalid(source, "its `tokenizer` metadata is damaged") from None


def _invalid(source: Source, message: str) -> FormatError:
    remedy = 'Record it again, as "Debugging a conversion" in the docs describes.'
    return FormatError(f"the recording is invalid: {message}", source=source.name, remedy=remedy)
