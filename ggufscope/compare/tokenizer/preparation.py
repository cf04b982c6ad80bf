"""Compares what is done to a text before its tokens are looked up: normalizing and splitting."""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np
from gguf import Keys

from ggufscope.architectures import pre_tokenizers
from ggufscope.compare.tokenizer.files import (
    SETTINGS,
    TOKENIZER,
    TokenizerFiles,
    UnusableFileError,
    mapping,
)
from ggufscope.compare.tokenizer.flags import compare_flag, generates, stored_flag
from ggufscope.compare.tokenizer.options import NORMALIZER, PRE_TOKENIZER, compare_options
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary, quoted
from ggufscope.compare.verdicts import Aspect
from ggufscope.model.model import Model
from ggufscope.text import shorten

_LOWERCASE = "tokenizer.ggml.normalizer.lowercase"
_STRIP_ACCENTS = "tokenizer.ggml.normalizer.strip_accents"


def compare_preparation(
    model: Model, files: TokenizerFiles, source: SourceVocabulary
) -> Iterator[Aspect | None]:
    kind = model.string(Keys.Tokenizer.MODEL) or ""
    if kind == "gpt2":
        yield _splitting(model, files, source)
    if kind == "bert":
        yield _lowercase(model, files)
        yield _accents(model, files)
    else:
        yield _space_prefix(model, files, source, kind)
    if kind == "t5":
        yield from _unigram_normalizing(model, files, source)
    yield from compare_options(files, source, kind, model.string(Keys.Tokenizer.PRE))


def _splitting(model: Model, files: TokenizerFiles, source: SourceVocabulary) -> Aspect | None:
    key, stored = Keys.Tokenizer.PRE, model.string(Keys.Tokenizer.PRE)
    whole = files.json(TOKENIZER)
    if whole is None:
        files.notes.append(f"{key} was not compared, as the checkpoint has no {TOKENIZER}.")
        return None
    name, rule = stored or "default", tuple(_patterns(files.steps(PRE_TOKENIZER)))
    ours = quoted(stored) if stored else 'no name, and so "default",'
    right = pre_tokenizers.SPLIT_RULES.get(rule, ())
    if name in pre_tokenizers.ALWAYS_MERGING and mapping(whole.get("model")).get("ignore_merges"):
        right = tuple(other for other in right if other not in pre_tokenizers.ALWAYS_MERGING)
    if name in right:
        return Aspect(key, "matches", f"{ours} splits text as {TOKENIZER} does")
    with_digits = pre_tokenizers.SPLIT_RULES.get((pre_tokenizers.EACH_DIGIT, *rule), ())
    if name in with_digits and not source.number_token():
        files.notes.append(
            f"{ours} splits off each digit first, a step that transformers 5 leaves out when it "
            f"saves {TOKENIZER}. With these tokens, that matters only to spaces before a digit."
        )
        return Aspect(key, "matches", f"{ours} splits text as {TOKENIZER} does, and digits too")
    known = any(name in names for names in pre_tokenizers.SPLIT_RULES.values())
    if right and known:
        message = f'the GGUF has {ours} where {TOKENIZER} splits text as "{right[0]}" does'
        return Aspect(key, "differs", message)
    if name == "default":
        return Aspect(key, "differs", f"the GGUF has {ours} which is not the rule of {TOKENIZER}")
    if known:
        shown = shorten(" then ".join(rule), 200) or "no splitting"
        why = f"{TOKENIZER} does not spell its rule as {ours} or any other name does: {shown}"
    else:
        why = f"the rule that {ours} stands for is not known here"
    return Aspect(key, "not-verified", why)


def _patterns(steps: list[dict[str, Any]]) -> Iterator[str]:
    """A step that no rule has gives its type, which then matches none."""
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
) -> Aspect | None:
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
        return Aspect(key, "differs", message)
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


def _lowercase(model: Model, files: TokenizerFiles) -> Aspect | None:
    steps = files.steps(NORMALIZER)
    by_json = any(step["type"] == "Lowercase" or step.get("lowercase") for step in steps)
    claims = {
        SETTINGS: files.settings.get("do_lower_case"),
        TOKENIZER: None if files.json(TOKENIZER) is None else by_json,
    }
    ours = stored_flag(model, _LOWERCASE, True)
    if not ours:
        files.notes.append(f"llama.cpp b9222 does not read {_LOWERCASE}, and lowercases all text.")
    return compare_flag(model, files, _LOWERCASE, ours, claims, "lowercase a text")


def _accents(model: Model, files: TokenizerFiles) -> Aspect | None:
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
) -> Iterator[Aspect | None]:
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
        yield Aspect(key, "matches", f"characters are normalized as in {file}")
    else:
        sizes = f"{len(stored):,} bytes against {len(theirs):,}"
        yield Aspect(key, "differs", f"it is not the table of characters in {file} ({sizes})")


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
