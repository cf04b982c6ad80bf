"""A model's tokens, decoded once for the tokenizer and chat template rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gguf import Keys
from numpy.typing import NDArray

from ggufscope.architectures.tokenizers import TokenizerKind
from ggufscope.checks.review.key_types import tokenizer_kind
from ggufscope.checks.review.review import not_reviewed, target
from ggufscope.checks.review.wording import quoted
from ggufscope.checks.rule import Skipped
from ggufscope.checks.subject import Subject
from ggufscope.checks.target import Target
from ggufscope.model.model import Model
from ggufscope.text import decode, encode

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
        return f"{token_id} {quoted(decode(self.tokens[token_id]))}"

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


def has_tokenizer(subject: Subject) -> bool:
    """Whether this kind of file should have one."""
    return target(subject) in (Target.MODEL, Target.VOCABULARY)


def vocabulary_of(subject: Subject) -> Vocabulary | None:
    return subject.shared(_read)


def no_vocabulary(subject: Subject) -> Iterator[Skipped]:
    """Why `vocabulary_of` gave None, for a file that should have one."""
    if not has_tokenizer(subject):
        yield from not_reviewed(subject)
    elif len(subject.model.strings(Keys.Tokenizer.LIST) or ()) > MAX_TOKENS:
        yield Skipped(f"there are more than {MAX_TOKENS:,} tokens")
    else:
        yield Skipped("there is no token list")


def _read(subject: Subject) -> Vocabulary | None:
    model, kind = subject.model, tokenizer_kind(subject.model)
    stored = model.strings(Keys.Tokenizer.LIST)
    if not has_tokenizer(subject) or stored is None or len(stored) > MAX_TOKENS:
        return None
    if kind and not kind.has_tokens:
        return None
    tokens = list(stored.raw())
    return Vocabulary(model, kind, tokens, dict(zip(tokens, range(len(tokens)), strict=True)))
