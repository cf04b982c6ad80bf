"""A model in a few lines: what it is, how large, and how it is stored."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from gguf import Keys

from ggufscope.describe.memory.weights import (
    Totals,
    active_parameters,
    totals,
    totals_by_stack,
    totals_by_type,
)
from ggufscope.formats.ggml_types import file_type_label
from ggufscope.formats.header import SHORT_ARRAY, Tensor, plain
from ggufscope.model.model import Kind, Model
from ggufscope.model.state_dict import TITLES, components, is_diffusion, is_unet
from ggufscope.model.tokenizer import Tokenizer, read_tokenizer

# The keys that a summary shows, with their labels. `*` stands for the architecture.
MAIN_KEYS = {
    "*.context_length": "Context length",
    "*.block_count": "Blocks",
    "*.decoder_block_count": "Decoder blocks",
    "*.embedding_length": "Embedding width",
    "*.feed_forward_length": "Feed-forward width",
    "*.attention.head_count": "Attention heads",
    "*.attention.head_count_kv": "KV heads",
    "*.attention.sliding_window": "Sliding window",
    "*.expert_count": "Experts",
    "*.expert_used_count": "Experts per token",
    "*.rope.freq_base": "RoPE base",
    "*.rope.scaling.type": "RoPE scaling",
    "*.projector_type": "Projector type",
    "*.vision.block_count": "Vision blocks",
    "*.vision.image_size": "Image size",
    "*.audio.block_count": "Audio blocks",
    "*.model_hint": "For architecture",
    "*.layer_count": "Layers",
    "adapter.type": "Adapter type",
    "adapter.lora.alpha": "LoRA alpha",
    "imatrix.chunk_count": "Calibration chunks",
    "imatrix.chunk_size": "Tokens per chunk",
}

_HALF = r"(?:[^.]+\.)?(encoder|decoder)\."
# The folders of a path that starts a word. `owner/model` and `Base / Chat` are no paths.
_FOLDERS = r"(?s)(?<![^\s(\[=\"'])(?:file:|[A-Za-z]:|~\w*|\.\.?)?[/\\](?=\S)(?:.*[/\\])?"


@dataclass(frozen=True, slots=True)
class Summary:
    """The opening of every report."""

    name: str | None
    kind: Kind
    architecture: str | None
    tensor_count: int
    elements: int
    bytes: int
    """Of tensor data."""
    bits_per_weight: float | None
    file_type: str | None
    """The label that the file gives itself, such as `Q4_K_M`."""
    file_bytes: int | None
    """Of the files that were read. None for a pipe."""
    partial: bool
    """Some shards were not read, so the totals fall short."""
    estimated: bool
    """Some sizes are estimates, because their type is unknown."""
    types: dict[str, Totals]
    """By storage type, largest first."""
    hyperparameters: dict[str, Any]
    """The main ones that the file stores, by key less the architecture."""
    tokenizer: Tokenizer | None
    stacks: dict[str, Totals] = field(default_factory=dict)
    """Of the encoder, the decoder, a VAE and so on. Empty for a model with only plain blocks."""
    active_parameters: int | None = None
    """Of a mixture of experts: all elements but those of the experts that a token does not use."""


def file_bytes(model: Model) -> int | None:
    """The length of the files that were read, or None for a pipe."""
    sizes = [shard.source.size for shard in model.shards.values()]
    return None if None in sizes else sum(size or 0 for size in sizes)


def summarize(model: Model) -> Summary:
    whole = totals(model.tensors)
    file_type = model.integer(Keys.General.FILE_TYPE)
    return Summary(
        name=model.string(Keys.General.NAME),
        kind=model.kind.reported,
        architecture=model.architecture,
        tensor_count=whole.tensor_count,
        elements=whole.elements,
        bytes=whole.bytes,
        bits_per_weight=whole.bits_per_weight,
        file_type=None if file_type is None else file_type_label(file_type),
        file_bytes=file_bytes(model),
        partial=model.partial,
        estimated=any(tensor.size_estimated for tensor in model.tensors),
        types=totals_by_type(model.tensors),
        hyperparameters=_hyperparameters(model),
        tokenizer=read_tokenizer(model),
        stacks=totals_by_stack(model.tensors) or _totals_by_component(model),
        active_parameters=active_parameters(model),
    )


def _totals_by_component(model: Model) -> dict[str, Totals]:
    """Total a diffusion pipeline's components, or an encoder and decoder with PyTorch's names."""
    if model.kind is not Kind.FOREIGN:
        return {}
    parts, rest = components(model.tensors_by_name), "shared"
    bare = [name for name in model.tensors_by_name if name not in parts]
    if parts and not any(part.name in ("unet", "transformer") for part in parts.values()):
        rest = "unet" if is_unet(bare) else "transformer" if is_diffusion(model) else rest
    held: dict[str, list[Tensor]] = {key: [] for key in (*TITLES, "encoder", "decoder", "shared")}
    for tensor in model.tensors:
        half = re.match(_HALF, tensor.name)
        part = parts[tensor.name].name if tensor.name in parts else half[1] if half else rest
        held[part].append(tensor)
    found = {key: totals(tensors) for key, tensors in held.items() if tensors}
    return found if len(found) > 1 else {}


def without_folders(text: str) -> str:
    """Cut a local path in the text down to its last part, for what will be published."""
    return re.sub(_FOLDERS, "", text.rstrip("/\\")) if re.search(_FOLDERS, text) else text


def for_model_card(summary: Summary) -> Summary:
    """The summary with no local path: converters often store one as the model's name."""
    return replace(summary, name=summary.name and without_folders(summary.name))


def _hyperparameters(model: Model) -> dict[str, Any]:
    return {
        key.removeprefix("*."): plain(stored.value)
        for key in MAIN_KEYS
        if (stored := model.fields.get(key.replace("*", model.architecture or "*")))
        and (stored.items is None or len(stored.items) <= SHORT_ARRAY)
    }


def licence_name(model: Model) -> str | None:
    """Return the licence. A model card writes `other` for one that it then names."""
    short, named = model.string(Keys.General.LICENSE), model.string(Keys.General.LICENSE_NAME)
    return (named or short) if short in (None, "", "other") else short
