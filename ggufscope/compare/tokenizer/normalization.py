"""Compares what is done to a text before its tokens are looked up.

The checkpoint's steps and llama.cpp's are both applied to short samples. The samples first show
what each flag should be. With the flags assumed corrected, a sample that still comes out otherwise
is a difference if it is ordinary text, and a limit of llama.cpp if it is rare.
"""

import re
import string
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from gguf import GGUFValueType, Keys

from ggufscope.architectures.builds import LLAMA_CPP_BUILD, OLDER_BUILD
from ggufscope.compare.checkpoint.config import mapping
from ggufscope.compare.metadata.items import DiffItem, tokenizer_item
from ggufscope.compare.tokenizer.files import SETTINGS, TOKENIZER, TokenizerFiles, UnusableFileError
from ggufscope.compare.tokenizer.limits import BUILDS, Finding, Limit
from ggufscope.compare.tokenizer.special import compare_flag, stored_flag
from ggufscope.compare.tokenizer.steps import (
    CHINESE,
    NORMALIZER,
    PRE_TOKENIZER,
    SPACE,
    UnknownStepError,
    apply_steps,
    charsmap_of,
    lowercase,
    punctuation,
    source_steps,
    splits,
    without,
)
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary, is_ordinary, quoted
from ggufscope.formats.sentencepiece import apply_charsmap
from ggufscope.model.edits import Edit
from ggufscope.model.tokenizer import Vocabulary, chat_templates
from ggufscope.text import listing

_LOWERCASE = "tokenizer.ggml.normalizer.lowercase"
_STRIP_ACCENTS = "tokenizer.ggml.normalizer.strip_accents"
_NFC = "tokenizer.ggml.normalizer.nfc"
_SCHEME = "tokenizer.ggml.metaspace.prepend_scheme"
# A vocabulary with this many tokens in a script, or this share, was made for that script.
_SCRIPT_TOKENS, _SCRIPT_SHARE = 1000, 0.1
_ALWAYS_TRIED = 500
_LONGEST_TOKEN = 64


class _Sample(NamedTuple):
    name: str
    text: str
    ordinary: bool = False
    script: str = ""
    """Its letters, as a range. It is ordinary text for a vocabulary that was made for them."""
    first: bool = True
    """False for text that follows a special token."""


_AFTER_SPECIAL = _Sample("text after a special token", "word", first=False)
_IN_CHAT = _Sample("line breaks beside special tokens", "\nword\n", first=False)
_SAMPLES = (
    _Sample("words", "the quick brown fox jumps over a lazy dog", True),
    _Sample("capitals", f"The {string.ascii_uppercase}", True),
    _Sample("accents", "café àâäçèêëíîïñóôöúüãß", True),
    _Sample("doubled spaces", "a  b   c", True),
    _Sample("line breaks", "a\nb\n\nc\r\nd", True),
    _Sample("tabs", "a\tb", True),
    _Sample("digits", "x86 0123456789", True),
    _Sample("punctuation", "it's (a) b... c?! a_b", True),
    _Sample("ASCII symbols", "a".join(string.punctuation), True),
    _Sample("curly quotes and dashes", "it’s “a” – b—c", True),
    _Sample("Hindi", "मौसम अच्छा है", script="\u0900-\u097f"),
    _Sample("Korean", "오늘 날씨", script="\u1100-\u11ff\uac00-\ud7a3"),
    _Sample("Thai", "วันนี้อากาศดี", script="\u0e00-\u0e7f"),
    _Sample("Chinese", "今天天气", script="\u4e00-\u9fff"),
    _Sample("Japanese", "がいいので", script="\u3040-\u30ff"),
    _Sample("Cyrillic", "Хороший день", script="\u0400-\u04ff"),
    _Sample("Greek", "Καλή μέρα", script="\u0370-\u03ff"),
    _Sample("Arabic", "إلى الحديقة", script="\u0600-\u06ff"),
    _Sample("Vietnamese", "trời đẹp", script="\u1ea0-\u1ef9"),
    _AFTER_SPECIAL,
    _Sample("a leading space", " a"),
    _Sample("a trailing space", "a "),
    _Sample("combining accents", "cafe\u0301"),
    _Sample("ligatures and wide letters", "ﬁｆ x²"),
    _Sample("unusual spaces", "a\u00a0b\u2009c\u3000d"),
    _Sample("control characters", "a\x07b\u200bc\u00add\ufffd"),
    _Sample("symbols and emoji", "a€b≤c🙂"),
)


