"""The tokenizer, as the metadata describes it."""

import re
from dataclasses import dataclass

from gguf import Keys

from ggufscope.model.model import Model

_SPECIAL_KEY = re.compile(r"tokenizer\.ggml\.(\w+)_token_id")


@dataclass(frozen=True, slots=True)
class SpecialToken:
    role: str
    """As the key spells it: `bos`, `eos`, `padding`, …"""
    id: int
    text: str | None
    """None if the vocabulary has no such id."""


@dataclass(frozen=True, slots=True)
class Tokenizer:
    model: str | None
    pre: str | None
    tokens: int | None
    merges: int | None
    special_tokens: tuple[SpecialToken, ...]
    chat_templates: tuple[str, ...]
    """The keys that hold one."""


def read_tokenizer(model: Model) -> Tokenizer | None:
    """None if the file has no tokenizer keys."""
    if not any(key.startswith("tokenizer.") for key in model.fields):
        return None
    tokens = model.strings(Keys.Tokenizer.LIST)
    merges = model.strings(Keys.Tokenizer.MERGES)
    special = [
        SpecialToken(role[1], token_id, token_text(model, token_id))
        for key in model.fields
        if (role := _SPECIAL_KEY.fullmatch(key)) and (token_id := model.integer(key)) is not None
    ]
    return Tokenizer(
        model=model.string(Keys.Tokenizer.MODEL),
        pre=model.string(Keys.Tokenizer.PRE),
        tokens=None if tokens is None else len(tokens),
        merges=None if merges is None else len(merges),
        special_tokens=tuple(special),
        chat_templates=tuple(chat_templates(model)),
    )


def token_text(model: Model, token_id: int) -> str | None:
    tokens = model.strings(Keys.Tokenizer.LIST)
    return tokens[token_id] if tokens and 0 <= token_id < len(tokens) else None


def chat_templates(model: Model) -> dict[str, str]:
    """The default template and the named ones, by key."""
    default = Keys.Tokenizer.CHAT_TEMPLATE
    return {
        key: field.value
        for key, field in model.fields.items()
        if isinstance(field.value, str) and (key == default or key.startswith(f"{default}."))
    }
