"""Compares two tokenizers on the samples, and finds the shortest text that they split otherwise."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from gguf import Keys, TokenType
from gguf.vocab import bytes_to_unicode

from ggufscope.chat.conversations import WITH_SYSTEM
from ggufscope.chat.parse import parse_template
from ggufscope.chat.prompts import DEFAULT, Ends, Renderer
from ggufscope.compare.run.recording import Tokenized
from ggufscope.compare.run.texts import SAMPLES, Category
from ggufscope.model.tokenizer import Vocabulary
from ggufscope.text import decode, encode

MAX_USER_LINES = 200
"""So many lines of `--text` are samples too."""
_MAX_LINE = 500
_MAX_SPECIAL = 8
_WORDS_PER_FRAGMENT = 3
_LETTERS_PER_TOKEN = 1.3
"""A vocabulary that needs a token or more for each letter of a script was not made for it."""


@dataclass(frozen=True, slots=True)
class Split:
    """A text, with its tokens on each side."""

    text: str
    category: Literal["ordinary", "rare"]
    ids_a: list[int]
    ids_b: list[int]
    pieces_a: list[str]
    pieces_b: list[str]


@dataclass(frozen=True, slots=True)
class TokenComparison:
    samples: int
    ordinary: int
    """How many samples of ordinary text are split otherwise."""
    rare: int
    shortest: tuple[Split, ...]
    """The shortest part of each such sample, ordinary text first."""


def separator(vocabulary: Vocabulary) -> tuple[str, int] | None:
    """Choose a control token that leaves the space beside it alone, even in Phi-3."""
    special = _control_tokens(vocabulary)
    preferred = [vocabulary.id_of("<|endoftext|>"), *map(vocabulary.special_id, ("bos", "eos"))]
    chosen = next((n for n in (*preferred, *special) if n in special), None)
    return None if chosen is None else (special[chosen], chosen)


def _control_tokens(vocabulary: Vocabulary) -> dict[int, str]:
    types = vocabulary.types
    control = [] if types is None else np.flatnonzero(types == TokenType.CONTROL).tolist()
    return {n: decode(vocabulary.tokens[n]) for n in control if len(vocabulary.tokens[n]) > 2}


def special_samples(vocabulary: Vocabulary) -> list[str]:
    """Return a chat in the model's template, and a text with its first special tokens."""
    found = []
    if source := vocabulary.model.string(DEFAULT):
        renderer = Renderer(parse_template(DEFAULT, source), Ends.of(vocabulary))
        found += [chat.text for chat in renderer.render([WITH_SYSTEM]) if not chat.failure]
    if special := list(_control_tokens(vocabulary).values())[:_MAX_SPECIAL]:
        found.append("".join(f"{token}word" for token in special))
    return [text for text in found if text]


def samples_for(special: Sequence[str], user_text: str | None) -> dict[str, Category]:
    lines = (line.strip()[:_MAX_LINE].rstrip() for line in (user_text or "").splitlines())
    own = list(dict.fromkeys(filter(None, lines)))[:MAX_USER_LINES]
    return {**dict.fromkeys((*own, *special), "ordinary"), **SAMPLES}


def with_fragments(samples: Iterable[str], mark: tuple[str, int] | None = None) -> list[str]:
    """Return the samples and their fragments, less those that hold the separator `mark`."""
    parts = (p for sample in samples for p in fragments(sample) if not (mark and mark[0] in p))
    return list(dict.fromkeys((*samples, *parts)))


def fragments(sample: str) -> list[str]:
    """Return the parts of a sample that may show its fault alone, shortest first.

    Only a sample's own ends may be white space, since tokenizers treat a text's ends specially.
    """
    words = [word.span() for word in re.finditer(r"\w+|[^\w\s]+", sample)]
    parts = {
        sample[start:end]
        for number, (start, _) in enumerate(words)
        for _, end in words[number : number + _WORDS_PER_FRAGMENT]
    }
    parts |= {letter for letter in sample if not letter.isascii() and not letter.isspace()}
    parts |= {sample[: words[0][1]], sample[words[-1][0] :]} if words else set()
    return sorted(parts | {sample}, key=lambda part: (len(part), part))


