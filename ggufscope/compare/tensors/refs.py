"""A tensor to be compared, whether it comes from a GGUF or a checkpoint."""

import re
from dataclasses import dataclass, replace
from pathlib import PurePath

from ggufscope.architectures import keys
from ggufscope.formats.ggml_types import tensor_type
from ggufscope.formats.header import Tensor
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.values.data import Stored, Values, unreadable_tensors

# These move values off the nearest level on purpose. No key records that, so names must do.
_TUNING_QUANTIZER = re.compile(r"(?<![a-z])(auto[-_ ]?round|gptq|awq)(?![a-z])", re.IGNORECASE)
_NAMING_KEYS = ("general.quantized_by", "general.name")


@dataclass(frozen=True, slots=True)
class TensorRef:
    type: str
    shape: tuple[int, ...]
    values: Values | None
    reason: str = ""
    """Why there are no values."""
    sources: tuple[str, ...] = ()
    """The checkpoint's tensors that it is made from."""
    steps: tuple[str, ...] = ()
    """What was done to them."""
    rounding: float = 0.0
    """The relative error that the converter's own arithmetic may add."""
    quantizer: str = ""
    """A quantizer that the file names, and that does not round to the nearest level."""

    @property
    def dims(self) -> tuple[int, ...]:
        return self.shape[::-1]

    def after(self, step: str, values: Values) -> "TensorRef":
        return replace(self, shape=values.shape, values=values, steps=(*self.steps, step))

    def unreadable(self, reason: str) -> "TensorRef":
        return replace(self, values=None, reason=reason)


def tensor_refs(model: Model) -> dict[str, TensorRef]:
    reasons, quantizer = unreadable_tensors(model), _tuning_quantizer(model)
    shapes: dict[tuple[int, ...], tuple[int, ...]] = {}  # thousands of tensors share a few

    def reference(tensor: Tensor) -> TensorRef:
        shape = shapes.setdefault(tensor.dims, tensor.shape)
        if tensor.name in reasons:
            return TensorRef(tensor.type, shape, None, reasons[tensor.name])
        shard, kind = model.shard_of(tensor), tensor_type(tensor.type_id)
        values = Stored(shard.source, tensor.data_offset, shape, kind, shard.header.byte_order)
        return TensorRef(tensor.type, shape, values, quantizer=quantizer)

    return {name: reference(tensor) for name, tensor in model.tensors_by_name.items()}


def _tuning_quantizer(model: Model) -> str:
    names = [*(model.string(key) or "" for key in _NAMING_KEYS), PurePath(model.source.name).name]
    found = _TUNING_QUANTIZER.search(" / ".join(names))
    return found[0] if found else ""


@dataclass(frozen=True, slots=True)
class Heads:
    """Attention head counts; 0 where unknown."""

    query: int
    key: int

    @classmethod
    def of(cls, model: Model) -> "Heads":
        parameters = Hyperparameters(model)
        return cls(
            parameters.integer(keys.HEAD_COUNT) or 0, parameters.integer(keys.HEAD_COUNT_KV) or 0
        )

    def count_for(self, name: str) -> int:
        """0 for a tensor whose rows RoPE does not pair."""
        return {"attn_q": self.query, "attn_k": self.key}.get(parse_name(name).role, 0)
