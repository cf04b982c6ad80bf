"""Rules on the ids of special tokens."""

from collections.abc import Iterator

from gguf import Keys, TokenType

from ggufscope.architectures import keys, spec_for, tokenizers
from ggufscope.checks.review.review import reviewed
from ggufscope.checks.review.wording import quoted
from ggufscope.checks.rule import Hit, Outcome, rule
from ggufscope.checks.subject import Subject
from ggufscope.checks.vocabulary import no_vocabulary, vocabulary_of
from ggufscope.model.tokenizer import Vocabulary
from ggufscope.text import listing


@rule("special-token", "error", hint="Correct the id, for one with gguf-set-metadata.")
def special_token(subject: Subject) -> Iterator[Outcome]:
    """A special token's id is outside the vocabulary, or the end token is not set. llama.cpp then
    falls back on a default, which is a warning. It is an error when llama.cpp needs the token and
    has no default that exists."""
    if (vocabulary := vocabulary_of(subject)) is None:
        yield from no_vocabulary(subject)
        return
    needed = _needed_roles(vocabulary)
    faults = {
        f"tokenizer.ggml.{role}_token_id": fault
        for role in tokenizers.SPECIAL_ROLES
        if (fault := _fault(vocabulary, role, needed))
    }
    if fatal := {key: message for key, (message, is_fatal) in faults.items() if is_fatal}:
        yield Hit("; ".join(fatal.values()), keys=tuple(fatal))
    if doubtful := {key: message for key, (message, _) in faults.items() if key not in fatal}:
        yield Hit("; ".join(doubtful.values()), severity="warning", keys=tuple(doubtful))
    yield from _needed_by_name(vocabulary)
    if reviewed(subject):
        yield from _decoder_start(vocabulary)


def _needed_roles(vocabulary: Vocabulary) -> set[str]:
    """The special tokens that llama.cpp puts around every prompt."""
    kind, needed = vocabulary.kind, set()
    if kind is None or not (kind.scored or kind.merges):
        return set()
    for role in ("bos", "eos"):
        flag = vocabulary.model.fields.get(f"tokenizer.ggml.add_{role}_token")
        if flag.value is True if flag else role in kind.adds:
            needed.add(role)
    return needed


def _fault(vocabulary: Vocabulary, role: str, needed: set[str]) -> tuple[str, bool] | None:
    """What is wrong with one special token, and whether that is fatal."""
    key, count = f"tokenizer.ggml.{role}_token_id", len(vocabulary.tokens)
    stored, used = vocabulary.stored_id(role), vocabulary.special_id(role)
    if stored is None and key in vocabulary.model.fields:
        return None  # of the wrong type, which has its own rule
    if stored is not None and 0 <= stored < count:
        return None
    state = f"{key} is not set" if stored is None else f"{key} is {stored}, outside 0-{count - 1}"
    if used is None and role in needed:
        return f"{state}, and every prompt needs that token", True
    if used is not None and used >= count:
        return f"{state}, and llama.cpp's default of {used} does not exist", True
    if stored is not None or (role in {"eos", *needed} and _is_ordinary(vocabulary, used)):
        instead = "none" if used is None else vocabulary.show(used)
        return f"{state}, so llama.cpp uses {instead}", False
    return None


def _is_ordinary(vocabulary: Vocabulary, token_id: int | None) -> bool:
    types = vocabulary.types
    return token_id is not None and types is not None and types[token_id] == TokenType.NORMAL


def _needed_by_name(vocabulary: Vocabulary) -> Iterator[Hit]:
    name = vocabulary.model.string(Keys.General.NAME) or ""
    for word, tokens in tokenizers.TOKENS_NEEDED_BY_NAME.items():
        absent = [token for token in tokens if vocabulary.id_of(token) is None]
        if word in name.lower() and absent:
            yield Hit(
                f"general.name is {quoted(name)}, which makes llama.cpp look up Phi-3's special "
                f"tokens, and the vocabulary lacks {listing(absent)}",
                f'Take "{word}" out of general.name.',
                keys=(Keys.General.NAME,),
            )


def _decoder_start(vocabulary: Vocabulary) -> Iterator[Hit]:
    model, spec = vocabulary.model, spec_for(vocabulary.model.architecture)
    if spec is None or keys.DECODER_START_TOKEN_ID.name not in spec.keys_by_name:
        return
    key = Keys.LLM.DECODER_START_TOKEN_ID.format(arch=spec.name)
    start, count = model.integer(key), len(vocabulary.tokens)
    if key not in model.fields and vocabulary.special_id("bos") is None:
        yield Hit(f"neither {key} nor a BOS token is set, so the decoder cannot start", keys=(key,))
    elif start is not None and start >= count:
        yield Hit(f"{key} is {start}, outside 0-{count - 1}", keys=(key,))
