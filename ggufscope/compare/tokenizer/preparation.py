"""Compares what is done to a text before its tokens are looked up: normalizing and splitting."""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np
from gguf import Keys

from ggufscope.architectures import splitting
from ggufscope.compare.tokenizer.files import (
    SETTINGS,
    TOKENIZER,
    TokenizerFiles,
    UnusableFileError,
    mapping,
)
from ggufscope.compare.tokenizer.flags import compare_flag, generates, stored_flag
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary, quoted
from ggufscope.compare.verdicts import Aspect
from ggufscope.model.model import Model
from ggufscope.text import listing, shorten

_LOWERCASE = "tokenizer.ggml.normalizer.lowercase"
_NORMALIZER = "normalizer"
_UNICODE_FORMS = ("NFC", "NFD", "NFKC", "NFKD")
# The steps of a normalizer that each of llama.cpp's tokenizers has too, or has a key for.
_HANDLED = {
    "bert": ("BertNormalizer", "Lowercase", "StripAccents", "NFD"),
    "t5": ("Precompiled", "Replace", "Strip", "Prepend"),
}


def compare_preparation(
    model: Model, files: TokenizerFiles, source: SourceVocabulary
) -> Iterator[Aspect | None]:
    kind = model.string(Keys.Tokenizer.MODEL) or ""
    if kind == "gpt2":
        yield _splitting(model, files)
    if kind == "bert":
        yield _lowercase(model, files)
    else:
        yield _space_prefix(model, files, source, kind)
    if kind == "t5":
        yield from _unigram_normalizing(model, files, source)
    yield _other_normalizing(files, kind)


def _splitting(model: Model, files: TokenizerFiles) -> Aspect | None:
    key, stored = Keys.Tokenizer.PRE, model.string(Keys.Tokenizer.PRE)
    whole = files.json(TOKENIZER)
    if whole is None:
        files.notes.append(f"{key} was not compared, as the checkpoint has no {TOKENIZER}.")
        return None
    name, rule = stored or "default", tuple(_patterns(files.steps("pre_tokenizer")))
    ours = quoted(stored) if stored else 'no name, and so "default",'
    right = splitting.SPLIT_RULES.get(rule, ())
    if name in splitting.ALWAYS_MERGING and mapping(whole.get("model")).get("ignore_merges"):
        right = tuple(other for other in right if other not in splitting.ALWAYS_MERGING)
    if name in right:
        return Aspect(key, "matches", f"{ours} splits text as {TOKENIZER} does")
    known = any(name in names for names in splitting.SPLIT_RULES.values())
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
        # Keeping only the matches is the same, for patterns that leave nothing out.
        isolating = step.get("behavior") == ("Removed" if step.get("invert") else "Isolated")
        if kind == "ByteLevel":
            yield from [splitting.BYTE_LEVEL] if step.get("use_regex", True) else []
        elif kind == "Digits":
            yield splitting.EACH_DIGIT if step.get("individual_digits") else splitting.DIGITS
        elif kind == "Punctuation" and step.get("behavior") == "Contiguous":
            yield splitting.PUNCTUATION
        elif kind == "Split" and isinstance(pattern, str) and isolating:
            yield pattern.replace("\r", r"\r").replace("\n", r"\n")
        else:
            yield kind


def _space_prefix(
    model: Model, files: TokenizerFiles, source: SourceVocabulary, kind: str
) -> Aspect | None:
    key = Keys.Tokenizer.ADD_PREFIX
    steps = [*files.steps(_NORMALIZER), *files.steps("pre_tokenizer")]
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


def _prepends(step: dict[str, Any]) -> bool:
    if step["type"] == "Metaspace":
        return step.get("prepend_scheme") != "never" and step.get("add_prefix_space") is not False
    return step["type"] == "Prepend" or step.get("add_prefix_space") is True


def _lowercase(model: Model, files: TokenizerFiles) -> Aspect | None:
    steps = files.steps(_NORMALIZER)
    by_json = any(step["type"] == "Lowercase" or step.get("lowercase") for step in steps)
    claims = {
        SETTINGS: files.settings.get("do_lower_case"),
        TOKENIZER: None if files.json(TOKENIZER) is None else by_json,
    }
    ours = stored_flag(model, _LOWERCASE, True)
    if not ours:
        files.notes.append(f"llama.cpp b9222 does not read {_LOWERCASE}, and lowercases all text.")
    return compare_flag(model, files, _LOWERCASE, ours, claims, "lowercase a text")


def _unigram_normalizing(
    model: Model, files: TokenizerFiles, source: SourceVocabulary
) -> Iterator[Aspect | None]:
    if source.pieces:
        key, claims = Keys.Tokenizer.REMOVE_EXTRA_WS, source.pieces.remove_extra_whitespaces
        ours = stored_flag(model, key, False)
        yield compare_flag(model, files, key, ours, {source.piece_file: claims}, "squeeze spaces")
    key, file = Keys.Tokenizer.PRECOMPILED_CHARSMAP, source.piece_file or TOKENIZER
    field = model.fields.get(key)
    stored = field.value.tobytes() if field and isinstance(field.value, np.ndarray) else b""
    theirs = source.pieces.charsmap if source.pieces else _charsmap(files)
    if stored == theirs:
        yield Aspect(key, "matches", f"characters are normalized as in {file}")
    else:
        sizes = f"{len(stored):,} bytes against {len(theirs):,}"
        yield Aspect(key, "differs", f"it is not the table of characters in {file} ({sizes})")


def _charsmap(files: TokenizerFiles) -> bytes:
    texts = (step.get("precompiled_charsmap") for step in files.steps(_NORMALIZER))
    try:
        return base64.b64decode(next(filter(None, texts), ""))
    except (TypeError, ValueError):
        raise UnusableFileError(TOKENIZER, "its precompiled_charsmap is not base64") from None


def _other_normalizing(files: TokenizerFiles, kind: str) -> Aspect | None:
    handled = _HANDLED.get(kind, ("Prepend",))
    left = [
        shorten(step["type"])
        for step in files.steps(_NORMALIZER)
        if step["type"] not in handled and step.get("content") != "▁"
    ]
    if forms := [name for name in left if name in _UNICODE_FORMS]:
        files.notes.append(
            f"{TOKENIZER} brings text to {listing(forms)} first, and llama.cpp b9222 does not. "
            "Text in another Unicode form gets other tokens."
        )
    if others := [name for name in left if name not in _UNICODE_FORMS]:
        message = f"{TOKENIZER} first changes a text ({listing(others)}), and llama.cpp does not"
        return Aspect(_NORMALIZER, "differs", message)
    return None
