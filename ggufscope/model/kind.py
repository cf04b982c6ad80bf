"""What a file is for."""

from enum import StrEnum
from typing import TYPE_CHECKING

from gguf import Keys

from ggufscope.architectures import spec_for
from ggufscope.architectures.outsiders import OTHER_ARCHITECTURES

if TYPE_CHECKING:
    from ggufscope.model.model import Model


class Kind(StrEnum):
    MODEL = "model"
    VOCABULARY = "vocabulary"
    ADAPTER = "adapter"
    PROJECTOR = "projector"
    IMATRIX = "imatrix"
    CONTROL_VECTOR = "control-vector"
    FOREIGN = "foreign"  # for another runtime, as diffusion models are
    HEADLESS = "headless"  # a shard set without the first shard, which has the metadata

    @property
    def reported(self) -> "Kind":
        """As `dump` and `ls` name it."""
        return Kind.MODEL if self in (Kind.FOREIGN, Kind.HEADLESS) else self

    @property
    def has_tokenizer(self) -> bool:
        return self in (Kind.MODEL, Kind.VOCABULARY)

    @property
    def is_companion(self) -> bool:
        """Whether such a file goes with a model."""
        return self in (Kind.ADAPTER, Kind.PROJECTOR, Kind.IMATRIX, Kind.CONTROL_VECTOR)


_BY_TYPE = {
    "adapter": Kind.ADAPTER,
    "mmproj": Kind.PROJECTOR,
    "projector": Kind.PROJECTOR,
    "imatrix": Kind.IMATRIX,
}
_BY_SUFFIX = {
    (".weight.lora_a", ".weight.lora_b"): Kind.ADAPTER,
    (".in_sum2", ".counts"): Kind.IMATRIX,
}


def kind_of(model: "Model") -> Kind:
    """By what the file declares, or else by what it holds."""
    if 0 not in model.shards:
        return Kind.HEADLESS
    if declared := _BY_TYPE.get(model.string(Keys.General.TYPE) or ""):
        return declared
    if outsider := OTHER_ARCHITECTURES.get(model.architecture or ""):
        return Kind(outsider.kind)
    if not model.tensors and not model.partial and Keys.Tokenizer.LIST in model.fields:
        return Kind.VOCABULARY
    for suffixes, kind in _BY_SUFFIX.items():
        if 2 * sum(t.name.endswith(suffixes) for t in model.tensors) > len(model.tensors):
            return kind
    language_model = (
        Keys.Tokenizer.MODEL in model.fields
        or any(key.endswith(".block_count") for key in model.fields)
        or "token_embd.weight" in model.tensors_by_name
        or spec_for(model.architecture)
    )
    return Kind.MODEL if language_model else Kind.FOREIGN
