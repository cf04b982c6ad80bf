"""The tokens that llama.cpp picks out of a prompt whole, before it splits the rest."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from gguf import TokenType

from ggufscope.model.tokenizer import STOP_TEXTS, Vocabulary, stop_tokens
from ggufscope.text import decode

MAX_TOKEN_LENGTH = 128
"""A longer token is not looked for, which bounds the work for each character of a prompt."""
_WHOLE = (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)


@dataclass(frozen=True, slots=True)
class Piece:
    text: str
    token: int | None = None
    """The id, if the piece is one added token. Otherwise it is text, for the tokenizer to split."""
    stops: bool = False
    """Whether generation stops at it."""


class AddedTokens:
    def __init__(self, vocabulary: Vocabulary | None) -> None:
        self.ids: dict[str, int] = {}
        self.stops = stop_tokens(vocabulary) if vocabulary else {}
        if vocabulary:
            types = vocabulary.types
            added = [] if types is None else np.flatnonzero(np.isin(types, _WHOLE)).tolist()
            # The loader makes control tokens of those that it knows by their text.
            added += [n for n in map(vocabulary.id_of, STOP_TEXTS) if n is not None]
            self.ids = {decode(vocabulary.tokens[n]): n for n in added}
        lengths: dict[str, set[int]] = defaultdict(set)
        for text in self.ids:
            if 0 < len(text) <= MAX_TOKEN_LENGTH:
                lengths[text[0]].add(len(text))
        self._lengths = {first: sorted(found, reverse=True) for first, found in lengths.items()}

    def split(self, text: str) -> Iterator[Piece]:
        """From the left, taking the longest token at each place."""
        done = 0
        for at, first in enumerate(text):
            for length in self._lengths.get(first, ()) if at >= done else ():
                if (token := self.ids.get(found := text[at : at + length])) is not None:
                    yield from [Piece(text[done:at])] if at > done else []
                    yield Piece(found, token, token in self.stops)
                    done = at + len(found)
                    break
        yield from [Piece(text[done:])] if done < len(text) else []

    def markers(self, text: str) -> list[Piece]:
        """The tokens in a text, but for the runs of white space that some vocabularies add."""
        return [p for p in self.split(text) if p.token is not None and (p.stops or p.text.strip())]
