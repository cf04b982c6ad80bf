"""The steps that a checkpoint's tokenizer takes before it looks tokens up, and what they do.

A step is written as in tokenizer.json. A SentencePiece model's settings, and those of
tokenizer_config.json, are turned into such steps.
"""

import base64
import re
import string
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

from ggufscope.compare.checkpoint.config import mapping
from ggufscope.compare.tokenizer.files import TOKENIZER, TokenizerFiles, UnusableFileError
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary
from ggufscope.formats.sentencepiece import PieceModel, apply_charsmap
from ggufscope.text import shorten

Step = dict[str, Any]

NORMALIZER, PRE_TOKENIZER = "normalizer", "pre_tokenizer"
SPACE = "▁"
"""How SentencePiece spells a space."""
CHINESE = re.compile(
    "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002b81f"
    "\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f]"
)
"""What BERT takes as a word of its own."""

MAX_STEPS = 32
"""Real tokenizers have under ten."""
_MAX_TEXT = 1000
# A pattern from a file is run only if it is about spaces, and too simple to run for long.
_SPACE_PATTERN = re.compile(r"(?:\\[sAzZnrt]|[ ▁\[\]^$|]|[+*?]|\{\d?,?\d?\}){1,12}")
_NMT_REMOVED = re.compile("[\x01-\x08\x0b\x0e-\x1f\x7f\x8f\x9f]")
_NMT_SPACES = re.compile("[\t\n\x0c\r\u1680\u200b-\u200f\u2028\u2029\u2581\ufeff\ufffd]")
# Where each behavior of a Split step cuts, given the pattern.
_CUTS = {
    "Isolated": "(?<={0})|(?={0})",
    "Removed": "{0}",
    "MergedWithPrevious": "(?<={0})",
    "MergedWithNext": "(?={0})",
    "Contiguous": "(?<={0})(?!{0})|(?<!{0})(?={0})",
}


class UnknownStepError(Exception):
    """What a step does to a text is not known here."""

    def __init__(self, step: Step) -> None:
        pattern = mapping(step.get("pattern")).get("Regex")
        pattern = mapping(pattern).get("pattern", pattern)
        super().__init__(shorten(step["type"] + (f" of {pattern}" if pattern else "")))
        self.stage: str = step.get("stage", NORMALIZER)


def source_steps(files: TokenizerFiles, source: SourceVocabulary, kind: str) -> list[Step]:
    """Return the steps in order. For byte pairs, leave out the splitting, which has a key."""
    if files.json(TOKENIZER) is not None:
        stages = (NORMALIZER, "piece_normalizer", PRE_TOKENIZER)
        steps = [step | {"stage": stage} for stage in stages for step in files.steps(stage)]
    elif source.pieces:
        steps = list(_piece_steps(source.pieces))
    else:
        steps = [{"type": "BertNormalizer"}, {"type": "BertPreTokenizer"}] * (kind == "bert")
    if len(steps) > MAX_STEPS:
        raise UnusableFileError(TOKENIZER, f"it has over {MAX_STEPS} steps")
    if kind == "gpt2":
        steps = [s for s in steps if s.get("stage") != PRE_TOKENIZER or s["type"] == "ByteLevel"]
    return _with_settings(steps, files.class_settings, kind)


