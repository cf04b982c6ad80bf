"""Finds added tokens in a prompt, and checks a template's markers against the vocabulary."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

import numpy as np
from gguf import TokenType
from jinja2 import nodes

from ggufscope.chat.lint import BEYOND_CHAT, CONTENT, EOS, ROLE, plain_nodes, static_text
from ggufscope.chat.parse import Template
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


MARKER = re.compile(
    r"<[|｜][^<>\s]{1,60}>|<[^<>\s]{1,60}\|>|<(?:start|end)_of_[a-z]{1,20}>|\[/?INST\]"
)
"""What looks like a marker wherever it stands."""
MAX_MARKERS = 16
MAX_CANDIDATES = 2**13
"""For the nearest token to each of those markers. Gemma 3 adds 6,400."""

# These are as often plain text, such as <think> or [INST], so they count only when misspelt.
_TAG = re.compile(r"</?[A-Za-z_]{1,40}>|< ?[|｜] ?[^<>\s]{1,60} ?[|｜] ?>|\[/?[A-Z_]{3,40}\]")
_ANY = re.compile(f"{MARKER.pattern}|{_TAG.pattern}")
_BARS_AND_SPACES = re.compile("[|｜ ]")
_ENDING = re.compile(r"</s>|(?<![a-z])(?:end|eo[mst]|stop)", re.IGNORECASE)
_NAME = "(?i:system|user|assistant|human|bot|model|prompter)"
_SPEAKER = re.compile(rf"\W*{_NAME}\W*")
_IN_PROSE = re.compile(r"[\w:,.)}] $|['\"`(]$")


class MissingMarker(NamedTuple):
    """A marker that is not a token."""

    text: str
    nearest: str | None
    """An added token that the template does not use, and is spelled almost the same."""

    def __str__(self) -> str:
        return f"{self.text} (the nearest is {self.nearest})" if self.nearest else self.text


class TurnEnd(NamedTuple):
    piece: Piece
    opens_next: bool
    """The template closes no turn: this token opens the next."""


def missing_markers(
    template: Template, vocabulary: Vocabulary, added: AddedTokens
) -> list[MissingMarker]:
    """Those that a plain chat writes, unless the template seems to mean them as plain text."""
    text = static_text(plain_nodes(template))
    written = [
        found
        for found in _ANY.finditer(text)
        if not _IN_PROSE.search(text[max(0, found.start() - 2) : found.start()])
        and not BEYOND_CHAT.search(found[0])
        and not re.search("[\ufdd0-\ufdd3]", found[0])
    ]
    every = dict.fromkeys(found[0] for found in written)
    tokens = {marker for marker in every if vocabulary.id_of(marker) is not None}
    closing = {f[0] for f in written if CONTENT in text[max(0, f.start() - 2) : f.start()]}
    endless = "eos_token" not in template.names and not any(
        piece.stops for piece in added.markers(template.literal)
    )
    missing = []
    for marker in islice((m for m in every if m not in tokens), MAX_MARKERS):
        variant = _same_but_for_bars(marker, template, added)
        nearest = variant or _nearest(marker, template, added)
        # Zephyr and its like have <|user|> and <|assistant|> as text, beside real tokens.
        speaker = bool(_SPEAKER.fullmatch(marker))
        peers = (t for t in tokens if _has_bars(t) and (_SPEAKER.fullmatch(t) or not speaker))
        looks_it = MARKER.fullmatch(marker) or marker == "</s>"
        if (
            (nearest and not speaker and (variant or looks_it or marker in closing))
            or ((looks_it or endless) and marker in closing and _ENDING.search(marker))
            or (_has_bars(marker) and any(peers))
        ):
            missing.append(MissingMarker(marker, nearest))
    return missing


def _has_bars(marker: str) -> bool:
    return "|" in marker or "｜" in marker


def _same_but_for_bars(marker: str, template: Template, added: AddedTokens) -> str | None:
    """An unused token that it spells but for bars and spaces, which get lost or added in a copy."""
    bare = _BARS_AND_SPACES.sub("", marker)
    alike = (
        text for text in islice(added.ids, MAX_CANDIDATES) if _BARS_AND_SPACES.sub("", text) == bare
    )
    return next((text for text in alike if text not in template.literal), None)


def _nearest(marker: str, template: Template, added: AddedTokens) -> str | None:
    alike = (
        text for text in islice(added.ids, MAX_CANDIDATES) if abs(len(text) - len(marker)) <= 1
    )
    close = get_close_matches(marker, list(alike), n=8, cutoff=0.82)
    return next((text for text in close if text not in template.literal), None)


def endless_turn(template: Template, added: AddedTokens) -> TurnEnd | None:
    """The token that ends a turn, if nothing that may follow a message stops generation."""
    if "messages" not in template.names:
        return None
    opening, _, rest = static_text(plain_nodes(template, everywhere=True)).partition(CONTENT)
    stored = [
        text.value if isinstance(text, nodes.Const) else text.data
        for holder in template.tree.find_all((nodes.Assign, nodes.AssignBlock, nodes.Macro))
        for text in holder.find_all((nodes.Const, nodes.TemplateData))
        if isinstance(text, nodes.Const | nodes.TemplateData)
    ]
    # The marker before a message follows the message before it.
    possible = [*added.markers(_as_user(opening))[-1:], *added.markers(_as_user(rest))]
    possible += added.markers("\n".join(map(str, stored)))
    if "eos_token" in template.names and (EOS in rest or EOS not in opening):
        return None
    if any(piece.stops for piece in possible):
        return None
    text = _as_user(static_text(plain_nodes(template)))
    after = text.split(CONTENT)[1:]
    firsts = Counter(next(added.split(part.lstrip()), Piece("")) for part in after)
    for piece, _ in firsts.most_common(MAX_MARKERS):
        # A token such as <role>, before a speaker's name, opens a turn and ends none.
        opens = _SPEAKER.fullmatch(piece.text) or re.search(re.escape(piece.text) + _NAME, text)
        if piece.token is not None and not opens and not BEYOND_CHAT.search(piece.text):
            return TurnEnd(piece, False)
    speakers = [piece for piece in added.markers(text) if names_user(piece)]
    return TurnEnd(speakers[0], True) if speakers and after else None


def _as_user(text: str) -> str:
    return text.replace(ROLE, "user")


def names_user(piece: Piece) -> bool:
    return "user" in piece.text.lower() or "human" in piece.text.lower()
