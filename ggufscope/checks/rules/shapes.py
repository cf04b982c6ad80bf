"""Rules on the dims and storage types of a model's tensors."""

from collections import defaultdict
from collections.abc import Iterator

from gguf import Keys

from ggufscope.architectures import keys
from ggufscope.architectures.formula import VOCABULARY
from ggufscope.architectures.spec import Use
from ggufscope.checks.review.review import Review, not_reviewed, reviewed, without_spec
from ggufscope.checks.review.slots import Dims, Slot, padded
from ggufscope.checks.review.wording import full_names, keys_behind, quoted, settings_text
from ggufscope.checks.rule import Hit, Outcome, Skipped, rule
from ggufscope.checks.subject import Subject
from ggufscope.formats.header import Tensor
from ggufscope.model.names import MOST_LISTED, folded, parse_name
from ggufscope.text import dims_text, listing

# ggml has no product or row lookup for these. Q8_1 and Q8_K exist only for activations.
_NOT_FOR_WEIGHTS = frozenset({"I8", "I16", "I32", "I64", "F64", "Q8_1", "Q8_K"})
_TRANSPOSE_HINT = (
    "Transpose it in the converter. GGUF dims are numpy's reversed, and layers such as GPT-2's "
    "Conv1D store their weights the other way round."
)


@rule("tensor-shape", "error", hint="Convert the model again, from a matching config.json.")
def tensor_shape(subject: Subject) -> Iterator[Outcome]:
    """A tensor's dims are not those that the hyperparameters give. Dims are in GGUF order, row
    length first. A square matrix that was transposed cannot be seen here: `ggufscope diff`
    finds it against the checkpoint."""
    if (review := reviewed(subject)) is None:
        yield from not_reviewed(subject)
        return
    hparams, misshapen = review.hparams, review.layout.misshapen
    if review.spec is None:
        yield without_spec(subject)
    elif hidden := [key for key, found in review.invalid if hparams[key].value is None]:
        sized = (size for slot in review.layout.filled for size in slot.entry.dims)
        needed = {key.name for key in keys_behind(hparams, *{id(s): s for s in sized}.values())}
        if names := [hparams[key].key for key in hidden if key.name in needed]:
            yield Skipped(f"some sizes are not known without a valid {listing(names)}")
    alike: dict[object, list[Slot]] = defaultdict(list)
    for slot in misshapen:
        assert slot.found
        alike[parse_name(slot.name).pattern, slot.found.dims, slot.dims(hparams)].append(slot)
    groups = list(alike.values())
    yield from (_misshapen(slots, review) for slots in groups[:MOST_LISTED])
    if rest := tuple(slot.name for slots in groups[MOST_LISTED:] for slot in slots):
        yield Hit(f"more tensors have wrong dims: {folded(rest)}", tensors=rest)


def _misshapen(slots: list[Slot], review: Review) -> Hit:
    slot, hparams = slots[0], review.hparams
    assert slot.found
    expected, names = slot.dims(hparams), tuple(slot.name for slot in slots)
    sources = [settings_text(hparams, keys_behind(hparams, *slot.entry.dims))]
    if any(size is VOCABULARY for size in slot.entry.dims):
        sources.append("the number of tokens")
    message = f"{folded(names)} is {dims_text(slot.found.dims)}, not {_dims_text(expected)}"
    transposed = len(expected) > 1 and slot.found.dims == (expected[1], expected[0], *expected[2:])
    if transposed:
        message += ": it is transposed"
    if given := ", ".join(filter(None, sources)):
        message += f" (from {given})"
    behind = full_names(hparams, keys_behind(hparams, *slot.entry.dims))
    return Hit(message, _TRANSPOSE_HINT if transposed else "", tensors=names, keys=behind)


def _dims_text(dims: Dims) -> str:
    return str(list(dims)).replace("None", "?")


def vocabulary_rows(review: Review) -> dict[str, int]:
    """How many tokens each tensor that is indexed by token has room for."""
    return {
        slot.name: padded(slot.found.dims, len(slot.entry.dims))[-1]
        for slot in review.layout.filled
        if slot.entry.dims[-1] is VOCABULARY and slot.found
    }


@rule(
    "vocabulary-size",
    "error",
    hint="Resize the embeddings to the tokenizer (resize_token_embeddings), or convert with the "
    "tokenizer that the model was trained with.",
)
def vocabulary_size(subject: Subject) -> Iterator[Outcome]:
    """The number of tokens is not the number of rows in the embedding or the output matrix. This
    often follows a fine-tune that added tokens. llama.cpp goes by the token list, so a
    `vocab_size` that differs from everything else is only a warning."""
    if (review := reviewed(subject)) is None:
        yield from not_reviewed(subject)
        return
    count, rows = review.hparams.evaluate(VOCABULARY), vocabulary_rows(review)
    if count is None or not rows:
        yield Skipped("there is no token list and embedding to compare", unknown=not review.spec)
        return
    stated = review.hparams[keys.VOCAB_SIZE]
    facts = [f"{name} has {size} rows" for name, size in rows.items()]
    facts += [f"{stated.key} is {stated.value}"] if stated.origin == "stored" else []
    message = f"there are {count} tokens, but {listing(facts)}"
    if wrong := tuple(name for name, size in rows.items() if size != count):
        tokens, fewest = subject.model.strings(Keys.Tokenizer.LIST) or (), min(rows.values())
        if beyond := [f"{n} {quoted(tokens[n])}" for n in range(fewest, len(tokens))[:5]]:
            more = f" and {count - fewest - 5:,} more" if count - fewest > 5 else ""
            message += f"; tokens without a row: {', '.join(beyond)}{more}"
        yield Hit(message, tensors=wrong, keys=(Keys.Tokenizer.LIST,))
    elif stated.origin == "stored" and stated.value != count:
        message = f"{stated.key} is {stated.value}, but there are {count} tokens and rows"
        yield Hit(message, f"Set it to {count}.", "warning", keys=(stated.key,))


@rule("tensor-type", "error", hint="Keep norms, biases and other vectors as F32.")
def tensor_type(subject: Subject) -> Iterator[Outcome]:
    """A tensor is stored in a type that the runtime cannot compute with in that place, so
    llama.cpp loads the file and then aborts. Norms, biases, convolution kernels and RoPE factors
    must be F32; matrices cannot be integers, F64, Q8_1 or Q8_K."""
    if (review := reviewed(subject)) is None:
        yield from not_reviewed(subject)
        return
    if not review.known:
        yield without_spec(subject)
        return
    wrong: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for tensor, use in _uses(review):
        plain = use is Use.VALUES
        if use is Use.OTHER:
            continue
        unusable = tensor.type != "F32" if plain else tensor.type in _NOT_FOR_WEIGHTS
        if unusable and not tensor.size_estimated:
            wrong[plain, tensor.type].append(tensor.name)
    for (plain, stored), names in wrong.items():
        needed = "F32" if plain else "F32, F16, BF16 or a quantized type for weights"
        hint = "" if plain else "Convert the model again, and quantize it with llama-quantize."
        message = f"stored as {stored} where llama.cpp needs {needed}: {folded(names)}"
        yield Hit(message, hint, tensors=tuple(names))


def _uses(review: Review) -> Iterator[tuple[Tensor, Use]]:
    for slot in review.layout.filled + review.layout.misshapen:
        if slot.found and slot.evaluate(slot.entry.computed, review.hparams):
            yield slot.found, slot.entry.use
