"""Checks a quant against the GGUF or checkpoint that it should have been made from."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gguf import Keys

from ggufscope.checks.expectations import first_difference
from ggufscope.checks.loader.wording import quoted
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Severity, Skipped, Subject
from ggufscope.checks.settings import ITEM_PREFIX
from ggufscope.checks.siblings import key_hashes
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.diff import diff
from ggufscope.compare.metadata.items import DiffItem
from ggufscope.compare.metadata.keys import KeyDiff, compare_keys
from ggufscope.compare.results import DiffResult
from ggufscope.compare.tensors.pairs import TensorDiff
from ggufscope.formats.header import Field, plain, value_text
from ggufscope.model.edits import Edit, is_copied
from ggufscope.model.model import Kind, Model
from ggufscope.model.names import folded
from ggufscope.render.escape import shell_command
from ggufscope.sources.local import identity
from ggufscope.text import listing, plural, shorten

MOST_KEYS = 20
"""Further keys that differ share one finding."""


def key_difference(own: Field | None, other: Field | None) -> str:
    """The words between the key's name and "in OTHER_FILE"."""
    if own and other and isinstance(own.value, str) and isinstance(other.value, str):
        if long := first_difference(own.value, other.value):
            return f"differs from {long.place}: it has {long.found}, against {long.expected}"
    elif own and other and own.items is not None and other.items is not None:
        if len(own.items) != len(other.items):
            return f"has {plural(len(own.items), 'item')}, against {len(other.items):,}"
        for found in compare_keys({own.key: own}, {own.key: other}):
            for first in found.items[:1]:
                a, b = (shorten(json.dumps(v, ensure_ascii=False)) for v in (first.a, first.b))
                count = plural(found.changed_items, "item")
                return f"differs in {count}: item {first.index} is {a}, against {b}"
    if own and other and _shown(own) == _shown(other) and own.types != other.types:
        return f"is {own.type_text}, but {other.type_text}"
    return f"is {_shown(own)}, but {_shown(other)}"


def _shown(field: Field | None) -> str:
    if field is None:
        return "absent"
    return quoted(field.value) if isinstance(field.value, str) else value_text(field)


# diff's own words for this name a flag that check does not have.
_OTHER_WEIGHTS = "made from other weights, or by a quantizer that tunes its rounding"
_FAULTS = {
    "different": "other values than in",
    "reshaped": "other shapes than in",
    "only-a": "no counterpart in",
    "only-b": "missing, though present in",
}
_QUANTIZER_KEYS = (
    Keys.General.FILE_TYPE,
    Keys.General.QUANTIZATION_VERSION,
    Keys.General.QUANTIZED_BY,
    Keys.General.ALIGNMENT,
    "quantize.",
)
# llama.cpp acts on these. The other `general.` keys only describe the model.
_ACTIVE_GENERAL_KEYS = (Keys.General.ARCHITECTURE, "general.sampling.")


def check_against(reference: Model | Checkpoint, subject: Subject) -> Iterator[Outcome]:
    model = subject.model
    if isinstance(reference, Model) and _place(reference) == _place(model):
        yield NOT_APPLICABLE
        return
    settings = subject.settings
    # As in `diff`, two texts that give the same prompts match only with an explicit --render.
    render = (settings.render_requested or None) if settings.render else False
    made = diff(
        model, reference, values=True, render=render, as_source=True, progress=subject.progress
    )
    name = reference.source.filename if isinstance(reference, Model) else reference.name
    tensors, problems = made.tensors, [problem.rstrip(".") for problem in made.problems]
    if model.partial:
        tensors = {tensor: found for tensor, found in tensors.items() if found.a}
    of_tensors = list(_tensor_outcomes(tensors, name, problems))
    yield from of_tensors
    if model.kind is Kind.HEADLESS:
        yield Skipped("the first shard, which holds the metadata, is missing", unverified=True)
        return
    if isinstance(reference, Model):
        of_metadata = _key_outcomes(made, subject, reference, name)
    else:
        of_metadata = _item_outcomes(made, subject, name)
    # `fix --from` refuses a model with other weights.
    for outcome in of_metadata:
        yield replace(outcome, edits=()) if of_tensors and isinstance(outcome, Hit) else outcome


def _item_outcomes(made: DiffResult, subject: Subject, name: str) -> Iterator[Outcome]:
    """Yield each setting and part of the tokenizer that is not the checkpoint's."""
    for item in (*made.settings, *made.tokenizer):
        if item.ok or subject.settings.ignores_item(item.name):
            continue
        if item.verdict == "not-verified":
            waiver = f"--ignore {_waiver(item.name)} waives it"
            yield Skipped(f"{item.name}: {item.message}; {waiver}", unverified=True)
        else:
            yield Hit(
                f"{item.name} is not as in {name}: {item.message}",
                _hint(item.name, item.edits),
                keys=_keys_of(item, subject.model),
                about=item.name,
                edits=item.edits,
            )