@dataclass(frozen=True, slots=True)
class _LlamaCpp:
    """What llama.cpp does to a text (llama-vocab.cpp), given a GGUF's keys."""

    kind: str
    prefix: bool = False
    only_first: bool = False
    squeeze: bool = False
    charsmap: bytes = b""
    nfc: bool = False
    lowercase: bool = True
    strip_accents: bool = True

    def prepare(self, sample: _Sample, build: str) -> str:
        """Return the text as its tokens would spell it. The older build reads fewer keys."""
        text, newer = sample.text, build != OLDER_BUILD
        if self.kind == "bert":
            return self._words(text, newer)
        prefix = self.prefix
        if self.kind == "t5":
            text = unicodedata.normalize("NFC", text) if self.nfc and newer else text
            text = apply_charsmap(self.charsmap, text)
            if self.squeeze:
                text, prefix = re.sub(" +", " ", text).strip(" "), True
        elif self.only_first and newer:
            prefix = prefix and sample.first and not text.startswith(" ")
        return (" " * prefix + text).replace(" ", SPACE)

    def _words(self, text: str, newer: bool) -> str:
        if self.strip_accents or not newer:  # its NFD keeps only the first of the parts
            text = "".join(unicodedata.normalize("NFD", c)[0] for c in text)
        if self.strip_accents and newer:
            text = without(text, "M")
        text = without(re.sub(r"\s", " ", text), "C").replace("\ufffd", "")
        text = lowercase(text) if self.lowercase or not newer else text
        return " ".join(re.sub(f"{punctuation()}|{CHINESE.pattern}", r" \g<0> ", text).split())


