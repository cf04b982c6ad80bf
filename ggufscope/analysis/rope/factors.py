"""Reads the tensors that hold a divisor for each RoPE frequency."""

import numpy as np

from ggufscope.analysis.rope.validity import MAX_ROTARY_DIMS
from ggufscope.errors import SourceError
from ggufscope.formats.header import Tensor
from ggufscope.model.hyperparameters import Unknowable
from ggufscope.model.model import Model


def read_factors(model: Model, tensor: Tensor) -> tuple[float, ...]:
    """Raises Unknowable, with a clause that names the tensor."""
    unread = f"{tensor.name} was not read"
    if tensor.type != "F32":
        raise Unknowable(f"{unread}: it is {tensor.type}, and ggml takes only F32")
    if tensor.elements > MAX_ROTARY_DIMS // 2:
        raise Unknowable(f"{unread}: it has {tensor.elements:,} values, more than any head needs")
    if not model.has_data(tensor):
        raise Unknowable(f"{unread}: the file ends before its data does")
    shard = model.shard_of(tensor)
    try:
        data = shard.source.read_at(tensor.data_offset, tensor.nbytes)
    except SourceError as error:
        raise Unknowable(f"{unread}: {error.message}") from None
    values = np.frombuffer(data, np.dtype(np.float32).newbyteorder(shard.header.byte_order))
    return tuple(float(str(value)) for value in values)
