"""The whole comparison of a tokenizer, in parts that one bad file cannot all stop."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gguf import Keys

from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.tokenizer.files import TokenizerFiles, UnusableFileError
from ggufscope.compare.tokenizer.preparation import compare_preparation
from ggufscope.compare.tokenizer.special import SpecialComparison
from ggufscope.compare.tokenizer.templates import compare_templates
from ggufscope.compare.tokenizer.tokens import TokenComparison
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary, quoted, source_vocabulary
from ggufscope.compare.verdicts import Aspect
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import MAX_TOKENS, Vocabulary, read_vocabulary

_KNOWN_KINDS = ("llama", "gpt2", "bert", "t5", "gemma4")


@dataclass(frozen=True, slots=True)
class TokenizerFindings:
    aspects: list[Aspect]
    notes: list[str]
    compared: bool
    """False if the checkpoint has no readable vocabulary. config.json may still give ids."""


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Half a million merges are as many lists, which the collector would walk again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_no_collecting()
def compare_tokenizer(
    model: Model, checkpoint: Checkpoint, render: bool = False
) -> TokenizerFindings:
    if not model.kind.has_tokenizer:
        return TokenizerFindings([], [], False)
    files = TokenizerFiles(checkpoint)
    aspects: list[Aspect] = []
    source, has_vocabulary = None, True
    try:
        source = source_vocabulary(files, model.string(Keys.Tokenizer.MODEL))
    except UnusableFileError as error:
        aspects.append(_unusable(error))
    else:
        has_vocabulary = source is not None
        aspects += _with_vocabulary(model, files, source)
    aspects += _guarded(compare_templates(model, files, has_vocabulary, render))
    if not render and any(aspect.text_diff for aspect in aspects):
        files.notes.append("--render tells whether two templates differ only in spelling.")
    if not has_vocabulary:
        files.notes.append(
            "The tokens were not compared: the checkpoint has no tokenizer.json, SentencePiece "
            "model, vocab.json or vocab.txt."
        )
    return TokenizerFindings([*dict.fromkeys(aspects)], files.notes, source is not None)


def _with_vocabulary(
    model: Model, files: TokenizerFiles, source: SourceVocabulary | None
) -> Iterator[Aspect]:
    ours = read_vocabulary(model)
    if source:
        yield (kind := _kind(model, source))
        if kind.verdict != "matches":
            return
    if ours and source:
        yield from _guarded(_tokens(ours, files, source))
        yield from _guarded(compare_preparation(model, files, source))
    if ours:
        yield from _guarded(SpecialComparison(ours, files, source).run())


def _tokens(ours: Vocabulary, files: TokenizerFiles, source: SourceVocabulary) -> Iterator[Aspect]:
    """A generator, so that the files that it reads to begin with are guarded too."""
    yield from TokenComparison(ours, files, source).run()


def _kind(model: Model, source: SourceVocabulary) -> Aspect:
    key, kind = Keys.Tokenizer.MODEL, model.string(Keys.Tokenizer.MODEL)
    count = len(model.strings(Keys.Tokenizer.LIST) or ())
    if not count:
        return Aspect(key, "differs", f"the GGUF has no tokens, and {source.file} has")
    if count > MAX_TOKENS:
        return Aspect(key, "not-verified", f"the GGUF has over {MAX_TOKENS:,} tokens")
    if kind in source.kinds:
        return Aspect(key, "matches", f"{quoted(kind)} suits {source.file}")
    if kind is None or kind in _KNOWN_KINDS:
        message = f"it is {quoted(kind)}, and {source.file} needs {quoted(source.kinds[0])}"
        return Aspect(key, "differs", message)
    return Aspect(key, "not-verified", f"how a {quoted(kind)} tokenizer is converted is not known")


def _guarded(part: Iterable[Aspect | None]) -> Iterator[Aspect]:
    try:
        yield from filter(None, part)
    except UnusableFileError as error:
        yield _unusable(error)


def _unusable(error: UnusableFileError) -> Aspect:
    message = f"{error.reason}. What depends on it was not compared; download or save it again"
    return Aspect(error.filename, "not-verified", message)
