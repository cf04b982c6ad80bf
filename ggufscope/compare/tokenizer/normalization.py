"""Compares what is done to a text before its tokens are looked up: normalizing and splitting.

What sound conversions of well-known models also lose is a note, and the rest a difference.
"""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np
from gguf import Keys

from ggufscope.architectures import pre_tokenizers
from ggufscope.architectures.pre_tokenizers import IGNORE_MERGES
from ggufscope.compare.checkpoint.config import mapping
from ggufscope.compare.metadata.items import (
    DiffItem,
    tokenizer_item,
)
from ggufscope.compare.tokenizer.files import (
    SETTINGS,
    TOKENIZER,
    TokenizerFiles,
    UnusableFileError,
    sequence,
)
from ggufscope.compare.tokenizer.special import compare_flag, generates, stored_flag
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary, quoted
from ggufscope.model.model import Model
from ggufscope.text import listing, plural, shorten

NORMALIZER, PRE_TOKENIZER = "normalizer", "pre_tokenizer"
_UNICODE_FORMS = ("NFC", "NFD", "NFKC", "NFKD")
# The steps that each of llama.cpp's tokenizers has too, or has a key for.
_NORMALIZING = {
    "bert": ("BertNormalizer", "Lowercase", "StripAccents", "NFD"),
    "t5": ("Precompiled", "Strip", "Prepend"),
}
_PRE_TOKENIZING = {"bert": ("BertPreTokenizer",), "t5": ("Metaspace", "WhitespaceSplit")}
_SPACES = (" ", "▁")
_EDGES = ("lstrip", "rstrip", "single_word")


def _unsupported_steps(
    files: TokenizerFiles, source: SourceVocabulary, kind: str, pre: str | None
) -> Iterator[DiffItem | None]:
    yield _normalizing(files, kind)
    if kind != "gpt2":  # which has a key for it
        yield _extra_steps(files, source, kind)
    yield _model(files, source, kind, pre)
    _added_tokens(files)


def _normalizing(files: TokenizerFiles, kind: str) -> DiffItem | None:
    left = [shorten(step["type"]) for step in files.steps(NORMALIZER) if not _has(kind, step)]
    if forms := [name for name in left if name in _UNICODE_FORMS]:
        files.notes.append(
            f"{TOKENIZER} brings text to {listing(forms)} first, and llama.cpp b9222 does not. "
            "Text in another Unicode form gets other tokens."
        )
    if others := [name for name in left if name not in _UNICODE_FORMS]:
        message = f"{TOKENIZER} first changes a text ({listing(others)}), and llama.cpp does not"
        return tokenizer_item(NORMALIZER, "differs", message)
    if any(step.get("handle_chinese_chars") is False for step in files.steps(NORMALIZER)):
        message = f"{TOKENIZER} keeps Chinese characters together, and llama.cpp splits them"
        return tokenizer_item(NORMALIZER, "differs", message)
    return None


def _has(kind: str, step: dict[str, Any]) -> bool:
    """Whether llama.cpp has this step of a normalizer."""
    if step["type"] == "Replace":  # of spaces or, in ALBERT's, of `` and ''
        return step.get("content") in ((*_SPACES, '"') if kind == "t5" else ("▁",))
    return step["type"] in _NORMALIZING.get(kind, ("Prepend",))


def _extra_steps(files: TokenizerFiles, source: SourceVocabulary, kind: str) -> DiffItem | None:
    steps = [
        step
        for step in files.steps(PRE_TOKENIZER)
        if step["type"] not in _PRE_TOKENIZING.get(kind, ("Metaspace",))
        and mapping(step.get("pattern")).get("String") not in _SPACES
    ]
    if others := [shorten(step["type"]) for step in steps if not step.get("individual_digits")]:
        why = f"{TOKENIZER} splits a text first ({listing(others)}), and llama.cpp does not"
        return tokenizer_item(PRE_TOKENIZER, "not-verified", why)
    if steps and (number := source.number_token()):
        message = f"{TOKENIZER} splits off each digit, and llama.cpp will use {quoted(number)}"
        return tokenizer_item(PRE_TOKENIZER, "differs", message)
    return None


def _model(
    files: TokenizerFiles, source: SourceVocabulary, kind: str, pre: str | None
) -> DiffItem | None:
    model = mapping((files.json(TOKENIZER) or {}).get("model"))
    if kind == "gpt2" and model.get("ignore_merges") and pre not in IGNORE_MERGES:
        files.notes.append(
            f"{TOKENIZER} takes a word that is a token whole (ignore_merges), and llama.cpp b9222 "
            f"does not with {quoted(pre)}. A token that the merges do not reach is never used."
        )
    if kind == "llama" and model.get("byte_fallback") is False and source.id_of("<0x00>"):
        message = f"{TOKENIZER} makes a rare character unknown, and llama.cpp spells it in bytes"
        return tokenizer_item("byte_fallback", "differs", message)
    if kind == "gpt2" and model.get("end_of_word_suffix"):
        message = f"{TOKENIZER} marks the end of each word, and llama.cpp does not"
        return tokenizer_item("end_of_word_suffix", "differs", message)
    return None


