"""Which type llama-quantize gives each matrix under each label (src/llama-quant.cpp)."""

from enum import Enum
from typing import NamedTuple

from ggufscope.formats.ggml_types import BASE_TYPES, BLOCK_SIZES, FLOAT_TYPES, stored_type
from ggufscope.formats.header import Tensor, row_length


class MatrixClass(Enum):
    """The matrices that a quant mix treats alike, with the text that marks them in a name."""

    OUTPUT = ("output.weight",)
    EMBEDDING = ("token_embd.weight", "per_layer_token_embd.weight")
    VALUE = ("attn_qkv.weight", "attn_kv_b.weight", "attn_v.weight")
    KEY = ("attn_k.weight",)
    QUERY = ("attn_q.weight",)
    ATTENTION_OUTPUT = ("attn_output.weight",)
    UP = ("ffn_up",)
    GATE = ("ffn_gate",)
    DOWN = ("ffn_down",)
    OTHER = ("",)  # any name


ENDS = (MatrixClass.OUTPUT, MatrixClass.EMBEDDING)
"""Known by their whole name. Each has a flag of its own."""
COUNTED = (MatrixClass.VALUE, MatrixClass.UP, MatrixClass.GATE, MatrixClass.DOWN)
"""Their type can depend on how many of their class the quant mix has already chosen for."""

_ONE_BIT = ("IQ1_S", "IQ1_M")
_UPPER_TWO_BITS = ("IQ2_S", "IQ2_M")
_LOWEST = (*_ONE_BIT, "IQ2_XXS", "IQ2_XS", *_UPPER_TWO_BITS)
_NON_LINEAR = ("IQ4_NL", "IQ4_XS")


def matrix_class(name: str) -> MatrixClass:
    return next(
        kind
        for kind in MatrixClass
        if (name in kind.value if kind in ENDS else any(mark in name for mark in kind.value))
    )


