"""A model's matrices, held against the mixtures that llama-quantize makes by itself."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gguf import Keys

from ggufscope.analysis.quantizing.imatrix import imatrix_record
from ggufscope.architectures import keys as k
from ggufscope.architectures.mixtures import MatrixClass, Mixture, block_of, matrix_class
from ggufscope.formats.file_types import is_quantizable
from ggufscope.formats.ggml_types import file_type_label
from ggufscope.formats.header import Tensor
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Model


class QuantMatrix(NamedTuple):
    tensor: Tensor
    kind: MatrixClass


def stored_label(model: Model) -> str | None:
    file_type = model.integer(Keys.General.FILE_TYPE)
    return None if file_type is None else file_type_label(file_type)


def matrices_of(model: Model) -> list[QuantMatrix]:
    """The tensors whose type llama-quantize chooses, in the order in which it meets them."""
    tensors = filter(is_quantizable, model.tensors_by_name.values())
    ordered = sorted(tensors, key=lambda tensor: (block_of(tensor.name), tensor.name))
    return [QuantMatrix(tensor, matrix_class(tensor.name)) for tensor in ordered]


def mixture_for(model: Model, label: str) -> Mixture:
    keys = Hyperparameters(model)
    heads, kv_heads = keys.integer(k.HEAD_COUNT) or 0, keys.integer(k.HEAD_COUNT_KV)
    return Mixture(
        label=label,
        imatrix=imatrix_record(model) is not None,
        falcon=bool(keys.spec and keys.spec.falcon_mixture),
        is_70b=bool(keys.spec and keys.evaluate(keys.spec.is_70b)),
        blocks=keys.integer(k.BLOCK_COUNT) or 0,
        heads_per_kv_head=heads // kv_heads if kv_heads else 0,
        experts=keys.integer(k.EXPERT_COUNT) or 0,
        value_count=sum(matrix_class(name) is MatrixClass.VALUE for name in model.tensors_by_name),
        tied="output.weight" not in model.tensors_by_name,
    )


def stock_types(mixture: Mixture, matrices: Iterable[QuantMatrix]) -> Iterator[str | None]:
    turns: Counter[MatrixClass] = Counter()
    for tensor, kind in matrices:
        yield mixture.type_of(tensor, kind, turns[kind])
        turns[kind] += 1


def departures(mixture: Mixture, matrices: list[QuantMatrix]) -> Iterator[Tensor]:
    """The matrices whose type is not the mixture's."""
    for (tensor, _), expected in zip(matrices, stock_types(mixture, matrices), strict=True):
        if tensor.type != expected:
            yield tensor
