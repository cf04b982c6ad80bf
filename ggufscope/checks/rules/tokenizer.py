"""Rules on the tokenizer and its special tokens."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from gguf import Keys, TokenType

from ggufscope.architectures import keys, spec_for, tokenizers
from ggufscope.architectures.builds import LLAMA_CPP_BUILD
from ggufscope.checks.loader.validation import (
    WITH_TOKENIZER,
    for_other_runtime,
    no_vocabulary,
    validated,
    vocabulary_of,
)
from ggufscope.checks.loader.wording import FROM_CHECKPOINT, quoted, unknown_name_hint
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Severity, Skipped, Subject, rule
from ggufscope.checks.rules.tensors import vocabulary_rows
from ggufscope.formats.strings import StringArray
from ggufscope.model.tokenizer import MAX_TOKENS, Vocabulary, tokenizer_kind
from ggufscope.text import decode, listing, plural

NAMES = Keys.Tokenizer
RECONVERT = f"Take it from the source with {FROM_CHECKPOINT}, or convert the model again."
# In real byte-pair vocabularies, merges lead to all but a few percent of the normal tokens.
_LEAST_REACHABLE = 0.75
_BYTE_SYMBOLS = 256
# A line break, printable ASCII, and the bytes that UTF-8 uses for other characters.
_BYTES_OF_TEXT = frozenset({ord("\n"), *range(0x21, 0x7F), *range(0x80, 0xC0), *range(0xC2, 0xF5)})


@rule("tokenizer-model", "error", kinds=WITH_TOKENIZER, hint=RECONVERT)
def tokenizer_model(subject: Subject) -> Iterator[Outcome]:
    """The file's other keys do not suit the tokenizer that `tokenizer.ggml.model` names, so that
    llama.cpp aborts on it. With a name that no known llama.cpp has, the model is not verified."""

    if for_other_runtime(subject.model):
        yield NOT_APPLICABLE
        return
    name = subject.model.string(NAMES.MODEL)
    if name is not None and name not in tokenizers.TOKENIZERS:
        known = listing(list(tokenizers.TOKENIZERS), len(tokenizers.TOKENIZERS))
        message = f"{NAMES.MODEL} is {quoted(name)}; llama.cpp {LLAMA_CPP_BUILD} has {known}"
        yield Hit(
            message,
            unknown_name_hint(name, tokenizers.TOKENIZERS, "tokenizer-model"),
            "warning",
            keys=(NAMES.MODEL,),
            unknown=True,
        )
    if (vocabulary := vocabulary_of(subject)) and vocabulary.kind:
        if vocabulary.kind.byte_fallback:
            yield from _byte_fallback(vocabulary)
        if vocabulary.kind.charsmap:
            yield from _charsmap(vocabulary)


def _byte_fallback(vocabulary: Vocabulary) -> Iterator[Hit]:
    ids = vocabulary.ids
    absent = [b for b in range(256) if b"<0x%02X>" % b not in ids and bytes([b]) not in ids]
    # Where duplicates have taken their places, those are the fault to report.
    if len(absent) > len(vocabulary.tokens) - len(ids) or ord("\n") in absent:
        yield Hit(
            f'{NAMES.MODEL} is "llama", which spells unknown text with byte tokens, but '
            f"{len(absent)} are absent ({listing([f'<0x{byte:02X}>' for byte in absent], 3)}); "
            "llama.cpp aborts on text that needs one",
            "Check that the vocabulary is SentencePiece with byte fallback.",
            "error" if _BYTES_OF_TEXT.intersection(absent) else "warning",
            keys=(NAMES.MODEL, NAMES.LIST),
        )


def _charsmap(vocabulary: Vocabulary) -> Iterator[Hit]:
    charsmap = vocabulary.numbers(NAMES.PRECOMPILED_CHARSMAP)
    if charsmap is not None and charsmap.itemsize == 1 and len(charsmap):
        table = int.from_bytes(charsmap[:4].tobytes(), vocabulary.model.header.byte_order)
        if table + 4 >= len(charsmap):
            yield Hit(
                f"{NAMES.PRECOMPILED_CHARSMAP} has {plural(len(charsmap), 'byte')}, too few for "
                f"the table of {table:,} that it starts by announcing",
                keys=(NAMES.PRECOMPILED_CHARSMAP,),
            )


@rule("token-arrays", "error", kinds=WITH_TOKENIZER, hint=RECONVERT)
def token_arrays(subject: Subject) -> Iterator[Outcome]:
    """The scores or the token types do not have one sound entry for each token. Too few is an
    error, as is a SentencePiece tokenizer with no scores. Too many, no types, a NaN score or an
    unknown type is a warning."""
    if (vocabulary := vocabulary_of(subject)) is None:
        yield from no_vocabulary(subject)
        return
    count, validation = len(vocabulary.tokens), validated(subject)
    rows = set(vocabulary_rows(validation).values()) if validation else set()
    arrays = {key: vocabulary.numbers(key) for key in (NAMES.SCORES, NAMES.TOKEN_TYPE)}
    # An array that agrees with the embedding is right, and the token list is reported instead.
    lengths = {
        k: len(a) for k, a in arrays.items() if a is not None and len(a) not in rows | {count}
    }
    if lengths:
        found = " and ".join(f"{key} has {length} entries" for key, length in lengths.items())
        short = min(lengths.values()) < count
        yield Hit(
            f"there are {count} tokens, but {found}",
            severity="error" if short else "warning",
            keys=tuple(lengths),
            about="length",
        )
    scored = bool(vocabulary.kind and vocabulary.kind.scored)
    if scored and NAMES.SCORES not in subject.model.fields:
        yield Hit(
            f"{NAMES.SCORES} is missing, so text is split wrongly",
            keys=(NAMES.SCORES,),
            about="missing",
        )
    if NAMES.TOKEN_TYPE not in subject.model.fields:
        message = f"{NAMES.TOKEN_TYPE} is missing, so special tokens are taken for text"
        yield Hit(message, severity="warning", keys=(NAMES.TOKEN_TYPE,), about="missing")
    scores = arrays[NAMES.SCORES]
    if scored and scores is not None and len(nan := np.flatnonzero(np.isnan(scores[:count]))):
        message = f"{plural(len(nan), 'score')} NaN, first of token {vocabulary.show(nan[0])}"
        yield Hit(f"{NAMES.SCORES} has {message}", severity="warning", keys=(NAMES.SCORES,))
    yield from _token_types(vocabulary)


def _token_types(vocabulary: Vocabulary) -> Iterator[Hit]:
    if (types := vocabulary.types) is None:
        return
    if len(unknown := np.flatnonzero((types < min(TokenType)) | (types > max(TokenType)))):
        yield Hit(
            f"{NAMES.TOKEN_TYPE} is not from 1 to 6 for {plural(len(unknown), 'token')}: "
            f"token {vocabulary.show(unknown[0])} has {types[unknown[0]]}",
            severity="warning",
            keys=(NAMES.TOKEN_TYPE,),
        )
    allowed = vocabulary.kind is None or vocabulary.kind.byte_tokens
    false = [
        token_id
        for token_id in np.flatnonzero(types == TokenType.BYTE).tolist()
        if not (allowed and vocabulary.tokens[token_id].startswith(b"<0x"))
    ]
    kind = vocabulary.kind
    if false and kind and (kind.scored or kind.merges or not allowed):
        # llama.cpp takes the digits from the fourth character on.
        fatal = not allowed or any(0 < len(vocabulary.tokens[n]) < 3 for n in false)
        yield Hit(
            f"{plural(len(false), 'token')} typed BYTE cannot be read as a byte, "
            f"first {vocabulary.show(false[0])}",
            severity="error" if fatal else "warning",
            keys=(NAMES.TOKEN_TYPE, NAMES.LIST),
        )


@rule(
    "duplicate-token",
    "error",
    kinds=WITH_TOKENIZER,
    hint="Rename one of each pair with `ggufscope fix --set 'tokenizer.ggml.tokens[ID]=TEXT'`, or "
    "in the tokenizer, and convert again.",
)
def duplicate_token(subject: Subject) -> Iterator[Outcome]:
    """Two tokens have the same bytes, on which llama.cpp aborts. It reads a token only up to a
    NUL byte. Empty tokens do not count, since llama.cpp renames them."""
    if (vocabulary := vocabulary_of(subject)) is None:
        yield from no_vocabulary(subject)
        return
    tokens, last = vocabulary.tokens, vocabulary.ids
    if any(0 in token for token in tokens):
        tokens = [token.partition(b"\0")[0] for token in tokens]
        last = {token: token_id for token_id, token in enumerate(tokens)}
    if len(last) == len(tokens):
        return
    earlier: dict[bytes, list[int]] = defaultdict(list)
    for token_id, token in enumerate(tokens):
        if token and last[token] != token_id:
            earlier[token].append(token_id)
    cases = [
        f"{quoted(decode(token))} (ids {listing([*ids, last[token]])})"
        for token, ids in earlier.items()
    ]
    if cases:
        message = f"{plural(len(cases), 'token')} listed more than once: {listing(cases)}"
        yield Hit(message, keys=(NAMES.LIST,), about=repr(list(earlier.values())))


@rule("merges", "error", kinds=WITH_TOKENIZER, hint=RECONVERT)
def merges(subject: Subject) -> Iterator[Outcome]:
    """A byte-pair tokenizer has no merges; or has merges that are malformed, name tokens that do
    not exist or reach too few tokens, which is a warning unless it concerns over half of them.
    SentencePiece and WordPiece vocabularies need none."""
    model, kind = subject.model, tokenizer_kind(subject.model)

    if kind is None or not kind.merges or for_other_runtime(model):
        yield NOT_APPLICABLE
        return
    stored, vocabulary = model.strings(NAMES.MERGES), vocabulary_of(subject)
    if model.string(NAMES.PRE) in tokenizers.PRE_TOKENIZERS_WITHOUT_MERGES and not stored:
        return
    if NAMES.MERGES not in model.fields:
        yield Hit(
            f"{NAMES.MERGES} is missing, and a byte-pair (BPE) tokenizer needs it",
            keys=(NAMES.MERGES,),
        )
    elif vocabulary is None:
        yield from no_vocabulary(subject)
    elif stored is None or len(stored) > MAX_TOKENS:
        yield Skipped(
            f"the merges are not a list of at most {MAX_TOKENS:,} strings",
            unverified=stored is not None,
        )
    elif (hits := list(_unsound_merges(stored, vocabulary))) and _tokens_lost(vocabulary):
        yield Skipped("the merges cannot be judged until the token list is whole")
    else:
        yield from hits


def _tokens_lost(vocabulary: Vocabulary) -> bool:
    """Whether some tokens were written over or cut off, which other rules report."""
    tokens, embedding = vocabulary.tokens, vocabulary.model.tensors_by_name.get("token_embd.weight")
    repeats = len(vocabulary.ids.keys() - {b""}) < len(tokens) - tokens.count(b"")
    return repeats or (embedding is not None and embedding.shape[:1] > (len(tokens),))


def _unsound_merges(stored: StringArray, vocabulary: Vocabulary) -> Iterator[Hit]:
    ids, reached, unsound = vocabulary.ids, set(), []
    for number, merge in enumerate(stored.raw()):
        space = merge.find(b" ", 1)
        result = ids.get(merge[:space] + merge[space + 1 :]) if space > 0 else None
        if result is None:
            unsound.append(number)
        reached.add(result)
    if unsound:
        yield Hit(
            f"{len(unsound):,} of {plural(len(stored), 'merge')} do not join two pieces into a "
            f"token, first number {unsound[0]}, {quoted(stored[unsound[0]])}",
            severity="error" if 2 * len(unsound) > len(stored) else "warning",
            keys=(NAMES.MERGES,),
        )
    elif (types := vocabulary.types) is not None:
        words = int(np.count_nonzero(types == TokenType.NORMAL)) - _BYTE_SYMBOLS
        if len(reached) < int(_LEAST_REACHABLE * words) or (words > 0 and not reached):
            message = f"the merges lead to {len(reached):,} of {words:,} tokens; some seem lost"
            severity: Severity = "error" if 2 * len(reached) < words else "warning"
            yield Hit(message, severity=severity, keys=(NAMES.MERGES,), about="few")


@rule("pre-tokenizer", "warning", kinds=WITH_TOKENIZER, hint=RECONVERT)
def pre_tokenizer(subject: Subject) -> Iterator[Outcome]:
    """A byte-pair tokenizer names no pre-tokenizer, so llama.cpp splits text by a default that
    degrades the output. With a name that no known llama.cpp has, the model is not verified."""
    model, kind = subject.model, tokenizer_kind(subject.model)
    if kind is None or not kind.pre_tokenized or for_other_runtime(model):
        yield NOT_APPLICABLE
    else:
        name = model.string(NAMES.PRE)
        if NAMES.PRE not in model.fields or name == "":
            yield Hit(
                f"{NAMES.PRE} is missing, so llama.cpp splits text by a default pattern",
                keys=(NAMES.PRE,),
            )
        elif name is not None and name not in tokenizers.PRE_TOKENIZERS:
            yield Hit(
                f"{NAMES.PRE} is {quoted(name)}, which llama.cpp {LLAMA_CPP_BUILD} does not know",
                unknown_name_hint(name, tokenizers.PRE_TOKENIZERS, "pre-tokenizer"),
                keys=(NAMES.PRE,),
                about="unknown",
                unknown=True,
            )


@rule(
    "special-token",
    "error",
    kinds=WITH_TOKENIZER,
    hint=f"Take it from the source with {FROM_CHECKPOINT}, or use `--set KEY=TOKEN`.",
)
def special_token(subject: Subject) -> Iterator[Outcome]:
    """A special token's id is outside the vocabulary, or the end token is not set. llama.cpp then
    falls back on a default, which is a warning. It is an error when llama.cpp needs the token and
    its default does not exist, or when an ordinary token takes the place of a wrong id."""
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
    if validated(subject):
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
        # Generation would stop at an ordinary word, or every prompt would start with one.
        fatal = stored is not None and role in {"eos", *needed} and _is_ordinary(vocabulary, used)
        return f"{state}, so llama.cpp uses {instead}", fatal
    return None


def _is_ordinary(vocabulary: Vocabulary, token_id: int | None) -> bool:
    types = vocabulary.types
    return token_id is not None and types is not None and types[token_id] == TokenType.NORMAL


def _needed_by_name(vocabulary: Vocabulary) -> Iterator[Hit]:
    name = vocabulary.model.string(Keys.General.NAME) or ""
    absent = [token for token in tokenizers.PHI_3_TOKENS if vocabulary.id_of(token) is None]
    if (word := tokenizers.phi_3_word(name)) and absent:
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