class QuantMixRules(NamedTuple):
    """A quant mix: a label such as Q4_K_M, and the model properties that its types depend on."""

    label: str
    imatrix: bool
    falcon: bool
    is_70b: bool
    blocks: int
    heads_per_kv_head: int
    experts: int
    value_count: int
    """Of tensors in the class VALUE."""
    tied: bool
    """There is no output matrix, so the embedding serves as one."""

    def type_of(self, tensor: Tensor, kind: MatrixClass, index: int) -> str | None:
        """The type after any fallback. `index` counts the earlier choices in this class."""
        base = BASE_TYPES[self.label]
        if base in FLOAT_TYPES:
            return base
        return stored_type(self._override(tensor, kind, index) or base, tensor)

    def _override(self, tensor: Tensor, kind: MatrixClass, index: int) -> str | None:
        """The type, where it is not simply the base type."""
        if kind is MatrixClass.OUTPUT or (kind is MatrixClass.EMBEDDING and self.tied):
            return self._output(tensor)
        if self.label == "MXFP4_MOE":
            return None if tensor.dims[2:3] > (1,) else "Q8_0"
        if kind is MatrixClass.EMBEDDING:
            return self._embedding()
        if self.label in _LOWEST:
            return self._lowest(kind, index)
        layer = block_of(tensor.name) if self.experts > 1 else index
        match kind:
            case MatrixClass.VALUE | MatrixClass.KEY if self.experts == 8:
                return "Q8_0"
            case MatrixClass.VALUE:
                chosen = self._value(index) or BASE_TYPES[self.label]
                return "Q5_K" if self.is_70b and chosen in ("Q3_K", "Q4_K") else chosen
            case MatrixClass.KEY | MatrixClass.QUERY:
                return {"IQ3_XS": "IQ3_XXS", "IQ3_XXS": "IQ2_S"}.get(self.label)
            case MatrixClass.ATTENTION_OUTPUT:
                return self._attention_output()
            case MatrixClass.DOWN:
                return self._down(layer)
            case MatrixClass.UP | MatrixClass.GATE if self.label == "IQ3_XS":
                return "IQ3_XXS" if self.blocks // 8 <= layer < 7 * self.blocks // 8 else None
        return None

    def _output(self, tensor: Tensor) -> str:
        unfit = row_length(tensor) % BLOCK_SIZES[BASE_TYPES[self.label]]
        if unfit or self.falcon or self.label in ("Q8_0", "MXFP4_MOE"):
            return "Q8_0"
        return "Q5_K" if self.label in (*_LOWEST, "IQ3_XXS") else "Q6_K"

    def _embedding(self) -> str | None:
        if self.label in (*_UPPER_TWO_BITS, "IQ3_XXS"):
            return "IQ3_S"
        if self.label in _LOWEST:
            return "Q2_K"
        return "Q4_K" if self.label in ("TQ1_0", "TQ2_0") else None

    def _lowest(self, kind: MatrixClass, index: int) -> str | None:
        wider = "IQ3_S" if self.label in _UPPER_TWO_BITS else "Q2_K"
        match kind:
            case MatrixClass.VALUE:
                return "Q4_K" if max(self.heads_per_kv_head, self.experts) >= 4 else wider
            case MatrixClass.KEY if self.experts == 8:
                return "Q4_K"
            case MatrixClass.DOWN if index < self.blocks // 8:
                return wider
            case MatrixClass.ATTENTION_OUTPUT if self.experts == 8:
                return "Q5_K"
            case MatrixClass.ATTENTION_OUTPUT if self.label in (*_ONE_BIT, *_UPPER_TWO_BITS):
                return "IQ2_XXS" if self.label in _ONE_BIT else wider
        return None

    def _value(self, index: int) -> str | None:
        if self.heads_per_kv_head >= 4:
            if self.label in ("Q2_K", "Q2_K_S", "IQ3_XXS", "IQ3_XS", "IQ3_S"):
                return "Q4_K"
            if self.label in _NON_LINEAR:
                return "Q5_K"
        more_bits = "Q6_K" if _use_more_bits(index, self.value_count) else None
        return {
            "Q2_K": "Q3_K",
            "IQ3_XXS": None if self.imatrix else "IQ3_S",
            "IQ3_M": "Q4_K",
            "Q3_K_M": "Q5_K" if index < 2 else "Q4_K",
            "Q3_K_L": "Q5_K",
            "Q4_K_S": "Q5_K" if index < 4 else None,
            "Q4_K_M": more_bits,
            "Q5_K_M": more_bits,
        }.get(self.label)

    def _attention_output(self) -> str | None:
        if self.falcon:
            return "Q4_K" if self.label == "Q3_K_L" else None
        if self.experts == 8:
            raised = self.label.startswith(("IQ3", "IQ4", "Q4_K", "Q3_K")) or self.label == "Q2_K"
            return "Q5_K" if raised and self.label != "Q3_K_L" else None
        return {
            "Q2_K": "Q3_K",
            "IQ3_XXS": "IQ3_S",
            "IQ3_M": "Q4_K",
            "Q3_K_M": "Q4_K",
            "Q3_K_L": "Q5_K",
        }.get(self.label)

    def _down(self, layer: int) -> str | None:
        first, early = layer < self.blocks // 16, layer < self.blocks // 8
        more_bits, falcon = _use_more_bits(layer, self.blocks), self.falcon
        # For each label, the first choice whose condition holds.
        choices = {
            "Q2_K": {"Q3_K": True},
            "Q2_K_S": {"Q4_K": early},
            "IQ3_XXS": {"IQ3_XXS": self.imatrix, "Q4_K": early, "Q3_K": True},
            "IQ3_M": {"Q4_K": early or (self.experts == 8 and more_bits)},
            "Q3_K_M": {"Q5_K": first, "Q4_K": more_bits or not falcon},
            "Q3_K_L": {"Q4_K": falcon, "Q5_K": True},
            "IQ4_NL": {"Q5_K": early and not self.imatrix},
            "IQ4_XS": {"Q5_K": early and not self.imatrix},
            "Q4_0": {"Q4_1": early and self.imatrix},
            "Q4_K_S": {"Q5_K": early and not falcon},
            "Q4_K_M": {"Q6_K": first if falcon else more_bits, "Q5_K": more_bits},
            "Q5_0": {"Q5_1": early and self.imatrix},
            "Q5_K_M": {"Q6_K": more_bits},
        }.get(self.label, {})
        return next((name for name, holds in choices.items() if holds), None)


def block_of(name: str) -> int:
    """N for `blk.N.…`. Any other name, an encoder's too, gives -1, as in llama.cpp."""
    prefix, number, *_ = (*name.split(".", 2), "")
    numbered = prefix == "blk" and number.isascii() and number.isdigit() and len(number) < 10
    return int(number) if numbered else -1


def _use_more_bits(position: int, count: int) -> bool:
    """Whether a position is in the first or last eighth, or is every third in between."""
    return not count // 8 <= position < 7 * count // 8 or (position - count // 8) % 3 == 2
