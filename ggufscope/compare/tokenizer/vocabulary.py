"""The vocabulary that a checkpoint's files add up to."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any

from gguf import TokenType

from ggufscope.compare.checkpoint.config import mapping
from ggufscope.compare.tokenizer.files import (
    SETTINGS,
    TOKENIZER,
    TokenizerFiles,
    UnusableFileError,
    sequence,
)
from ggufscope.formats.sentencepiece import PieceModel
from ggufscope.model.tokenizer import MAX_TOKENS
from ggufscope.text import plural, shorten

_PIECE_FILES = ("tokenizer.model", "spiece.model")
_FAIRSEQ_FILE = "sentencepiece.bpe.model"
_ADDED = "added_tokens.json"
_DIGIT = re.compile("[0-9]")
_OPTIONS = ("lstrip", "rstrip", "single_word", "normalized")
_ORDINARY = re.compile("[\t\n\r -~À-ÿ–—‘’“”]*")
SCORED_KINDS = ("llama", "t5")


@dataclass(frozen=True, slots=True)
class AddedToken:
    text: str
    special: bool | None
    """None where the file does not say."""
    file: str
    options: tuple[str, ...] = ()
    """Which of `lstrip`, `rstrip`, `single_word` and `normalized` are set."""


@dataclass
class SourceVocabulary:
    file: str = ""
    """Where most of the tokens come from."""
    kinds: tuple[str, ...] = ()
    """The values of `tokenizer.ggml.model` that suit it."""
    texts: dict[int, str] = field(default_factory=dict)
    """By id, without the added tokens."""
    added: dict[int, list[AddedToken]] = field(default_factory=dict)
    """What each file says of an id, the most trusted first."""
    scores: list[float] | None = None
    scores_file: str = TOKENIZER
    pieces: PieceModel | None = None
    piece_file: str = ""

    @cached_property
    def size(self) -> int:
        return max(max(ids, default=-1) for ids in (self.texts, self.added)) + 1

    def text_of(self, token_id: int) -> str | None:
        added = self.added.get(token_id)
        return added[0].text if added else self.texts.get(token_id)

    def id_of(self, text: str) -> int | None:
        if text in self._added_ids:
            return self._added_ids[text]
        return next((n for n, other in self.texts.items() if other == text), None)

    @cached_property
    def ordinary_tokens(self) -> list[str]:
        """The tokens of two or more characters that are not added, special or bytes."""
        types = enumerate(self.pieces.types if self.pieces else ())
        left_out = {*self.added, *(n for n, kind in types if kind != TokenType.NORMAL)}
        texts = (text for n, text in self.texts.items() if text[1:] and n not in left_out)
        return [text for text in texts if not text.startswith("<0x")]

    def number_token(self) -> str | None:
        """A token with a digit beside something else. Bytes and markers are in brackets."""
        texts = (text for n, text in self.texts.items() if n not in self.added)
        return next((t for t in texts if t[1:] and t[0] not in "<[" and _DIGIT.search(t)), None)

    @cached_property
    def _added_ids(self) -> dict[str, int]:
        return {token.text: n for n, tokens in self.added.items() for token in tokens}


def quoted(text: str | None) -> str:
    return "nothing" if text is None else f'"{shorten(text, 40)}"'


def is_ordinary(text: str) -> bool:
    """Whether a text has only the characters of English, code and western European languages."""
    return bool(_ORDINARY.fullmatch(text))


def source_vocabulary(files: TokenizerFiles, kind: str | None) -> SourceVocabulary | None:
    """None if there is none. `kind` is the GGUF's: it says if SentencePiece's file is needed."""
    found = _from_tokenizer_json(files)
    if found is None or kind in SCORED_KINDS:
        found = _with_pieces(files, found)
    found = found or _from_vocab_file(files)
    if found:
        for token_id, token in _added_tokens(files):
            found.added.setdefault(token_id, []).append(token)
        files.notes += _disagreements(found)
    return found


def read_merges(files: TokenizerFiles) -> list[str] | None:
    """As a GGUF spells them: two parts and a space, with "Ġ" for a space within a part."""
    if listed := sequence(_model(files).get("merges")):
        try:
            if set(map(type, listed)) == {list} and set(map(len, listed)) == {2}:
                quickly = list(map(" ".join, listed))
                if sum(map(str.count, quickly, repeat(" "))) == len(listed):
                    return quickly
            return [merge if isinstance(merge, str) else _joined(*merge) for merge in listed]
        except (TypeError, AttributeError):
            raise UnusableFileError(TOKENIZER, "a merge is not a pair of tokens") from None
    text = files.text("merges.txt")
    if text is None:
        return None
    lines = text.split("\n")[text.startswith("#") :]
    return [" ".join(parts) for parts in map(str.split, lines) if len(parts) == 2]


def _joined(left: str, right: str) -> str:
    return f"{left.replace(' ', 'Ġ')} {right.replace(' ', 'Ġ')}"


def _model(files: TokenizerFiles) -> dict[str, Any]:
    return mapping((files.json(TOKENIZER) or {}).get("model"))


def _from_tokenizer_json(files: TokenizerFiles) -> SourceVocabulary | None:
    if files.json(TOKENIZER) is None:
        return None
    version = str((files.json(TOKENIZER) or {}).get("version", "1"))
    if version.partition(".")[0] not in ("1", "2"):
        raise UnusableFileError(TOKENIZER, f"its format, {shorten(version, 20)}, is not known here")
    model = _model(files)
    vocab = model.get("vocab")
    if isinstance(vocab, list):
        try:
            texts = _by_id(TOKENIZER, ((text, n) for n, (text, _) in enumerate(vocab)))
            scores = [float(score) for _, score in vocab]
        except (TypeError, ValueError, OverflowError):
            raise UnusableFileError(TOKENIZER, "a piece is not a text and a score") from None
        return SourceVocabulary(TOKENIZER, ("t5",), texts, scores=scores)
    if not isinstance(vocab, dict):
        raise UnusableFileError(TOKENIZER, "it has no vocabulary under model.vocab")
    splitting = files.steps("pre_tokenizer")
    # Older files do not name the model's type.
    if "merges" not in model:
        kinds: tuple[str, ...] = ("bert",)
    elif model.get("byte_level") or any(step["type"] == "ByteLevel" for step in splitting):
        kinds = ("gpt2",)
    else:
        kinds = ("llama", "gemma4", "gpt2")
    return SourceVocabulary(TOKENIZER, kinds, _by_id(TOKENIZER, vocab.items()))


def _with_pieces(files: TokenizerFiles, found: SourceVocabulary | None) -> SourceVocabulary | None:
    """transformers goes by tokenizer.json, and the converter by the SentencePiece model."""
    for name in (*_PIECE_FILES, _FAIRSEQ_FILE):
        if pieces := files.piece_model(name):
            break
    else:
        return found
    if name == _FAIRSEQ_FILE:  # XLM-RoBERTa puts four tokens in place of the first three
        pieces = replace(
            pieces,
            pieces=["<s>", "<pad>", "</s>", "<unk>", *pieces.pieces[3:]],
            scores=[0.0] * 4 + pieces.scores[3:],
            types=[*[TokenType.CONTROL] * 3, TokenType.UNKNOWN, *pieces.types[3:]],
        )
    found = found or SourceVocabulary(name, texts=dict(enumerate(pieces.pieces)))
    found.kinds = ("t5", "llama") if pieces.algorithm == "Unigram" else ("llama",)
    found.pieces, found.piece_file = pieces, name
    if found.scores is None:
        found.scores, found.scores_file = pieces.scores, name
    return found


def _from_vocab_file(files: TokenizerFiles) -> SourceVocabulary | None:
    if (vocab := files.json("vocab.json")) is not None:
        found = SourceVocabulary("vocab.json", ("gpt2",), _by_id("vocab.json", vocab.items()))
    elif (text := files.text("vocab.txt")) is not None:
        lines = text.removesuffix("\n").split("\n", MAX_TOKENS) if text else []
        texts = _by_id("vocab.txt", ((line, n) for n, line in enumerate(lines)))
        found = SourceVocabulary("vocab.txt", ("bert",), texts)
    else:
        return None
    if not found.texts:
        raise UnusableFileError(found.file, "it is empty")
    return found


def _by_id(filename: str, pairs: Iterable[tuple[object, object]]) -> dict[int, str]:
    found = {}
    for text, token_id in pairs:
        if not (isinstance(text, str) and type(token_id) is int and 0 <= token_id < MAX_TOKENS):
            raise UnusableFileError(
                filename,
                f"the token {shorten(repr(text), 30)} has the id {shorten(repr(token_id), 20)}, "
                f"and each must be text with an id under {MAX_TOKENS:,}",
            )
        found[token_id] = text
    return found


def _added_tokens(files: TokenizerFiles) -> Iterator[tuple[int, AddedToken]]:
    listed = map(mapping, sequence((files.json(TOKENIZER) or {}).get("added_tokens")))
    decoder = mapping(files.settings.get("added_tokens_decoder"))
    entries = [
        *((TOKENIZER, entry.get("id"), entry) for entry in listed),
        *((SETTINGS, _number(key), mapping(entry)) for key, entry in decoder.items()),
        *((_ADDED, n, {"content": text}) for text, n in (files.json(_ADDED) or {}).items()),
    ]
    for file, given, entry in entries:
        [(token_id, text)] = _by_id(file, [(entry.get("content"), given)]).items()
        special = entry.get("special")
        marked = special if isinstance(special, bool) else None
        yield token_id, AddedToken(text, marked, file, tuple(filter(entry.get, _OPTIONS)))


def _number(key: str) -> int | str:
    return int(key) if key.isascii() and key.isdecimal() and len(key) < 20 else key


def _disagreements(found: SourceVocabulary) -> Iterator[str]:
    split = {n: added for n, added in found.added.items() if len({t.text for t in added}) > 1}
    if split:
        first = min(split)
        said = ", ".join(f"{quoted(token.text)} in {token.file}" for token in split[first])
        count = plural(len(split), "added token")
        yield f"The checkpoint contradicts itself on {count}: id {first} is {said}."
