"""Whether a label such as Q4_K_M, in a file's name or its metadata, fits the file's types."""

import re
from collections import Counter
from functools import cached_property

from gguf import GGML_QUANT_SIZES

from ggufscope.analysis.quantizing.stock import departures, matrices_of, mixture_for, stock_types
from ggufscope.architectures.mixtures import ENDS, Mixture
from ggufscope.formats.file_types import BASE_TYPES, FLOAT_TYPES, is_stored_as
from ggufscope.model.model import Model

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
    def _mixture(self) -> Mixture:
        return mixture_for(self.model, "")

    @cached_property
    def stock_labels(self) -> list[str]:
        """Those under which llama-quantize gives exactly these types."""
        return [
            label
            for label in BASE_TYPES
            if not any(departures(self._mixture._replace(label=label), self.matrices))
        ]

    def fit(self, label: str) -> bool:
        """Whether the label's own mixture, or a custom recipe on top of it, could be this."""
        held = sum(is_stored_as(BASE_TYPES[label], tensor) for tensor, _ in self.matrices)
        if 2 * held >= len(self.matrices):
            return True
        if self.stock_labels:
            return label in self.stock_labels
        return held > 0 or (label not in FLOAT_TYPES and self._near_in_size(label))

    def fit_name(self, named: str) -> bool:
        return any(self.fit(label) for label in BASE_TYPES if name_allows(named, label))

    def _near_in_size(self, label: str) -> bool:
        types = stock_types(self._mixture._replace(label=label), self.matrices)
        expected = sum(
            _BITS[name or "F16"] * tensor.elements
            for name, (tensor, _) in zip(types, self.matrices, strict=True)
        )
        found = 8 * sum(tensor.nbytes for tensor, _ in self.matrices)
        return expected / _SIZE_FACTOR <= found <= expected * _SIZE_FACTOR