def _added_tokens(files: TokenizerFiles) -> None:
    entries = map(mapping, sequence((files.json(TOKENIZER) or {}).get("added_tokens")))
    if marked := [entry for entry in entries if any(map(entry.get, _EDGES))]:
        options = listing([name for name in _EDGES if any(e.get(name) for e in marked)])
        files.notes.append(
            f"{TOKENIZER} sets {options} for {plural(len(marked), 'added token')}, such as "
            f"{quoted(marked[0]['content'])}. A GGUF has no key for that, so llama.cpp may split "
            "the text beside them otherwise."
        )


_LOWERCASE = "tokenizer.ggml.normalizer.lowercase"
_STRIP_ACCENTS = "tokenizer.ggml.normalizer.strip_accents"


def compare_normalization(
    model: Model, files: TokenizerFiles, source: SourceVocabulary
) -> Iterator[DiffItem | None]:
    kind = model.string(Keys.Tokenizer.MODEL) or ""
    if kind == "gpt2":
        yield _pre_tokenizer(model, files, source)
    if kind == "bert":
        yield _lowercase(model, files)
        yield _accents(model, files)
    else:
        yield _space_prefix(model, files, source, kind)
    if kind == "t5":
        yield from _unigram_normalizing(model, files, source)
    yield from _unsupported_steps(files, source, kind, model.string(Keys.Tokenizer.PRE))


def _pre_tokenizer(model: Model, files: TokenizerFiles, source: SourceVocabulary) -> DiffItem:
    key, stored = Keys.Tokenizer.PRE, model.string(Keys.Tokenizer.PRE)
    whole = files.json(TOKENIZER)
    if whole is None:
        return tokenizer_item(key, "not-verified", f"the checkpoint has no {TOKENIZER} to give it")
    name, rule = stored or "default", tuple(_patterns(files.steps(PRE_TOKENIZER)))
    ours = quoted(stored) if stored else 'no name, and so "default",'
    right = pre_tokenizers.SPLIT_RULES.get(rule, ())
    if name in pre_tokenizers.ALWAYS_MERGING and mapping(whole.get("model")).get("ignore_merges"):
        right = tuple(other for other in right if other not in pre_tokenizers.ALWAYS_MERGING)
    if name in right:
        return tokenizer_item(key, "matches", f"{ours} splits text as {TOKENIZER} does")
    with_digits = pre_tokenizers.SPLIT_RULES.get((pre_tokenizers.EACH_DIGIT, *rule), ())
    if name in with_digits and not source.number_token():
        files.notes.append(
            f"{ours} splits off each digit first, a step that transformers 5 leaves out when it "
            f"saves {TOKENIZER}. With these tokens, that matters only to spaces before a digit."
        )
        return tokenizer_item(
            key, "matches", f"{ours} splits text as {TOKENIZER} does, and digits too"
        )
    known = any(name in names for names in pre_tokenizers.SPLIT_RULES.values())
    if right and known:
        message = f'the GGUF has {ours} where {TOKENIZER} splits text as "{right[0]}" does'
        return tokenizer_item(key, "differs", message)
    if name == "default":
        return tokenizer_item(
            key, "differs", f"the GGUF has {ours} which is not the rule of {TOKENIZER}"
        )
    if known:
        shown = shorten(" then ".join(rule), 200) or "no splitting"
        why = f"{TOKENIZER} does not spell its rule as {ours} or any other name does: {shown}"
    else:
        why = f"the rule that {ours} stands for is not known here"
    return tokenizer_item(key, "not-verified", why)


def _patterns(steps: list[dict[str, Any]]) -> Iterator[str]:
    """Yield each step's pattern. An unknown step yields its type, which matches no rule."""
    for step in steps:
        kind, pattern = step["type"], mapping(step.get("pattern")).get("Regex")
        pattern = mapping(pattern).get("pattern", pattern)  # as format 2.0 has it
        behavior = step.get("behavior", "Isolated")
        # Keeping only the matches is the same, for patterns that leave nothing out.
        isolating = behavior == ("Removed" if step.get("invert") else "Isolated")
        if kind == "ByteLevel":
            yield from [pre_tokenizers.BYTE_LEVEL] if step.get("use_regex", True) else []
        elif kind == "Digits":
            each = step.get("individual_digits")
            yield pre_tokenizers.EACH_DIGIT if each else pre_tokenizers.DIGITS
        elif kind == "Punctuation" and behavior == "Contiguous":
            yield pre_tokenizers.PUNCTUATION
        elif kind == "Split" and isinstance(pattern, str) and isolating:
            yield pattern.replace("\r", r"\r").replace("\n", r"\n")
        else:
            yield kind