def _piece_steps(pieces: PieceModel) -> Iterator[Step]:
    if pieces.charsmap:
        yield {"type": "Precompiled", "precompiled_charsmap": pieces.charsmap}
    if pieces.remove_extra_whitespaces:
        yield {"type": "Replace", "pattern": {"Regex": r"\A +| +\z"}, "content": ""}
        yield {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "}
    if pieces.add_dummy_prefix:
        yield {"type": "Prepend", "prepend": " "}
    yield {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}


def _with_settings(steps: list[Step], settings: dict[str, Any], kind: str) -> list[Step]:
    """Apply the settings with which a tokenizer's class overrides its files."""
    if kind == "bert":
        names = {"do_lower_case": "lowercase", "tokenize_chinese_chars": "handle_chinese_chars"}
        names["strip_accents"] = "strip_accents"
        said = {new: settings[old] for old, new in names.items() if type(settings.get(old)) is bool}
        return [step | said if step["type"] == "BertNormalizer" else step for step in steps]
    prefix = settings.get("add_prefix_space")
    if kind == "t5":
        return steps
    if prefix is False:
        off = {"add_prefix_space": False}
        return [step | off for step in steps if step["type"] not in ("Prepend", "PrefixSpace")]
    if kind == "gpt2":
        return [*steps, {"type": "PrefixSpace"}] if prefix is True else steps
    if settings.get("legacy") is False:  # then no space follows a special token
        steps = [step | {"only_first": True} for step in steps]
    if prefix is True and not any(map(_prepends, steps)):
        steps = [*steps, {"type": "Prepend", "prepend": SPACE}]
    return steps


def _prepends(step: Step) -> bool:
    if step["type"] == "Metaspace":
        return _scheme(step) != "never"
    return bool(step["type"] == "Prepend")


def _scheme(step: Step) -> object:
    if step.get("add_prefix_space") is False:
        return "never"
    return step.get("prepend_scheme", step.get("prepend", "always"))


def charsmap_of(steps: Sequence[Step]) -> bytes:
    """Return the table of the first Precompiled step, or b"" if there is none."""
    table = next((s.get("precompiled_charsmap") for s in steps if s["type"] == "Precompiled"), "")
    if isinstance(table, bytes):
        return table
    if isinstance(table or "", str):
        return _decoded(table or "")
    raise UnusableFileError(TOKENIZER, "its precompiled_charsmap is not base64")


@lru_cache(2)
def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        raise UnusableFileError(TOKENIZER, "its precompiled_charsmap is not base64") from None


def apply_steps(steps: Sequence[Step], text: str, first: bool = True) -> list[str]:
    """Return the pieces that the steps make of a text. No token spans two pieces.

    `first` is False for text that follows a special token. Raises UnknownStepError.
    """
    pieces = [text]
    for step in steps:
        try:
            made = [_apply(step, piece, first and not n) for n, piece in enumerate(pieces)]
        except (KeyError, TypeError, ValueError, re.error):
            raise UnknownStepError(step) from None
        pieces = [part for parts in made for part in parts if part]
        if sum(map(len, pieces)) > _MAX_TEXT:
            raise UnknownStepError(step)
    return pieces


def _apply(step: Step, text: str, first: bool) -> list[str]:
    if step["type"] == "Metaspace":
        words = text.split() if step.get("whitespace_match") == "any_unicode" else [text]
        pieces = [_metaspace(step, word, first and not n) for n, word in enumerate(words)]
    elif (changed := _changed(step, text, first)) is not None:
        return [changed]
    else:
        pieces = [text]
    for pattern, behavior in splits(step):
        cut = _CUTS[behavior].format(pattern)
        pieces = [part for piece in pieces for part in re.split(cut, piece)]
    return pieces


def _metaspace(step: Step, text: str, first: bool) -> str:
    mark, scheme = _short(step["replacement"]), _scheme(step)
    text = text.replace(" ", mark)
    always = scheme == "always" and not step.get("only_first")
    prepends = (always or (first and scheme != "never")) and not text.startswith(mark)
    return mark * prepends + text


def _changed(step: Step, text: str, first: bool) -> str | None:
    """Return the text after a step that does not split it, or None for any other step."""
    match step["type"]:
        case "NFC" | "NFD" | "NFKC" | "NFKD" as form:
            return unicodedata.normalize(form, text)
        case "Lowercase":
            return lowercase(text)
        case "StripAccents":
            return without(text, "M")
        case "Strip":
            text = text.lstrip() if step.get("strip_left", True) else text
            return text.rstrip() if step.get("strip_right", True) else text
        case "Prepend":
            return _short(step["prepend"]) * (first or not step.get("only_first")) + text
        case "PrefixSpace" | "ByteLevel" if step.get("stage") != NORMALIZER:
            prepends = step["type"] == "PrefixSpace" or step.get("add_prefix_space") is True
            return " " * (prepends and not text.startswith(" ")) + text
        case "Replace":
            content = _short(step["content"])
            return re.sub(_pattern(step), lambda _: content, text)
        case "Precompiled":
            return apply_charsmap(charsmap_of([step]), text)
        case "Nmt":
            return _NMT_SPACES.sub(" ", _NMT_REMOVED.sub("", text))
        case "BertNormalizer":
            return _as_bert(step, text)
    return None


def _as_bert(step: Step, text: str) -> str:
    if step.get("clean_text", True):
        text = without(re.sub(r"\s", " ", text), "C").replace("\ufffd", "")
    if step.get("handle_chinese_chars", True):
        text = CHINESE.sub(r" \g<0> ", text)
    lower, strip = step.get("lowercase", True), step.get("strip_accents")
    if lower if strip is None else strip:
        text = without(unicodedata.normalize("NFD", text), "Mn")
    return lowercase(text) if lower else text


def splits(step: Step) -> list[tuple[str, str]]:
    """Return each pattern at which a step splits a text, with its behavior.

    Raises KeyError for a step that is not known to be one that splits.
    """
    spaces = (r"\s", "Removed")
    match step["type"]:
        case "WhitespaceSplit":
            return [spaces]
        case "Whitespace":
            return [spaces, (r"\w", "Contiguous")]
        case "BertPreTokenizer":
            return [spaces, (punctuation(), "Isolated")]
        case "Punctuation":
            return [(punctuation(), step.get("behavior", "Isolated"))]
        case "Digits":
            return [(r"\d", "Isolated" if step.get("individual_digits") else "Contiguous")]
        case "CharDelimiterSplit":
            return [(re.escape(_short(step["delimiter"])), "Removed")]
        case "Split" if not step.get("invert"):
            return [(_pattern(step), step.get("behavior", "Isolated"))]
        case "Metaspace":  # format 2.0 splits in a step of its own
            splitting = step.get("split", step.get("stage") == PRE_TOKENIZER)
            return [(re.escape(step["replacement"]), "MergedWithNext")] if splitting else []
    raise KeyError(step["type"])


def _pattern(step: Step) -> str:
    pattern = mapping(step.get("pattern"))
    if "String" in pattern:
        return re.escape(_short(pattern["String"]))
    regex = mapping(pattern["Regex"]).get("pattern", pattern["Regex"])
    if not _SPACE_PATTERN.fullmatch(regex):
        raise ValueError(regex)
    return str(regex).replace(r"\z", r"\Z")


def _short(text: object) -> str:
    if not isinstance(text, str) or len(text) > _MAX_TEXT:
        raise ValueError(text)
    return text


@cache
def punctuation() -> str:
    """Return a pattern for what BERT takes as punctuation, which includes all ASCII symbols."""
    codes = (*range(0x80, 0x3100), *range(0xFE00, 0xFF66))
    marks = (c for c in map(chr, codes) if unicodedata.category(c)[0] == "P")
    return f"[{re.escape(string.punctuation)}{''.join(marks)}]"


def lowercase(text: str) -> str:
    """Lowercase each character by itself, as both tokenizers do."""
    return "".join(map(str.lower, text))


def without(text: str, category: str) -> str:
    """Remove the characters whose Unicode category starts with `category`."""
    return "".join(c for c in text if not unicodedata.category(c).startswith(category))
