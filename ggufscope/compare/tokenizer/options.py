"""What tokenizer.json can ask for that no key of a GGUF can hold.

What sound conversions of well-known models also lose is a note, and the rest a difference.
"""

from collections.abc import Iterator
from typing import Any

from ggufscope.architectures.pre_tokenizers import WHOLE_WORDS_FIRST
from ggufscope.compare.tokenizer.files import TOKENIZER, TokenizerFiles, mapping, sequence
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary, quoted
from ggufscope.compare.verdicts import Aspect
from ggufscope.text import listing, plural, shorten

NORMALIZER, PRE_TOKENIZER = "normalizer", "pre_tokenizer"
_UNICODE_FORMS = ("NFC", "NFD", "NFKC", "NFKD")
# The steps that each of llama.cpp's tokenizers has too, or has a key for.
_NORMALIZING = {
    "bert": ("BertNormalizer", "Lowercase", "StripAccents", "NFD"),
    "t5": ("Precompiled", "Strip", "Prepend"),
}
_SPLITTING = {"bert": ("BertPreTokenizer",), "t5": ("Metaspace", "WhitespaceSplit")}
_SPACES = (" ", "▁")
_EDGES = ("lstrip", "rstrip", "single_word")


def compare_options(
    files: TokenizerFiles, source: SourceVocabulary, kind: str, pre: str | None
) -> Iterator[Aspect | None]:
    yield _normalizing(files, kind)
    if kind != "gpt2":  # which has a key for it
        yield _splitting(files, source, kind)
    yield _model(files, source, kind, pre)
    _added_tokens(files)


def _normalizing(files: TokenizerFiles, kind: str) -> Aspect | None:
    left = [shorten(step["type"]) for step in files.steps(NORMALIZER) if not _has(kind, step)]
    if forms := [name for name in left if name in _UNICODE_FORMS]:
        files.notes.append(
            f"{TOKENIZER} brings text to {listing(forms)} first, and llama.cpp b9222 does not. "
            "Text in another Unicode form gets other tokens."
        )
    if others := [name for name in left if name not in _UNICODE_FORMS]:
        message = f"{TOKENIZER} first changes a text ({listing(others)}), and llama.cpp does not"
        return Aspect(NORMALIZER, "differs", message)
    if any(step.get("handle_chinese_chars") is False for step in files.steps(NORMALIZER)):
        message = f"{TOKENIZER} keeps Chinese characters together, and llama.cpp splits them"
        return Aspect(NORMALIZER, "differs", message)
    return None


def _has(kind: str, step: dict[str, Any]) -> bool:
    """Whether llama.cpp has this step of a normalizer."""
    if step["type"] == "Replace":  # of spaces or, in ALBERT's, of `` and ''
        return step.get("content") in ((*_SPACES, '"') if kind == "t5" else ("▁",))
    return step["type"] in _NORMALIZING.get(kind, ("Prepend",))


def _splitting(files: TokenizerFiles, source: SourceVocabulary, kind: str) -> Aspect | None:
    steps = [
        step
        for step in files.steps(PRE_TOKENIZER)
        if step["type"] not in _SPLITTING.get(kind, ("Metaspace",))
        and mapping(step.get("pattern")).get("String") not in _SPACES
    ]
    if others := [shorten(step["type"]) for step in steps if not step.get("individual_digits")]:
        why = f"{TOKENIZER} splits a text first ({listing(others)}), and llama.cpp does not"
        return Aspect(PRE_TOKENIZER, "not-verified", why)
    if steps and (number := source.number_token()):
        message = f"{TOKENIZER} splits off each digit, and llama.cpp will use {quoted(number)}"
        return Aspect(PRE_TOKENIZER, "differs", message)
    return None


def _model(
    files: TokenizerFiles, source: SourceVocabulary, kind: str, pre: str | None
) -> Aspect | None:
    model = mapping((files.json(TOKENIZER) or {}).get("model"))
    if kind == "gpt2" and model.get("ignore_merges") and pre not in WHOLE_WORDS_FIRST:
        files.notes.append(
            f"{TOKENIZER} takes a word that is a token whole (ignore_merges), and llama.cpp b9222 "
            f"does not with {quoted(pre)}. A token that the merges do not reach is never used."
        )
    if kind == "llama" and model.get("byte_fallback") is False and source.id_of("<0x00>"):
        message = f"{TOKENIZER} makes a rare character unknown, and llama.cpp spells it in bytes"
        return Aspect("byte_fallback", "differs", message)
    if kind == "gpt2" and model.get("end_of_word_suffix"):
        message = f"{TOKENIZER} marks the end of each word, and llama.cpp does not"
        return Aspect("end_of_word_suffix", "differs", message)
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
