"""Finds the embedding rows of the added tokens that a chat template writes."""

from typing import NamedTuple

import numpy as np
from gguf import TokenType

from ggufscope.formats.ggml_types import tensor_type
from ggufscope.formats.header import Tensor
from ggufscope.formats.strings import ByteOrder
from ggufscope.model.tokenizer import Vocabulary, chat_templates
from ggufscope.text import encode
from ggufscope.values.scales import SCALES

EMBEDDING = "token_embd.weight"
MAX_SEARCH = 2**30
"""Added tokens times the templates' length. Gemma 3, with 6,400 of them, comes to a hundredth."""
MAX_ROW_BYTES = 2**26
"""For all the rows together."""


class TokenRow(NamedTuple):
    token: int
    span: range
    """Of bytes, in the embedding."""


def template_rows(vocabulary: Vocabulary, embedding: Tensor) -> list[TokenRow] | None:
    """None past the limits above."""
    text = encode("\n".join(chat_templates(vocabulary.model).values()))
    types = vocabulary.types
    kinds = (TokenType.CONTROL, TokenType.USER_DEFINED)
    added = [] if types is None else np.flatnonzero(np.isin(types, kinds)).tolist()
    if len(added) * len(text) > MAX_SEARCH:
        return None
    used = {
        token for token in added if vocabulary.tokens[token] and vocabulary.tokens[token] in text
    }
    for role in ("bos", "eos"):
        if f"{role}_token".encode() in text and (token := vocabulary.special_id(role)) in added:
            used.add(token)
    rows = embedding.dims[1]
    size = embedding.nbytes // rows
    if len(used) * size > MAX_ROW_BYTES:
        return None
    return [TokenRow(n, range(n * size, (n + 1) * size)) for n in sorted(used) if n < rows]


def is_zero(row: bytes, embedding: Tensor, order: ByteOrder) -> bool:
    """Quantized zeros have a scale of zero, whatever their codes."""
    data, scales = np.frombuffer(row, np.uint8), SCALES[embedding.type]
    return not (
        scales.magnitudes(data, tensor_type(embedding.type_id), order) if scales else data
    ).any()
