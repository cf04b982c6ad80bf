"""A model's tokens, read once for the tokenizer and chat template rules."""

from collections.abc import Iterator

from gguf import Keys

from ggufscope.checks.review.review import not_reviewed
from ggufscope.checks.rule import Outcome, Skipped
from ggufscope.checks.subject import Subject
from ggufscope.model.tokenizer import MAX_TOKENS, Vocabulary, read_vocabulary


def vocabulary_of(subject: Subject) -> Vocabulary | None:
    return subject.shared(_read)


def no_vocabulary(subject: Subject) -> Iterator[Outcome]:
    """Why `vocabulary_of` gave None."""
    if not subject.model.kind.has_tokenizer:
        yield from not_reviewed(subject)
    elif len(subject.model.strings(Keys.Tokenizer.LIST) or ()) > MAX_TOKENS:
        yield Skipped(f"there are more than {MAX_TOKENS:,} tokens")
    else:
        yield Skipped("there is no token list")


def _read(subject: Subject) -> Vocabulary | None:
    return read_vocabulary(subject.model)