def _space_prefix(
    model: Model, files: TokenizerFiles, source: SourceVocabulary, kind: str
) -> DiffItem | None:
    key = Keys.Tokenizer.ADD_PREFIX
    steps = _before_model(files)
    by_json = None if files.json(TOKENIZER) is None else any(map(_prepends, steps))
    claims = {SETTINGS: files.settings.get("add_prefix_space"), TOKENIZER: by_json}
    if source.pieces and not any(isinstance(value, bool) for value in claims.values()):
        claims[source.piece_file] = source.pieces.add_dummy_prefix
    ours = stored_flag(model, key, kind == "llama")
    if kind == "gemma4":
        ours = False  # it goes by merges too
    elif kind == "t5" and not generates(model):  # squeezing spaces puts one first as well
        ours = ours or stored_flag(model, Keys.Tokenizer.REMOVE_EXTRA_WS, False)
    if kind != "gpt2":
        return compare_flag(model, files, key, ours, claims, "put a space before a text")
    if by_json and claims[SETTINGS] is not False:
        message = f"{TOKENIZER} puts a space before a text, which llama.cpp never does with merges"
        return tokenizer_item(key, "differs", message)
    if key not in model.fields:
        return None
    # With merges, the key acts only on the way back from tokens to text.
    return compare_flag(model, files, key, ours, claims, "take a leading space as its own")


def _before_model(files: TokenizerFiles) -> list[dict[str, Any]]:
    stages = (NORMALIZER, "piece_normalizer", PRE_TOKENIZER)
    return [step for stage in stages for step in files.steps(stage)]


def _prepends(step: dict[str, Any]) -> bool:
    if step["type"] == "Metaspace":
        scheme = step.get("prepend_scheme", step.get("prepend"))
        return scheme != "never" and step.get("add_prefix_space") is not False
    return step["type"] in ("Prepend", "PrefixSpace") or step.get("add_prefix_space") is True


def _lowercase(model: Model, files: TokenizerFiles) -> DiffItem | None:
    steps = files.steps(NORMALIZER)
    by_json = any(step["type"] == "Lowercase" or step.get("lowercase") for step in steps)
    claims = {
        SETTINGS: files.settings.get("do_lower_case"),
        TOKENIZER: None if files.json(TOKENIZER) is None else by_json,
    }
    ours = stored_flag(model, _LOWERCASE, True)
    if not ours:
        files.notes.append(f"llama.cpp b9222 does not read {_LOWERCASE}, and lowercases all text.")
    return compare_flag(model, files, _LOWERCASE, ours, claims, "lowercase a text", True)


def _accents(model: Model, files: TokenizerFiles) -> DiffItem | None:
    """Unless either side says otherwise, accents go when capitals do."""
    said = [step.get("strip_accents") for step in files.steps(NORMALIZER)]
    said += [True for step in files.steps(NORMALIZER) if step["type"] == "StripAccents"]
    claims = {
        SETTINGS: files.settings.get("strip_accents"),
        TOKENIZER: next((value for value in said if value is not None), None),
    }
    lowercase = stored_flag(model, _LOWERCASE, True)
    ours = stored_flag(model, _STRIP_ACCENTS, lowercase)
    if all(value is None for value in claims.values()):
        if ours == lowercase:
            return None
        claims[TOKENIZER] = lowercase
    if not ours:
        files.notes.append(f"llama.cpp b9222 does not read {_STRIP_ACCENTS}, and strips them all.")
    return compare_flag(model, files, _STRIP_ACCENTS, ours, claims, "strip accents")


def _unigram_normalizing(
    model: Model, files: TokenizerFiles, source: SourceVocabulary
) -> Iterator[DiffItem | None]:
    claims: dict[str, object]
    if source.pieces:
        claims = {source.piece_file: source.pieces.remove_extra_whitespaces}
    else:  # the converter then goes by a setting that is about decoding
        claims = {
            TOKENIZER: any(map(_squeezes, _before_model(files))),
            SETTINGS: files.settings.get("clean_up_tokenization_spaces"),
        }
    key = Keys.Tokenizer.REMOVE_EXTRA_WS
    yield compare_flag(model, files, key, stored_flag(model, key, False), claims, "squeeze spaces")
    key, file = Keys.Tokenizer.PRECOMPILED_CHARSMAP, source.piece_file or TOKENIZER
    field = model.fields.get(key)
    stored = field.value.tobytes() if field and isinstance(field.value, np.ndarray) else b""
    theirs = source.pieces.charsmap if source.pieces else _charsmap(files)
    if stored == theirs:
        yield tokenizer_item(key, "matches", f"characters are normalized as in {file}")
    else:
        sizes = f"{len(stored):,} bytes against {len(theirs):,}"
        yield tokenizer_item(
            key, "differs", f"it is not the table of characters in {file} ({sizes})"
        )


def _squeezes(step: dict[str, Any]) -> bool:
    runs = step["type"] == "Replace" and "Regex" in mapping(step.get("pattern"))
    return (
        runs or step["type"] == "WhitespaceSplit" or step.get("whitespace_match") == "any_unicode"
    )


def _charsmap(files: TokenizerFiles) -> bytes:
    texts = (step.get("precompiled_charsmap") for step in files.steps(NORMALIZER))
    try:
        return base64.b64decode(next(filter(None, texts), ""))
    except (TypeError, ValueError):
        raise UnusableFileError(TOKENIZER, "its precompiled_charsmap is not base64") from None