def compare_tokens(
    tokenize: Callable[[Sequence[str]], list[list[int]]],
    vocabulary: Vocabulary,
    reference: Tokenized,
    run_ids: list[int] | None,
    text: str,
) -> TokenComparison:
    """`run_ids` are llama.cpp's for the `text` that was run, with the tokens that it adds."""
    samples = list(reference.samples)
    ours = dict(zip(samples, tokenize(samples), strict=True))
    differing = [sample for sample in samples if ours[sample] != reference.ids[sample]]
    mark = separator(vocabulary)
    parts = {
        sample: [p for p in fragments(sample) if p in reference.ids and mark and mark[0] not in p]
        for sample in differing
    }
    wanted = list({part: None for found in parts.values() for part in found if part not in ours})
    ours |= zip(wanted, tokenize(wanted), strict=True)

    def split(shown: str, a: list[int], b: list[int], ordinary: bool = True) -> Split:
        pieces_a = [decode(vocabulary.tokens[n]) for n in a]
        pieces_b = [reference.pieces.get(n) or piece(vocabulary, n) for n in b]
        return Split(shown, "ordinary" if ordinary else "rare", a, b, pieces_a, pieces_b)

    found = []
    for sample in differing:
        whole = split(sample, ours[sample], reference.ids[sample])
        ordinary = _is_ordinary(whole, reference.samples[sample], vocabulary)
        part = next((p for p in parts[sample] if ours[p] != reference.ids[p]), sample)
        found.append(split(part, ours[part], reference.ids[part], ordinary))
    if run_ids is not None and reference.text_ids is not None:
        samples.append(text)
        for shown, a, b in _run_difference(run_ids, reference.text_ids, tokenize, text):
            # A text that only splits otherwise adds nothing to the samples that already do.
            if not shown or not any(one.category == "ordinary" for one in found):
                found.append(split(shown, a, b))
    ordinary_count = sum(one.category == "ordinary" for one in found)
    found.sort(key=lambda one: (one.category, len(one.text), one.text))
    unique = {one.text: one for one in reversed(found)}
    shortest = tuple(one for one in found if unique[one.text] is one)
    return TokenComparison(len(samples), ordinary_count, len(found) - ordinary_count, shortest)


def piece(vocabulary: Vocabulary, token: int) -> str:
    return decode(vocabulary.tokens[token]) if 0 <= token < len(vocabulary.tokens) else f"#{token}"


def detokenize(vocabulary: Vocabulary, ids: Sequence[int]) -> str:
    """Return the text that is likeliest to give these ids, less the tokens that llama.cpp adds."""
    control = _control_tokens(vocabulary)
    text = "".join(piece(vocabulary, token) for token in ids if token not in control)
    if vocabulary.model.string(Keys.Tokenizer.MODEL) == "gpt2":
        by_letter = {letter: bytes([byte]) for byte, letter in bytes_to_unicode().items()}
        return decode(b"".join(by_letter.get(letter) or encode(letter) for letter in text))
    raw = encode(text.replace("▁", " ").removeprefix(" "))
    return decode(re.sub(rb"<0x([0-9A-F]{2})>", lambda byte: bytes([int(byte[1], 16)]), raw))


def _run_difference(
    a: list[int], b: list[int], tokenize: Callable[[Sequence[str]], list[list[int]]], text: str
) -> Iterator[tuple[str, list[int], list[int]]]:
    """Yield where the ids of the run differ. If only the added tokens do, the text is empty."""
    if a == b:
        return
    (bare,) = tokenize([text])
    added = [_around(ids, bare) for ids in (a, b)]
    if added[0] is not None and added[1] is not None:
        yield "", added[0], added[1]
    else:
        at = common_prefix(a, b)
        yield f"(the run's text, from token {at})", a[at : at + 6], b[at : at + 6]


def _around(ids: list[int], inner: list[int]) -> list[int] | None:
    """Return what `ids` has before and after `inner`, or None if it does not hold that."""
    for start in range(len(ids) - len(inner) + 1):
        if ids[start : start + len(inner)] == inner:
            return ids[:start] + ids[start + len(inner) :]
    return None


def common_prefix(a: Sequence[int], b: Sequence[int]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((n for n, (x, y) in pairs if x != y), min(len(a), len(b)))


def _is_ordinary(found: Split, category: Category, vocabulary: Vocabulary) -> bool:
    if category == "script":
        letters = sum(map(str.isalpha, found.text))
        known = vocabulary.special_id("unknown") not in found.ids_b
        return known and letters >= _LETTERS_PER_TOKEN * len(found.ids_b)
    return category == "ordinary" and not _only_space_after_special(found, vocabulary)


def _only_space_after_special(found: Split, vocabulary: Vocabulary) -> bool:
    """Whether llama.cpp only adds SentencePiece's space after special tokens, as it always does."""
    special = set(_control_tokens(vocabulary).values())

    def spelled(pieces: list[str]) -> str:
        pairs = zip(["", *pieces], pieces, strict=False)
        return "".join(p.removeprefix("▁") if before in special else p for before, p in pairs)

    a, b = found.pieces_a, found.pieces_b
    return "".join(a) != "".join(b) and spelled(a) in ("".join(b), spelled(b))