class NormalizationComparison:
    """Compares the flags that govern normalizing, and then what no flag can mend."""

    def __init__(self, ours: Vocabulary, files: TokenizerFiles, source: SourceVocabulary) -> None:
        self.ours, self.model, self.files, self.source = ours, ours.model, files, source
        self.kind = self.model.string(Keys.Tokenizer.MODEL) or ""
        self.steps = source_steps(files, source, self.kind)
        self.in_json = files.json(TOKENIZER) is not None
        self.file = TOKENIZER if self.in_json else source.piece_file or SETTINGS
        self.corrected = _LlamaCpp(self.kind)
        """With each flag as it should be."""

    def run(self) -> Iterator[Finding]:
        try:
            yield from self._flags()
            yield from self._samples()
            if self.kind not in ("gpt2", "bert"):
                yield self._split_tokens()
        except UnknownStepError as error:
            why = f"{self.file} has a step whose effect is not known here ({error})"
            yield tokenizer_item(error.stage, "not-verified", f"{why}, and llama.cpp lacks it")

    def _prepared(self, text: str, first: bool = True) -> str:
        pieces = apply_steps(self.steps, text, first)
        return " ".join(pieces) if self.kind == "bert" else "".join(pieces).replace(" ", SPACE)

    def _flag(self, key: str, ours: bool, theirs: bool, action: str, setting: str = "") -> Finding:
        """Compare a flag. `setting` is the one in tokenizer_config.json that may decide it."""
        by_setting = isinstance(self.files.class_settings.get(setting), bool)
        known = by_setting or self.file != SETTINGS
        claims = {SETTINGS if by_setting else self.file: theirs if known else None}
        usual = self.kind == "bert"
        return compare_flag(self.model, self.files, key, ours, claims, action, usual)

    def _flags(self) -> Iterator[Finding]:
        if self.kind == "bert":
            yield from self._word_piece_flags()
            return
        key, action = Keys.Tokenizer.ADD_PREFIX, "put a space before a text"
        theirs = self._prepared("a").startswith(SPACE)
        ours = stored_flag(self.model, key, self.kind == "llama")
        self.corrected = replace(self.corrected, prefix=theirs)
        if self.kind == "llama":
            yield self._flag(key, ours, theirs, action, "add_prefix_space")
            yield self._scheme()
        elif self.kind == "t5":
            squeezes = stored_flag(self.model, Keys.Tokenizer.REMOVE_EXTRA_WS, False)
            # Squeezing spaces puts one first as well.
            yield self._flag(key, ours or (squeezes and theirs), theirs, action)
            yield from self._unigram_flags(squeezes)
        elif theirs:
            message = "the checkpoint puts a space before a text, which llama.cpp never does"
            yield tokenizer_item(key, "differs", f"{message} with merges")
        elif key in self.model.fields:  # it then acts only on the way back from tokens to text
            claims = {SETTINGS: self.files.settings.get("add_prefix_space"), self.file: False}
            action = "take a leading space as its own"
            yield compare_flag(self.model, self.files, key, ours, claims, action)

    def _scheme(self) -> Finding:
        scheme = self.model.string(_SCHEME)
        if scheme == "first" and self._prepared("a", first=False).startswith(SPACE):
            message = f"llama.cpp will put no space after a special token, and {self.file} does"
            return tokenizer_item(_SCHEME, "differs", message).fixed_by(Edit.remove(_SCHEME))
        self.corrected = replace(self.corrected, only_first=scheme == "first")
        return None

    def _word_piece_flags(self) -> Iterator[Finding]:
        lower = stored_flag(self.model, _LOWERCASE, True)
        their_lower = "A" not in self._prepared("A")
        yield self._flag(_LOWERCASE, lower, their_lower, "lowercase a text", "do_lower_case")
        # Without a key of their own, accents go when capitals do.
        strip = stored_flag(self.model, _STRIP_ACCENTS, their_lower)
        their_strip = "é" not in unicodedata.normalize("NFC", self._prepared("é"))
        if not strip == their_strip == their_lower:
            yield self._flag(_STRIP_ACCENTS, strip, their_strip, "strip accents", "strip_accents")
        self.corrected = replace(self.corrected, lowercase=their_lower, strip_accents=their_strip)

    def _unigram_flags(self, squeezes: bool) -> Iterator[Finding]:
        theirs = SPACE * 2 not in self._prepared("a   b")
        yield self._flag(Keys.Tokenizer.REMOVE_EXTRA_WS, squeezes, theirs, "squeeze spaces")
        own_class = str(self.files.class_settings.get("tokenizer_class")).startswith("T5Tokenizer")
        if own_class and self._prepared("a \n b") != self._prepared("a b"):
            message = f"T5Tokenizer in transformers 5 squeezes them, and {self.file} does not"
            yield Limit("line breaks and doubled spaces", message, builds=())
        key, table = Keys.Tokenizer.PRECOMPILED_CHARSMAP, charsmap_of(self.steps)
        nfc = stored_flag(self.model, _NFC, False)
        self.corrected = replace(self.corrected, squeeze=theirs, charsmap=table, nfc=nfc)
        numbers = self.ours.numbers(key)
        stored = b"" if numbers is None else numbers.tobytes()
        if stored == table:
            yield tokenizer_item(key, "matches", f"characters are normalized as in {self.file}")
        elif self.source.pieces and stored == self.source.pieces.charsmap:
            # The converter's choice. The samples show whether tokenizer.json does the same.
            self.corrected = replace(self.corrected, charsmap=stored)
        else:
            sizes = f"{len(stored):,} bytes against {len(table):,}"
            message = f"it is not the table of characters in {self.file} ({sizes})"
            edit = Edit.set(key, GGUFValueType.UINT8, table) if table else Edit.remove(key)
            yield tokenizer_item(key, "differs", message).fixed_by(edit)

    def _all_samples(self) -> Iterator[_Sample]:
        yield from _SAMPLES
        yield _IN_CHAT._replace(ordinary=bool(chat_templates(self.model)))
        for step in self.steps:
            text = mapping(step.get("pattern")).get("String", step.get("delimiter"))
            if isinstance(text, str) and text.strip(f" {SPACE}"):
                # ALBERT's tokenizer replaces the quotes of LaTeX.
                ordinary = is_ordinary(text) and text not in ("``", "''")
                yield _Sample(quoted(text), f"a{text}b", ordinary)

    def _samples(self) -> Iterator[Finding]:
        differing, limits = [], []
        for sample in self._all_samples():
            theirs = self._prepared(sample.text, sample.first)
            try:
                ours = {build: self.corrected.prepare(sample, build) for build in BUILDS}
            except ValueError as error:
                raise UnusableFileError(self.source.piece_file or self.file, str(error)) from None
            if sample.text == _IN_CHAT.text:  # the space after the token has its own sample
                theirs, ours = theirs.lstrip(SPACE), {b: t.lstrip(SPACE) for b, t in ours.items()}
            if not (builds := tuple(build for build in BUILDS if ours[build] != theirs)):
                continue
            message = (
                f"{quoted(sample.text)} becomes {quoted(ours[builds[-1]])} in llama.cpp, and "
                f"{quoted(theirs)} in {self.file}"
            )
            if LLAMA_CPP_BUILD in builds and (sample.ordinary or self._made_for(sample.script)):
                differing.append((sample.name, message))
            elif sample is _AFTER_SPECIAL and self.kind == "llama" and builds == BUILDS:
                advice = f'llama.cpp {LLAMA_CPP_BUILD} leaves it out if {_SCHEME} is "first"'
                message = f"llama.cpp puts a space there, and the checkpoint does not. {advice}"
                limits.append(Limit(sample.name, message))
            else:
                limits.append(Limit(sample.name, message, builds))
        if differing:
            names = listing([name for name, _ in differing], 4)
            message = f"other ids for {names}, which no key can mend: {differing[0][1]}"
            yield tokenizer_item(NORMALIZER, "differs", message)
            return
        yield from limits
        if not limits and charsmap_of(self.steps) and self.kind != "t5":
            yield Limit("rare characters", f"{self.file} replaces some, and llama.cpp does not")
        yield tokenizer_item(NORMALIZER, "matches", f"ordinary text is prepared as in {self.file}")

    def _made_for(self, script: str) -> bool:
        if not script:
            return False
        texts = self.source.texts.values()
        count = sum(map(bool, map(re.compile(f"[{script}]").search, texts)))
        return count >= min(_SCRIPT_TOKENS, _SCRIPT_SHARE * len(texts))

    def _split_tokens(self) -> DiffItem | Limit | None:
        """Find a token that llama.cpp will use, although the checkpoint splits the text in it."""
        patterns = []
        for step in self.steps:
            if step.get("stage") == PRE_TOKENIZER and step["type"] != "ByteLevel":
                try:
                    patterns += [pattern for pattern, _ in splits(step)]
                except (KeyError, TypeError, ValueError):
                    raise UnknownStepError(step) from None
        if not patterns:
            return None
        inside, ordinary = re.compile("|".join(patterns)), self.source.ordinary_tokens
        tried = [*islice(ordinary, _ALWAYS_TRIED)]
        tried += [text for text in ordinary if inside.search(text, text[0] == SPACE)]
        tried += [text for text in ordinary if SPACE in text[1:]]
        rare = None
        for token in tried:
            text = token[:_LONGEST_TOKEN].replace(SPACE, " ")
            pieces = [p.replace(" ", SPACE) for p in apply_steps(self.steps, f"a{text}a")]
            if token in "".join(pieces) and not any(token in piece for piece in pieces):
                message = f"llama.cpp will use {quoted(token)}, which {TOKENIZER} splits first"
                if is_ordinary(text):
                    return tokenizer_item(PRE_TOKENIZER, "differs", message)
                rare = rare or Limit(f"text such as {quoted(text)}", message)
        return rare
