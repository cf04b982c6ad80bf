"""What a file-type label such as Q4_K_M means to llama-quantize (src/llama-quant.cpp)."""

import re

from gguf import GGML_QUANT_SIZES

from ggufscope.formats.header import Tensor, row_length

_NAMED_AFTER_A_TYPE = (
    "F32 F16 BF16 Q8_0 Q6_K Q5_1 Q5_0 Q4_1 Q4_0 IQ4_NL IQ4_XS IQ3_S IQ3_XXS Q2_K IQ2_XS IQ2_XXS "
    "IQ1_M IQ1_S TQ2_0 TQ1_0 Q1_0"
)
BASE_TYPES = {name: name for name in _NAMED_AFTER_A_TYPE.split()} | {
    "Q5_K_M": "Q5_K",
    "Q5_K_S": "Q5_K",
    "Q4_K_M": "Q4_K",
    "Q4_K_S": "Q4_K",
    "Q3_K_L": "Q3_K",
    "Q3_K_M": "Q3_K",
    "Q3_K_S": "Q3_K",
    "Q2_K_S": "Q2_K",
    "IQ3_M": "IQ3_S",
    "IQ3_XS": "IQ3_S",
    "IQ2_M": "IQ2_S",
    "IQ2_S": "IQ2_XS",
    "MXFP4_MOE": "MXFP4",
}
"""Every label that llama-quantize takes, with the type that most matrices get."""
FLOAT_TYPES = ("F32", "F16", "BF16")
BLOCK_SIZES = {member.name: values for member, (values, _) in GGML_QUANT_SIZES.items()}

_FALLBACKS = {
    **{name: "IQ4_NL" for name in BLOCK_SIZES if name.startswith("IQ") and name != "IQ4_NL"},
    **dict.fromkeys(("Q2_K", "Q3_K", "TQ1_0", "TQ2_0"), "Q4_0"),
    "Q4_K": "Q5_0",
    "Q5_K": "Q5_1",
    "Q6_K": "Q8_0",
}
# Left for `re` to compile when first needed.
_LEFT_ALONE = (
    r"^(?:position_embd|token_types)\.weight\Z"
    r"|(?:_norm|ffn_gate_inp|shortconv\.conv|attn_rel_b)\.weight"
    r"|time_mix_(?:first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight"
    r"|altup|laurel|per_layer_model_proj|ssm_conv1d"
    r"|\.(?:position_embd|rel_pos|patch_embd|patch_merger)|sam\.(?:pos_embd|neck\.|net_)"
)


def is_quantizable(tensor: Tensor) -> bool:
    """Whether llama-quantize chooses its type. Any other tensor is copied."""
    matrix = any(size > 1 for size in tensor.dims[1:])
    return matrix and tensor.name.endswith("weight") and not re.search(_LEFT_ALONE, tensor.name)


def stored_type(wanted: str, tensor: Tensor) -> str | None:
    """`wanted`, or its fallback if the rows are not whole blocks. None if llama-quantize stops."""
    row = row_length(tensor)
    if row % BLOCK_SIZES[wanted] == 0:
        return wanted
    fallback = _FALLBACKS.get(wanted)
    return "F16" if fallback and row % BLOCK_SIZES[fallback] else fallback


def is_stored_as(wanted: str, tensor: Tensor) -> bool:
    """Whether the tensor has that type, or the fallback that some build or converter gives it."""
    stored = stored_type(wanted, tensor) or "F16"
    # Older builds sent Q2_K and Q3_K to IQ4_NL.
    return tensor.type == stored or (wanted != stored == "Q4_0" and tensor.type == "IQ4_NL")
