"""Rules on the values of hyperparameters, against each other and against the tensors."""

from collections.abc import Iterator

from ggufscope.architectures import keys
from ggufscope.architectures.keys import Form
from ggufscope.architectures.spec import Constraint, Topic
from ggufscope.checks.review.block_counts import Miscount
from ggufscope.checks.review.culprit import Culprit, breaking
from ggufscope.checks.review.review import Review, not_reviewed, reviewed, without_spec
from ggufscope.checks.review.wording import (
    full_names,
    keys_behind,
    keys_in,
    settings_text,
    value_text,
)
from ggufscope.checks.rule import Hit, Outcome, Severity, Skipped, rule
from ggufscope.checks.subject import Subject
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.names import folded
from ggufscope.text import dims_text, plural, ranges

_CORRECT_IT = "Compare it with the source model's config.json, and correct it."


@rule("block-count", "error", hint="Correct the count, or convert the model again.")
def block_count(subject: Subject) -> Iterator[Outcome]:
    """`block_count` is not the number of blocks in the file. The count includes multi-token
    prediction (MTP) blocks, which some fine-tunes and converters leave out."""
    if (review := reviewed(subject)) is None:
        yield from not_reviewed(subject)
    elif subject.model.partial:
        yield Skipped("some shards were not read")
    else:
        yield from (_miscount(miscount, review) for miscount in review.miscounts)


def _miscount(count: Miscount, review: Review) -> Hit:
    message = (
        f"{count.key} declares {plural(count.declared, 'block')}, "
        f"but the file has {count.present} ({count.prefix}.{ranges(range(count.present))})"
    )
    hint = ""
    if count.prediction_absent:
        absent = plural(count.declared - count.present, "multi-token prediction (MTP) block")
        message += f"; it lacks the {absent} that {keys.NEXTN_PREDICT_LAYERS.name} declares"
        hint = (
            f"Set {count.key} to {count.present} and {keys.NEXTN_PREDICT_LAYERS.name} to 0, "
            "or convert from a checkpoint that has the MTP weights."
        )
    return Hit(message, hint, "error" if review.known else "warning", keys=(count.key,))


def _unmet(constraint: Constraint, hparams: Hyperparameters) -> str:
    settings = settings_text(hparams, keys_behind(hparams, constraint.holds))
    text = f"{constraint.demand}: {settings}" if settings else constraint.demand
    layers = breaking(constraint, hparams)
    partly = hparams.varies(constraint.holds) and len(layers) < len(hparams.layers or ())
    return f"{text} (blocks {ranges(layers)})" if partly else text


def _blamed(culprit: Culprit) -> Constraint | None:
    """The constraint that names the wrong key, if there is one."""
    return next((c for c in culprit.constraints if culprit.key in keys_in(c.holds)), None)


def _correction(culprit: Culprit) -> str:
    return f"If the tensors are right, set {culprit.hparams[culprit.key].key} to {culprit.value}."


def _relations(subject: Subject, topic: Topic) -> Iterator[Outcome]:
    if (review := reviewed(subject)) is None:
        yield from not_reviewed(subject)
        return
    for culprit in review.culprits:
        if (constraint := _blamed(culprit)) and constraint.topic is topic:
            fit = f"the tensors fit {culprit.key.name} = {culprit.value}"
            names = tuple(slot.name for slot in culprit.slots)
            message = f"{_unmet(constraint, culprit.hparams)}; {fit}"
            named = full_names(culprit.hparams, (culprit.key,))
            yield Hit(message, _correction(culprit), tensors=names, keys=named)
    for constraint in review.unmet:
        if constraint.topic is topic:
            fatal = review.known and not constraint.advisory
            yield Hit(
                _unmet(constraint, review.hparams),
                severity="error" if fatal else "warning",
                keys=full_names(review.hparams, keys_in(constraint.holds)),
            )


@rule("head-count", "error", hint=_CORRECT_IT)
def head_count(subject: Subject) -> Iterator[Outcome]:
    """The head counts and head sizes do not work out: for one, the number of heads is not a
    multiple of the number of key/value heads."""
    yield from _relations(subject, Topic.HEADS)
    if (review := reviewed(subject)) and review.spec is None:
        hparams = review.hparams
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


@rule("expert-count", "error", hint=_CORRECT_IT)
def expert_count(subject: Subject) -> Iterator[Outcome]:
    """The numbers of experts, of experts used for each token and of expert groups do not work
    out."""
    yield from _relations(subject, Topic.EXPERTS)


@rule("rope-dimension", "error", hint=_CORRECT_IT)
def rope_dimension(subject: Subject) -> Iterator[Outcome]:
    """`rope.dimension_count` is odd or wider than a head, or is narrower than a head in an
    architecture that rotates the whole head."""
    yield from _relations(subject, Topic.ROTARY)


@rule("key-value", "error", hint=_CORRECT_IT)
def key_value(subject: Subject) -> Iterator[Outcome]:
    """A hyperparameter has a value that llama.cpp cannot work with, such as a negative epsilon or
    more than 512 blocks. A value that works and is unlike any real model's is a warning."""
    yield from _relations(subject, Topic.VALUES)
    if review := reviewed(subject):
        for key, found in review.invalid:
            if found.fault == "range" and key.form is Form.SCALAR:
                severity: Severity = "error" if review.known else "warning"
                yield Hit(found.problem, severity=severity, keys=(found.key,))


@rule("size-mismatch", "error", hint=_CORRECT_IT)
def size_mismatch(subject: Subject) -> Iterator[Outcome]:
    """Several kinds of tensor disagree with one key, and would all be right if it had another
    value. The key is then the likely fault, and is reported in place of the tensors."""
    if (review := reviewed(subject)) is None:
        yield from not_reviewed(subject)
        return
    if review.spec is None:
        yield without_spec(subject)
    for culprit in review.culprits:
        if _blamed(culprit) is None:
            names = tuple(slot.name for slot in culprit.slots)
            named = full_names(culprit.hparams, (culprit.key,))
            yield Hit(_mismatch(culprit), _correction(culprit), tensors=names, keys=named)


def _mismatch(culprit: Culprit) -> str:
    found, value = culprit.hparams[culprit.key], value_text(culprit.hparams, culprit.key)
    stated = f"is {value}" if found.origin == "stored" else f"is missing and defaults to {value}"
    if len(set(found.items)) > 1:
        stated += ", of which llama.cpp takes the first for every block"
    message = f"{found.key} {stated}, but the tensors fit {culprit.value}"
    first = culprit.slots[0]
    expected = first.dims(culprit.hparams)
    if first.found and first.evaluate(first.entry.when, culprit.hparams) and None not in expected:
        message += f": {first.name} is {dims_text(first.found.dims)}, not {list(expected)}"
    return f"{message} (this concerns {folded((slot.name for slot in culprit.slots), 4)})"
