"""What a file is for, which decides the rules that apply to it."""

from enum import Enum, auto

from gguf import Keys

from ggufscope.architectures import general
from ggufscope.model.model import Model


class Target(Enum):
    MODEL = auto()
    VOCABULARY = auto()
    ADAPTER = auto()
    PROJECTOR = auto()
    IMATRIX = auto()
    CONTROL_VECTOR = auto()
    FOREIGN = auto()  # for another runtime, as diffusion models are
    HEADLESS = auto()  # a shard set without the first shard, which has the metadata


_BY_KIND = {
    "adapter": Target.ADAPTER,
    "projector": Target.PROJECTOR,
    "imatrix": Target.IMATRIX,
    "control-vector": Target.CONTROL_VECTOR,
    "vocabulary": Target.VOCABULARY,
}
_BY_SUFFIX = {(".lora_a", ".lora_b"): Target.ADAPTER, (".in_sum2", ".counts"): Target.IMATRIX}


def target_of(model: Model) -> Target:
    """By what the file declares, or else by what it holds."""
    if 0 not in model.shards:
        return Target.HEADLESS
    if model.architecture in general.DIFFUSION:
        return Target.FOREIGN
    if declared := _BY_KIND.get(model.kind):
        return declared
    for suffixes, target in _BY_SUFFIX.items():
        if 2 * sum(t.name.endswith(suffixes) for t in model.tensors) > len(model.tensors):
            return target
    return Target.MODEL if _looks_like_language_model(model) else Target.FOREIGN


def _looks_like_language_model(model: Model) -> bool:
    return (
        model.architecture in general.KNOWN
        or Keys.Tokenizer.MODEL in model.fields
        or any(key.endswith(".block_count") for key in model.fields)
        or "token_embd.weight" in model.tensors_by_name
    )
