"""A model's tokenizer: its metadata, its tokens, and the ids that stop generation."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gguf import Keys
from numpy.typing import NDArray

from ggufscope.architectures.pre_tokenizers import ADDING_BOS
from ggufscope.architectures.tokenizers import TOKENIZERS, TokenizerKind
from ggufscope.model.model import Model
from ggufscope.text import decode, encode, shorten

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


MAX_TOKENS = 2**21
"""Eight times the largest real vocabulary; it bounds the memory that indexing the tokens takes."""


class Vocabulary(NamedTuple):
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


STOP_TEXTS = (
    *("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<｜end▁of▁sentence｜>"),
    *("<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<turn|>", "<end_of_utterance>"),
    *("<EOT>", "_<EOT>", "[EOT]", "<|eom_id|>"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>"),
)
"""A token with one of these texts stops generation, whatever its type and whatever the keys say."""

# The roles whose token stops generation, with the texts that fill a role that has no key.
_ROLES: dict[str, tuple[str, ...]] = {
    "eos": (),
    "eot": (),
    "eom": (),
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>",),
}
# Beside all the tokens of one of these sets, the first is part of a reply and does not end it.
_EXCEPTIONS = (
    ("<|end|>", {"<|return|>", "<|call|>"}),
    ("<|end|>", {"<|return|>", "<|calls|>"}),
    ("<|end|>", {"<|flush|>", "<|call|>"}),
    ("<|end|>", {"<|flush|>", "<|calls|>"}),
    ("</s>", {"<|tool_response>"}),
    ("</s>", {"<|plamo:eos|>"}),
)


def stop_tokens(vocabulary: Vocabulary) -> dict[int, str]:
    """The text of each token that is sure to stop generation, by id, in order of id."""
    stops = set(_ids(vocabulary, STOP_TEXTS))
    for role, texts in _ROLES.items():
        chosen, named = vocabulary.special_id(role), _ids(vocabulary, texts)
        if chosen is not None and chosen < len(vocabulary.tokens):
            stops.add(chosen)
        elif len(named) == 1:  # of several, llama.cpp takes whichever its hash table gives first
            stops.add(named[0])
    found = {n: decode(vocabulary.tokens[n]) for n in sorted(stops)}
    spared = {text for text, beside in _EXCEPTIONS if beside <= set(found.values())}
    return {n: text for n, text in found.items() if text not in spared}


def _ids(vocabulary: Vocabulary, texts: tuple[str, ...]) -> list[int]:
    return [n for n in map(vocabulary.id_of, texts) if n is not None]