def _keys_of(item: DiffItem, model: Model) -> tuple[str, ...]:
    named = [item.name] if item.name in model.fields else []
    return tuple(dict.fromkeys([*named, *(edit.key for edit in item.edits)]))


def _key_outcomes(
    made: DiffResult, subject: Subject, reference: Model, name: str
) -> Iterator[Outcome]:
    """Yield the keys that quantizing does not explain. A default is the same as its value."""
    model = subject.model
    own, other = key_hashes(model), key_hashes(reference)
    wrong: list[KeyDiff] = []
    describing: list[KeyDiff] = []
    for found in made.keys:
        key = found.key
        if key.startswith(_QUANTIZER_KEYS) or subject.settings.ignores_item(key):
            continue
        if key.startswith("general.") and not key.startswith(_ACTIVE_GENERAL_KEYS):
            describing.append(found)
        elif (
            (found.a and found.b) or key not in own.keys() & other.keys() or own[key] != other[key]
        ):
            wrong.append(found)
    groups: tuple[tuple[Severity | None, list[KeyDiff]], ...] = (
        (None, wrong),
        ("warning", describing),
    )
    for severity, keys in groups:
        for found in keys[:MOST_KEYS]:
            edits = _copying(found, model)
            message = f"{shorten(found.key, 80)} {key_difference(found.a, found.b)} in {name}"
            yield Hit(message, _hint(found.key, edits), severity, keys=(found.key,), edits=edits)
        if rest := tuple(found.key for found in keys[MOST_KEYS:]):
            names = listing([shorten(key, 80) for key in rest])
            message = f"{plural(len(rest), 'more key')} not as in {name}: {names}"
            edits = tuple(edit for found in keys[MOST_KEYS:] for edit in _copying(found, model))
            yield Hit(message, "`ggufscope diff` shows each.", severity, keys=rest, edits=edits)


def _copying(found: KeyDiff, model: Model) -> tuple[Edit, ...]:
    """Return the edit that gives a key the reference's value, if `fix --from` copies that key."""
    if not is_copied(found.key, model.architecture) or (found.b and len(found.b.types) > 2):
        return ()
    if found.b is None:
        return (Edit.remove(found.key),)
    return (Edit.set(found.key, found.b.types[-1], plain(found.b.value)),)


def _waiver(name: str) -> str:
    """Return the word for `--ignore`, which splits at spaces and commas."""
    return shell_command([ITEM_PREFIX + re.sub(r"[\s,]", "?", shorten(name, 120))])


def _hint(name: str, edits: Sequence[Edit]) -> str:
    remedy = "" if edits else "Correct it with `ggufscope fix --set`, or convert again. "
    return f"{remedy}If it is meant, pass --ignore {_waiver(name)}."


def _place(model: Model) -> object:
    source = model.shards[min(model.shards)].source
    return identity(source.path) if source.path else source.name


def _tensor_outcomes(
    tensors: Mapping[str, TensorDiff], name: str, problems: list[str]
) -> Iterator[Outcome]:
    by_status: dict[str, list[TensorDiff]] = defaultdict(list)
    for found in tensors.values():
        by_status[found.status].append(found)
    for status, words in _FAULTS.items():
        if names := tuple(found.name for found in by_status[status]):
            message = f"{words} {name}, for {len(names):,} of {plural(len(tensors), 'tensor')}: "
            message += folded(names, 5) + _cause(by_status[status])
            yield Hit(message, tensors=names, about=status)
    unverified = tuple(found.name for found in by_status["unverified"])
    if problems := [
        *problems,
        *dict.fromkeys(found.reason for found in by_status["unverified"]),
    ]:
        reasons = listing(problems, 3, "; ")
        yield Skipped(
            f"some tensors could not be compared with the reference: {reasons}", unverified=True
        )
        which = f" ({folded(unverified, 5)})" if unverified else ""
        message = f"not everything could be compared with {name}{which}: {reasons}"
        hint = "`ggufscope diff` shows each tensor."
        yield Hit(message, hint, "warning", unverified, about="unverified")


def _cause(failed: Sequence[TensorDiff]) -> str:
    """The commonest, in its worst tensor."""
    known = [(f.name, f.diagnosis) for f in failed if f.diagnosis]
    counts = Counter(found.cause for _, found in known if found.cause != "unknown")
    for cause, _ in counts.most_common(1):
        name, first = next(pair for pair in known if pair[1].cause == cause)
        text = _OTHER_WEIGHTS if cause == "other-weights" else first.text
        return f"; {shorten(name, 80)}: {text}"
    return ""
