"""How a model was quantized: its importance matrix, its labels, and llama-quantize's mixes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gguf import GGML_QUANT_SIZES, Keys

from ggufscope.architectures import keys as k
from ggufscope.architectures.quant_mixes import (
    ENDS,
    MatrixClass,
    QuantMixRules,
    block_of,
    matrix_class,
)
from ggufscope.formats.ggml_types import (
    BASE_TYPES,
    FLOAT_TYPES,
    file_type_label,
    is_quantizable,
    is_stored_as,
)
from ggufscope.formats.header import Tensor
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Model

LONGEST_PATH = 127
"""In bytes. llama-quantize cuts a longer one."""
_PREFIX = "quantize.imatrix."
# A custom recipe with nothing of its label's type may be this many times larger or smaller.
_SIZE_FACTOR = 1.5
_BITS = {member.name: 8 * size / values for member, (values, size) in GGML_QUANT_SIZES.items()}
_IN_NAME = re.compile(
    r"(?<![A-Z0-9])(?:UD[-_])?"
    r"(?:[IT]?Q[1-8](?:_(?:[01K]|NL|X{0,2}[SML]))+|BF16|FP?16|FP?32|MXFP4(?:_MOE)?)(?![A-Z0-9])"
)
_VAGUE = re.compile(r"(?<![A-Z0-9])(?:[IT]?Q[1-8]|INT[1-8]|(?:NV)?FP[48]|[0-9]+-?B(?:IT|PW))")
_RUN_TOGETHER = re.compile(r"(?<![A-Z0-9])(Q[2-6])_?(K)([SML]?)(?![A-Z0-9])")
_ALIASES = {"FP16": "F16", "FP32": "F32", "MXFP4": "MXFP4_MOE"}


@dataclass(frozen=True, slots=True)
class ImatrixRecord:
    file: str | None
    """The path as llama-quantize was given it."""
    dataset: str | None
    entries: int | None
    chunks: int | None


def imatrix_record(model: Model) -> ImatrixRecord | None:
    if not any(key.startswith(_PREFIX) for key in model.fields):
        return None
    return ImatrixRecord(
        model.string(f"{_PREFIX}file"),
        model.string(f"{_PREFIX}dataset"),
        model.integer(f"{_PREFIX}entries_count"),
        model.integer(f"{_PREFIX}chunks_count"),
    )


def stored_label(model: Model) -> str | None:
    file_type = model.integer(Keys.General.FILE_TYPE)
    return None if file_type is None else file_type_label(file_type)


def labels_in_name(filename: str) -> list[str]:
    """`Q4_K_M` for `m.i1-q4_k_m.gguf`. A name may hold several, such as its source's."""
    name = _RUN_TOGETHER.sub(lambda found: "_".join(filter(None, found.groups())), filename.upper())
    if _VAGUE.search(_IN_NAME.split(name)[-1]):
        return []  # as in m-fp16-q4.gguf, where the last word is the one that counts
    return [_ALIASES.get(found, found) for found in _IN_NAME.findall(name)]


def without_labels(name: str) -> tuple[str, list[str]]:
    """The name in capitals, with a dash in the place of each label; and those labels."""
    return _IN_NAME.sub("-", name.upper()), _IN_NAME.findall(name.upper())


def name_allows(named: str, label: str) -> bool:
    """Publishers' own names, such as Q4_K_L or UD-Q4_K_XL, promise only about so many bits."""
    if named in BASE_TYPES:
        return named == label
    leeway = 1 if named.startswith("UD") else 0
    return abs(_nominal_bits(named) - _nominal_bits(label)) <= leeway


def _nominal_bits(label: str) -> int:
    digits = re.search("[0-9]+", label)
    return int(digits[0]) if digits else 0


class QuantMatrix(NamedTuple):
    tensor: Tensor
    kind: MatrixClass


def matrices_of(model: Model) -> list[QuantMatrix]:
    """The tensors whose type llama-quantize chooses, in the order in which it meets them."""
    tensors = filter(is_quantizable, model.tensors_by_name.values())
    ordered = sorted(tensors, key=lambda tensor: (block_of(tensor.name), tensor.name))
    return [QuantMatrix(tensor, matrix_class(tensor.name)) for tensor in ordered]


def quant_mix_for(model: Model, label: str) -> QuantMixRules:
    keys = Hyperparameters(model)
    heads, kv_heads = keys.integer(k.HEAD_COUNT) or 0, keys.integer(k.HEAD_COUNT_KV)
    return QuantMixRules(
        label=label,
        imatrix=imatrix_record(model) is not None,
        falcon=bool(keys.spec and keys.spec.falcon_quant_mix),
        is_70b=bool(keys.spec and keys.evaluate(keys.spec.is_70b)),
        blocks=keys.integer(k.BLOCK_COUNT) or 0,
        heads_per_kv_head=heads // kv_heads if kv_heads else 0,
        experts=keys.integer(k.EXPERT_COUNT) or 0,
        value_count=sum(matrix_class(name) is MatrixClass.VALUE for name in model.tensors_by_name),
        tied="output.weight" not in model.tensors_by_name,
    )


def stock_types(mix: QuantMixRules, matrices: Iterable[QuantMatrix]) -> Iterator[str | None]:
    turns: Counter[MatrixClass] = Counter()
    for tensor, kind in matrices:
        yield mix.type_of(tensor, kind, turns[kind])
        turns[kind] += 1


def departures(mix: QuantMixRules, matrices: list[QuantMatrix]) -> Iterator[Tensor]:
    """The matrices whose type is not the mix's."""
    for (tensor, _), expected in zip(matrices, stock_types(mix, matrices), strict=True):
        if tensor.type != expected:
            yield tensor


class BlockTypes:
    """The types of a model's matrices, less the embedding and output, which often differ."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.matrices = [matrix for matrix in matrices_of(model) if matrix.kind not in ENDS]
        self.elements: Counter[str] = Counter()
        """By type."""
        for tensor, _ in self.matrices:
            self.elements[tensor.type] += tensor.elements

    @cached_property
    def _mix(self) -> QuantMixRules:
        return quant_mix_for(self.model, "")

    @cached_property
    def stock_labels(self) -> list[str]:
        """Those under which llama-quantize gives exactly these types."""
        return [
            label
            for label in BASE_TYPES
            if not any(departures(self._mix._replace(label=label), self.matrices))
        ]

    def fit(self, label: str) -> bool:
        """Whether the label's own mix, or a custom recipe on top of it, could be this."""
        held = sum(is_stored_as(BASE_TYPES[label], tensor) for tensor, _ in self.matrices)
        if 2 * held >= len(self.matrices):
            return True
        if self.stock_labels:
            return label in self.stock_labels
        return held > 0 or (label not in FLOAT_TYPES and self._near_in_size(label))

    def fit_name(self, named: str) -> bool:
        return any(self.fit(label) for label in BASE_TYPES if name_allows(named, label))

    def _near_in_size(self, label: str) -> bool:
        types = stock_types(self._mix._replace(label=label), self.matrices)
        expected = sum(
            _BITS[name or "F16"] * tensor.elements
            for name, (tensor, _) in zip(types, self.matrices, strict=True)
        )
        found = 8 * sum(tensor.nbytes for tensor, _ in self.matrices)
        return expected / _SIZE_FACTOR <= found <= expected * _SIZE_FACTOR
