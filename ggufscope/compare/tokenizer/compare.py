"""Compares a GGUF's tokenizer with its checkpoint's. A bad file stops only what needs it."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from gguf import GGUFValueType, Keys

from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.metadata.items import (
    DiffItem,
    tokenizer_item,
)
from ggufscope.compare.tokenizer.added import AddedTokenComparison
from ggufscope.compare.tokenizer.files import TokenizerFiles, UnusableFileError
from ggufscope.compare.tokenizer.limits import Finding, Limit
from ggufscope.compare.tokenizer.models import ModelComparison
from ggufscope.compare.tokenizer.normalization import NormalizationComparison
from ggufscope.compare.tokenizer.sampling import compare_sampling
from ggufscope.compare.tokenizer.special import SpecialComparison
from ggufscope.compare.tokenizer.templates import compare_templates
from ggufscope.compare.tokenizer.tokens import TokenComparison
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary, quoted, source_vocabulary
from ggufscope.model.edits import Edit
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import MAX_TOKENS, read_vocabulary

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
    """Compares the vocabulary, special tokens, each step, chat templates and sampling."""

    def __init__(
        self,
        model: Model,
        checkpoint: Checkpoint,
        render: bool | None,
        parsed: dict[str, object] | None = None,
    ) -> None:
        files = TokenizerFiles(checkpoint, parsed)
        self.notes = files.notes
        self.tokens_compared = False
        """False if the checkpoint has no readable vocabulary. config.json may still give ids."""
        with _no_collecting():
            found = self._compare(model, files, render) if model.kind.has_tokenizer else ()
            unique = list(dict.fromkeys(found))
        self.items = [item for item in unique if isinstance(item, DiffItem)]
        self.limits = [limit for limit in unique if isinstance(limit, Limit)]

    def _compare(
        self, model: Model, files: TokenizerFiles, render: bool | None
    ) -> Iterator[Finding]:
        absent = False
        try:
            source = source_vocabulary(files, model.string(Keys.Tokenizer.MODEL))
        except UnusableFileError as error:
            yield _unusable(error)
        else:
            self.tokens_compared, absent = source is not None, source is None
            yield from _with_vocabulary(model, files, source, render)
        yield from _guarded(lambda: compare_templates(model, files, not absent, render))
        yield from _guarded(lambda: compare_sampling(model, files))
        if absent and model.strings(Keys.Tokenizer.LIST):
            message = (
                "the checkpoint has no tokenizer.json, SentencePiece model, vocab.json or "
                "vocab.txt, so the tokens were not compared"
            )
            yield tokenizer_item(Keys.Tokenizer.LIST, "not-verified", message)


def _with_vocabulary(
    model: Model, files: TokenizerFiles, source: SourceVocabulary | None, render: bool | None
) -> Iterator[Finding]:
    ours = read_vocabulary(model)
    if source:
        kind = _kind(model, source)
        if not kind.ok:
            yield kind
            return
    if ours and source:
        algorithm = [*_guarded(lambda: ModelComparison(ours, files, source).run())]
        if not any(found and found.name == kind.name for found in algorithm):
            yield kind
        yield from _guarded(lambda: TokenComparison(ours, files, source).run())
        yield from _guarded(lambda: NormalizationComparison(ours, files, source).run())
        yield from algorithm
        yield from _guarded(lambda: AddedTokenComparison(ours, files, source, render).run())
    if ours:
        yield from _guarded(lambda: SpecialComparison(ours, files, source).run())


def _kind(model: Model, source: SourceVocabulary) -> DiffItem:
    key, kind = Keys.Tokenizer.MODEL, model.string(Keys.Tokenizer.MODEL)
    count = len(model.strings(Keys.Tokenizer.LIST) or ())
    if not count:
        return tokenizer_item(key, "differs", f"the GGUF has no tokens, and {source.file} has")
    if count > MAX_TOKENS:
        return tokenizer_item(key, "not-verified", f"the GGUF has over {MAX_TOKENS:,} tokens")
    if "gemma4" in source.kinds and _scores_alike(model) and model.strings(Keys.Tokenizer.MERGES):
        message = 'it is "llama", which goes by the scores, and those are all alike; "gemma4" goes '
        edit = Edit.set(key, GGUFValueType.STRING, "gemma4")
        return tokenizer_item(key, "differs", f"{message}by the merges").fixed_by(edit)
    if kind in source.kinds:
        return tokenizer_item(key, "matches", f"{quoted(kind)} suits {source.file}")
    if kind is None or kind in _KNOWN_KINDS:
        message = f"it is {quoted(kind)}, and {source.file} needs {quoted(source.kinds[0])}"
        edits = [Edit.set(key, GGUFValueType.STRING, name) for name in source.kinds]
        return tokenizer_item(key, "differs", message).fixed_by(*edits if len(edits) == 1 else ())
    return tokenizer_item(
        key, "not-verified", f"how a {quoted(kind)} tokenizer is converted is not known"
    )


def _scores_alike(model: Model) -> bool:
    field = model.fields.get(Keys.Tokenizer.SCORES)
    return model.string(Keys.Tokenizer.MODEL) == "llama" and (
        not field or (isinstance(field.value, np.ndarray) and len(np.unique(field.value)) == 1)
    )


def _guarded(part: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    try:
        yield from part()
    except UnusableFileError as error:
        yield _unusable(error)


def _unusable(error: UnusableFileError) -> DiffItem:
    message = f"{error.reason}. What depends on it was not compared; download or save it again"
    return tokenizer_item(error.filename, "not-verified", message)
