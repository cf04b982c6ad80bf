"""Whether llama.cpp takes a model as the draft model of another, in speculative decoding."""

from collections.abc import Iterator

from gguf import Keys

from ggufscope.architectures.speculative import (
    FIRST_COMPARED_TOKEN,
    MAX_SIZE_DIFFERENCE,
    READS_HIDDEN_STATES,
    vocabulary_type,
)
from ggufscope.checks.loader.wording import quoted
from ggufscope.checks.rule import Hit, Outcome, Skipped
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import Vocabulary, read_vocabulary
from ggufscope.text import decode, plural

_OTHER_MODEL = (
    "Choose a draft model with the target's tokenizer, such as a smaller one of its kind."
)


def draft_fit(model: Model, base: Model, name: str) -> Iterator[Outcome]:
    """Compare the vocabularies as llama-speculative and llama-server do."""
    if model.architecture in READS_HIDDEN_STATES:
        yield Skipped(f"whether a {model.architecture} draft model fits its target is not known")
        return
    draft, target = read_vocabulary(model), read_vocabulary(base)
    if not (draft and draft.kind and target and target.kind):
        yield Skipped("the tokenizer of the draft model or of its target is not known")
        return
    refused = f"llama.cpp refuses it as a draft model for {name}"
    own, other = (one.string(Keys.Tokenizer.MODEL) or "" for one in (model, base))
    if vocabulary_type(own) != vocabulary_type(other):
        message = f"{refused}: its tokenizer is {quoted(own)}, and the target's {quoted(other)}"
        yield Hit(message, _OTHER_MODEL, keys=(Keys.Tokenizer.MODEL,))
    elif difference := _token_difference(draft, target):
        yield Hit(f"{refused}: {difference}", _OTHER_MODEL, keys=(Keys.Tokenizer.LIST,))
    else:
        for role in ("bos", "eos"):
            yield from _added_token(draft, target, role, refused)


def _token_difference(draft: Vocabulary, target: Vocabulary) -> str | None:
    own, other = draft.tokens, target.tokens
    if abs(len(own) - len(other)) > MAX_SIZE_DIFFERENCE:
        return (
            f"it has {plural(len(own), 'token')} and the target {len(other):,}, "
            f"more than {MAX_SIZE_DIFFERENCE} apart"
        )
    differing = [
        n
        for n in range(FIRST_COMPARED_TOKEN, min(len(own), len(other)))
        # They are compared as C strings, which end at a NUL.
        if own[n] != other[n] and own[n].partition(b"\0")[0] != other[n].partition(b"\0")[0]
    ]
    if not differing:
        return None
    first, *more = differing
    return (
        f"token {first} is {quoted(decode(own[first]))}, "
        f"and the target's {quoted(decode(other[first]))}"
    ) + (f" ({len(differing):,} tokens differ)" if more else "")


def _added_token(draft: Vocabulary, target: Vocabulary, role: str, refused: str) -> Iterator[Hit]:
    """Both must add the same BOS or EOS token to a prompt, or neither may add one."""
    if draft.adds(role) != target.adds(role):
        key = f"tokenizer.ggml.add_{role}_token"
        own, other = (str(one.adds(role)).lower() for one in (draft, target))
    elif draft.adds(role) and draft.special_id(role) != target.special_id(role):
        key = f"tokenizer.ggml.{role}_token_id"
        own, other = (str(one.special_id(role)).lower() for one in (draft, target))
    else:
        return
    message = f"{refused}: {key} is {own}, and the target's {other}"
    yield Hit(message, f"Set that key to {other} in a copy of the draft model.", keys=(key,))
