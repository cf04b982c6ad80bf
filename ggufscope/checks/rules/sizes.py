"""Rules on the values of hyperparameters, against each other and against the tensors."""

from collections.abc import Iterator

from gguf import GGUFValueType

from ggufscope.architectures import keys
from ggufscope.architectures.keys import Form
from ggufscope.architectures.spec import Constraint, Topic
from ggufscope.checks.loader.root_cause import RootCause, breaking
from ggufscope.checks.loader.validation import (
    MODELS,
    Validation,
    WrongBlockCount,
    not_validated,
    validated,
    without_spec,
)
from ggufscope.checks.loader.wording import (
    FROM_CHECKPOINT,
    full_names,
    keys_behind,
    keys_in,
    set_flag,
    settings_text,
    value_text,
)
from ggufscope.checks.rule import Hit, Outcome, Severity, Skipped, Subject, rule
from ggufscope.model.edits import Edit
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.names import folded
from ggufscope.text import dims_text, plural, ranges

_CORRECT_IT = (
    f"Take it from the source with {FROM_CHECKPOINT}, or use `--set KEY=VALUE` with the value in "
    "its config.json."
)
# These are a tensor's size by themselves. Head counts and head sizes can stand in for each other.
_PLAIN_SIZES = {
    key.name
    for key in (
        keys.EMBEDDING_LENGTH,
        keys.FEED_FORWARD_LENGTH,
        keys.EXPERT_COUNT,
        keys.EXPERT_FEED_FORWARD_LENGTH,
    )
}


@rule("block-count", "error", kinds=MODELS, hint="Correct the count, or convert the model again.")
def block_count(subject: Subject) -> Iterator[Outcome]:
    """`block_count` is not the number of blocks in the file. The count includes multi-token
    prediction (MTP) blocks, which some fine-tunes and converters leave out."""
    if (validation := validated(subject)) is None:
        yield from not_validated(subject)
    elif subject.model.partial:
        yield Skipped("some shards were not read")
    else:
        yield from (
            _wrong_count(wrong_count, validation) for wrong_count in validation.wrong_counts
        )


def _wrong_count(count: WrongBlockCount, validation: Validation) -> Hit:
    message = (
        f"{count.key} declares {plural(count.declared, 'block')}, "
        f"but the file has {count.present} ({count.prefix}.{ranges(range(count.present))})"
    )
    hint = f"If the file is whole, correct the count: {set_flag(count.key, count.present)}."
    edits: tuple[Edit, ...] = ()
    if count.prediction_absent:
        absent = plural(count.declared - count.present, "multi-token prediction (MTP) block")
        message += f"; it lacks the {absent} that {keys.NEXTN_PREDICT_LAYERS.name} declares"
        hint = (
            f"Set {count.key} to {count.present} and {keys.NEXTN_PREDICT_LAYERS.name} to 0, "
            "or convert from a checkpoint that has the MTP weights."
        )
        counts = {count.key: count.present, validation.hparams[keys.NEXTN_PREDICT_LAYERS].key: 0}
        edits = tuple(Edit.set(key, GGUFValueType.UINT32, n) for key, n in counts.items())
    severity: Severity = "error" if validation.known else "warning"
    return Hit(message, hint, severity, keys=(count.key,), edits=edits * validation.known)


def _unmet(constraint: Constraint, hparams: Hyperparameters) -> str:
    settings = settings_text(hparams, keys_behind(hparams, constraint.holds))
    text = f"{constraint.demand}: {settings}" if settings else constraint.demand
    layers = breaking(constraint, hparams)
    partly = hparams.varies(constraint.holds) and len(layers) < len(hparams.layers or ())
    return f"{text} (blocks {ranges(layers)})" if partly else text


def _constraint_on(cause: RootCause) -> Constraint | None:
    """The constraint that names the wrong key, if there is one."""
    return next((c for c in cause.constraints if cause.key in keys_in(c.holds)), None)


def _cause_hit(message: str, cause: RootCause, validation: Validation) -> Hit:
    found = cause.hparams[cause.key]
    is_sure = cause.key.name in _PLAIN_SIZES and not validation.layout.faults
    return Hit(
        message,
        f"If the tensors are right, set it to {cause.value}: {set_flag(found.key, cause.value)}.",
        tensors=tuple(expected.name for expected in cause.tensors),
        keys=(found.key,),
        edits=(Edit.set(found.key, GGUFValueType.UINT32, cause.value),) * is_sure,
    )


