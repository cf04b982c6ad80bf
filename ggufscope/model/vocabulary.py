"""A model's tokens, by id and by text."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gguf import Keys
from numpy.typing import NDArray

from ggufscope.architectures.splitting import ADDING_BOS
from ggufscope.architectures.tokenizers import TOKENIZERS, TokenizerKind
from ggufscope.model.model import Model
from ggufscope.text import decode, encode, shorten

MAX_TOKENS = 2**21
"""Eight times the largest real vocabulary; it bounds the memory that indexing the tokens takes."""


@dataclass(frozen=True, slots=True)
class Vocabulary:
    model: Model
    kind: TokenizerKind | None
    """None for a tokenizer that llama.cpp is not known to have."""
    tokens: list[bytes]
    ids: dict[bytes, int]
    """Of a repeated token, the last."""

    def id_of(self, text: str) -> int | None:
        return self.ids.get(encode(text))

    def show(self, token_id: int) -> str:
        """`2 "</s>"`"""
        return f'{token_id} "{shorten(decode(self.tokens[token_id]))}"'

    def numbers(self, key: str) -> NDArray[Any] | None:
        field = self.model.fields.get(key)
        return field.value if field and isinstance(field.value, np.ndarray) else None

    @property
    def types(self) -> NDArray[Any] | None:
        """One type for each token, if llama.cpp would read them right."""
        types = self.numbers(Keys.Tokenizer.TOKEN_TYPE)
        if (
            types is None
            or types.dtype not in (np.int32, np.uint32)
            or len(types) < len(self.tokens)
        ):
            return None
        return types[: len(self.tokens)]

    def stored_id(self, role: str) -> int | None:
        return self.model.integer(f"tokenizer.ggml.{role}_token_id")

    def special_id(self, role: str) -> int | None:
        """The id that llama.cpp uses: it falls back on its default if ours is out of range."""
        stored = self.stored_id(role)
        if stored is not None and 0 <= stored < len(self.tokens):
            return stored
        return self.kind.default_ids.get(role) if self.kind else None

    def adds(self, role: str, by_key: bool = True) -> bool:
        """Whether llama.cpp puts this token, `bos` or `eos`, around a prompt."""
        name, pre = self.model.string(Keys.Tokenizer.MODEL), self.model.string(Keys.Tokenizer.PRE)
        if name == "bert" or (name, role) == ("gemma4", "bos"):
            return True  # whatever the keys say
        flag = self.model.fields.get(f"tokenizer.ggml.add_{role}_token")
        if by_key and flag and isinstance(flag.value, bool):
            return flag.value
        by_rule = (name, role) == ("gpt2", "bos") and pre in ADDING_BOS
        return by_rule or bool(self.kind and role in self.kind.adds)


def tokenizer_kind(model: Model) -> TokenizerKind | None:
    return TOKENIZERS.get(model.string(Keys.Tokenizer.MODEL) or "")


def read_vocabulary(model: Model) -> Vocabulary | None:
    """None if the file has no token list, or one of more than MAX_TOKENS."""
    kind, stored = tokenizer_kind(model), model.strings(Keys.Tokenizer.LIST)
    if not model.kind.has_tokenizer or stored is None or len(stored) > MAX_TOKENS:
        return None
    if kind and not kind.has_tokens:
        return None
    tokens = list(stored.raw())
    return Vocabulary(model, kind, tokens, dict(zip(tokens, range(len(tokens)), strict=True)))
