"""Compares a GGUF's tokenizer with its checkpoint's. A bad file stops only what needs it."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gguf import Keys

from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.metadata.items import (
    DiffItem,
    tokenizer_item,
)
from ggufscope.compare.tokenizer.files import TokenizerFiles, UnusableFileError
from ggufscope.compare.tokenizer.normalization import compare_normalization
from ggufscope.compare.tokenizer.special import SpecialComparison
from ggufscope.compare.tokenizer.templates import compare_templates
from ggufscope.compare.tokenizer.tokens import TokenComparison
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary, quoted, source_vocabulary
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import MAX_TOKENS, Vocabulary, read_vocabulary

_KNOWN_KINDS = ("llama", "gpt2", "bert", "t5", "gemma4")


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Pause the garbage collector, which would walk half a million merges again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class TokenizerComparison:
    """Compares the vocabulary, special tokens, normalization and chat templates."""

    def __init__(self, model: Model, checkpoint: Checkpoint, render: bool | None) -> None:
        files = TokenizerFiles(checkpoint)
        self.notes = files.notes
        self.tokens_compared = False
        """False if the checkpoint has no readable vocabulary. config.json may still give ids."""
        with _no_collecting():
            items = self._compare(model, files, render) if model.kind.has_tokenizer else ()
            self.items = list(dict.fromkeys(items))

    def _compare(
        self, model: Model, files: TokenizerFiles, render: bool | None
    ) -> Iterator[DiffItem]:
        absent = False
        try:
            source = source_vocabulary(files, model.string(Keys.Tokenizer.MODEL))
        except UnusableFileError as error:
            yield _unusable(error)
        else:
            self.tokens_compared, absent = source is not None, source is None
            yield from _with_vocabulary(model, files, source)
        yield from _guarded(compare_templates(model, files, not absent, render))
        if absent and model.strings(Keys.Tokenizer.LIST):
            message = (
                "the checkpoint has no tokenizer.json, SentencePiece model, vocab.json or "
                "vocab.txt, so the tokens were not compared"
            )
            yield tokenizer_item(Keys.Tokenizer.LIST, "not-verified", message)


def _with_vocabulary(
    model: Model, files: TokenizerFiles, source: SourceVocabulary | None
) -> Iterator[DiffItem]:
    ours = read_vocabulary(model)
    if source:
        yield (kind := _kind(model, source))
        if kind.verdict != "matches":
            return
    if ours and source:
        yield from _guarded(_tokens(ours, files, source))
        yield from _guarded(compare_normalization(model, files, source))
    if ours:
        yield from _guarded(SpecialComparison(ours, files, source).run())


def _tokens(
    ours: Vocabulary, files: TokenizerFiles, source: SourceVocabulary
) -> Iterator[DiffItem]:
    """A generator, so that the files that it reads to begin with are guarded too."""
    yield from TokenComparison(ours, files, source).run()


def _kind(model: Model, source: SourceVocabulary) -> DiffItem:
    key, kind = Keys.Tokenizer.MODEL, model.string(Keys.Tokenizer.MODEL)
    count = len(model.strings(Keys.Tokenizer.LIST) or ())
    if not count:
        return tokenizer_item(key, "differs", f"the GGUF has no tokens, and {source.file} has")
    if count > MAX_TOKENS:
        return tokenizer_item(key, "not-verified", f"the GGUF has over {MAX_TOKENS:,} tokens")
    if kind in source.kinds:
        return tokenizer_item(key, "matches", f"{quoted(kind)} suits {source.file}")
    if kind is None or kind in _KNOWN_KINDS:
        message = f"it is {quoted(kind)}, and {source.file} needs {quoted(source.kinds[0])}"
        return tokenizer_item(key, "differs", message)
    return tokenizer_item(
        key, "not-verified", f"how a {quoted(kind)} tokenizer is converted is not known"
    )


def _guarded(part: Iterable[DiffItem | None]) -> Iterator[DiffItem]:
    try:
        yield from filter(None, part)
    except UnusableFileError as error:
        yield _unusable(error)


def _unusable(error: UnusableFileError) -> DiffItem:
    message = f"{error.reason}. What depends on it was not compared; download or save it again"
    return tokenizer_item(error.filename, "not-verified", message)