def _relations(subject: Subject, topic: Topic) -> Iterator[Outcome]:
    if (validation := validated(subject)) is None:
        yield from not_validated(subject)
        return
    for cause in validation.root_causes:
        if (constraint := _constraint_on(cause)) and constraint.topic is topic:
            fit = f"the tensors fit {cause.key.name} = {cause.value}"
            yield _cause_hit(f"{_unmet(constraint, cause.hparams)}; {fit}", cause, validation)
    for constraint in validation.unmet:
        if constraint.topic is topic:
            fatal = validation.known and not constraint.advisory
            yield Hit(
                _unmet(constraint, validation.hparams),
                severity="error" if fatal else "warning",
                keys=full_names(validation.hparams, keys_in(constraint.holds)),
            )


@rule("head-count", "error", kinds=MODELS, hint=_CORRECT_IT)
def head_count(subject: Subject) -> Iterator[Outcome]:
    """The head counts and head sizes do not work out: for one, the number of heads is not a
    multiple of the number of key/value heads."""
    yield from _relations(subject, Topic.HEADS)
    if (validation := validated(subject)) and validation.spec is None:
        hparams = validation.hparams
        heads = (
            (n, hparams.integer(keys.HEAD_COUNT, n), hparams.integer(keys.HEAD_COUNT_KV, n))
            for n in hparams.layers or ()
        )
        # No key/value heads is how hybrid models mark a recurrent block.
        if uneven := [n for n, query, shared in heads if query and shared and query % shared]:
            yield Hit(
                "the head count must be a multiple of the key/value head count: "
                f"{settings_text(hparams, (keys.HEAD_COUNT, keys.HEAD_COUNT_KV))} "
                f"(blocks {ranges(uneven)})",
                severity="warning",
                keys=full_names(hparams, (keys.HEAD_COUNT, keys.HEAD_COUNT_KV)),
            )


@rule("expert-count", "error", kinds=MODELS, hint=_CORRECT_IT)
def expert_count(subject: Subject) -> Iterator[Outcome]:
    """The numbers of experts, of experts used for each token and of expert groups do not work
    out."""
    yield from _relations(subject, Topic.EXPERTS)


@rule("rope-dimension", "error", kinds=MODELS, hint=_CORRECT_IT)
def rope_dimension(subject: Subject) -> Iterator[Outcome]:
    """`rope.dimension_count` is odd or wider than a head, or is narrower than a head in an
    architecture that rotates the whole head."""
    yield from _relations(subject, Topic.ROTARY)


@rule("key-value", "error", kinds=MODELS, hint=_CORRECT_IT)
def key_value(subject: Subject) -> Iterator[Outcome]:
    """A hyperparameter has a value that llama.cpp cannot work with, such as a negative epsilon or
    more than 512 blocks. A value that works and is unlike any real model's is a warning."""
    yield from _relations(subject, Topic.VALUES)
    if validation := validated(subject):
        for key, found in validation.invalid:
            if found.fault == "range" and key.form is Form.SCALAR:
                severity: Severity = "error" if validation.known else "warning"
                yield Hit(found.problem, severity=severity, keys=(found.key,))


@rule("size-mismatch", "error", kinds=MODELS, hint=_CORRECT_IT)
def size_mismatch(subject: Subject) -> Iterator[Outcome]:
    """Several kinds of tensor disagree with one key, and would all be right if it had another
    value. The key is then the likely fault, and is reported in place of the tensors."""
    if (validation := validated(subject)) is None:
        yield from not_validated(subject)
        return
    if validation.spec is None:
        yield without_spec(subject)
    for cause in validation.root_causes:
        if _constraint_on(cause) is None:
            yield _cause_hit(_mismatch(cause), cause, validation)


def _mismatch(cause: RootCause) -> str:
    found, value = cause.hparams[cause.key], value_text(cause.hparams, cause.key)
    stated = f"is {value}" if found.origin == "stored" else f"is missing and defaults to {value}"
    if len(set(found.items)) > 1:
        stated += ", of which llama.cpp takes the first for every block"
    message = f"{found.key} {stated}, but the tensors fit {cause.value}"
    first = cause.tensors[0]
    dims = first.dims(cause.hparams)
    if first.found and first.evaluate(first.entry.when, cause.hparams) and None not in dims:
        message += f": {first.name} is {dims_text(first.found.dims)}, not {list(dims)}"
    return f"{message} (this concerns {folded((expected.name for expected in cause.tensors), 4)})"
