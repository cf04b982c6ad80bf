"""One pass over a model's keys and tensors, whose results several rules report.

A fault is corrected on paper as soon as it is found. What is still wrong after that has another
cause, so each cause gives one finding and hides no other.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gguf import GGUFValueType, Keys

from ggufscope.architectures import constraints, keys, spec_for
from ggufscope.architectures.formula import Scalar
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec
from ggufscope.checks.review.block_counts import Miscount, count_blocks, stacks_of
from ggufscope.checks.review.culprit import Culprit, broken, find_culprit
from ggufscope.checks.review.slots import Placement, lay_out
from ggufscope.checks.review.wording import keys_behind, keys_in, quoted
from ggufscope.checks.rule import NOT_APPLICABLE, Outcome, Skipped
from ggufscope.checks.subject import Subject
from ggufscope.model.hyperparameters import Hyperparameter, Hyperparameters
from ggufscope.model.model import Kind, Model

_MOST_CULPRITS = 4
_CONVERSIONS = {GGUFValueType.UINT32: int, GGUFValueType.FLOAT32: float, GGUFValueType.BOOL: bool}


@dataclass(frozen=True, slots=True)
class Review:
    hparams: Hyperparameters
    """With every correction applied."""
    invalid: list[tuple[Key, Hyperparameter]]
    miscounts: list[Miscount]
    culprits: list[Culprit]
    unmet: list[Constraint]
    layout: Placement

    @property
    def known(self) -> bool:
        """Whether llama.cpp has the architecture. If not, a fault is only a suspicion."""
        return self.hparams.spec is not None

    @property
    def spec(self) -> Spec | None:
        return self.hparams.spec


def reviewed(subject: Subject) -> Review | None:
    """None if the file is not a model, or if its architecture is in doubt."""
    return subject.shared(_review)


def not_reviewed(subject: Subject) -> Iterator[Outcome]:
    """Why there is no review."""
    kind, spec = subject.model.kind, spec_for(subject.model.architecture)
    if kind is Kind.HEADLESS:
        yield Skipped("the first shard, which holds the metadata, was not read")
    elif kind is Kind.FOREIGN:
        yield Skipped("the file is not a model for llama.cpp")
    elif kind is not Kind.MODEL:
        yield NOT_APPLICABLE
    elif spec and spec.refusal:
        yield Skipped("llama.cpp cannot run the architecture")
    else:
        yield Skipped("the architecture is not known")


def other_prefix(model: Model) -> str | None:
    """The architecture that the hyperparameters are filed under, if not the declared one."""
    own = (
        f"{model.architecture}.{key.name}"
        for key in (keys.BLOCK_COUNT, keys.EMBEDDING_LENGTH, keys.CONTEXT_LENGTH)
    )
    if any(name in model.fields for name in own):
        return None
    suffix = f".{keys.BLOCK_COUNT.name}"
    prefixes = (key.removesuffix(suffix) for key in model.fields if key.endswith(suffix))
    return next((prefix for prefix in prefixes if spec_for(prefix)), None)


def without_spec(subject: Subject, consequence: str = "") -> Skipped:
    reason = f"there is no spec for the architecture {quoted(subject.model.architecture or '')}"
    return Skipped(f"{reason}, so {consequence}" if consequence else reason, unknown=True)


def uniform_keys(spec: Spec) -> list[Key]:
    """The keys that may be arrays, and whose first entry sizes every block all the same."""
    own = {key.name for key in spec.by_block}
    sizing = (
        keys.HEAD_COUNT,
        keys.HEAD_COUNT_KV,
        keys.FEED_FORWARD_LENGTH,
        keys.EXPERT_FEED_FORWARD_LENGTH,
    )
    return [key for key in sizing if key.name not in own]


def _review(subject: Subject) -> Review | None:
    model = subject.model
    architecture = model.string(Keys.General.ARCHITECTURE)
    if subject.model.kind is not Kind.MODEL or architecture is None or other_prefix(model):
        return None
    stored = Hyperparameters(model)
    if spec := stored.spec:
        if spec.refusal:
            return None
        stored = stored.by_first_entry(uniform_keys(spec))
    declared = [*spec.keys_by_name.values()] if spec else keys.COMMON_KEYS
    meant = {key.name: value for key in declared if (value := _meant(stored, key)) is not None}
    miscounts, hparams = count_blocks(stored.assuming(meant))
    miscounted = {miscount.key for miscount in miscounts}
    invalid = [
        (key, stored[key])
        for key in declared
        if stored[key].fault == "type"
        or (stored[key].fault and stored[key].key not in miscounted and _remains(key, hparams))
    ]
    relations = _constraints(hparams)
    layout = lay_out(hparams)
    culprits: list[Culprit] = []
    while not model.partial and len(culprits) < _MOST_CULPRITS:
        if (culprit := find_culprit(hparams, layout, relations)) is None:
            break
        culprits.append(culprit)
        hparams = hparams.assuming({culprit.key.name: culprit.value})
        layout = lay_out(hparams)
    unmet = _independent(broken(relations, hparams), hparams)
    return Review(hparams, invalid, miscounts, culprits, unmet, layout)


def _meant(hparams: Hyperparameters, key: Key) -> Scalar | None:
    """The value of a key that has only the wrong type."""
    found, convert = hparams[key], _CONVERSIONS.get(key.type)
    if found.fault != "type" or convert is None:
        return None
    value = hparams.model.fields[found.key].value
    if not isinstance(value, int | float) or not 0 <= value <= (key.maximum or 2**32):
        return None
    converted: Scalar = convert(value)
    return converted if converted == value else None


def _remains(key: Key, corrected: Hyperparameters) -> bool:
    """Whether a key's fault is more than a consequence of a wrong block count."""
    counts_blocks = any(key is count for _, count in stacks_of(corrected))
    return key is keys.BLOCK_COUNT or counts_blocks or corrected[key].fault is not None


def _constraints(hparams: Hyperparameters) -> list[Constraint]:
    common = (*constraints.COMMON_CONSTRAINTS, replace(constraints.ROTATION_FITS, advisory=True))
    relations = hparams.spec.constraints if hparams.spec else common
    return [
        relation
        if all(hparams.declared(key).enforced for key in keys_in(relation.holds))
        else replace(relation, advisory=True)
        for relation in relations
    ]


def _independent(unmet: list[Constraint], hparams: Hyperparameters) -> list[Constraint]:
    """Leave out each constraint that fails because of one before it."""
    kept: list[Constraint] = []
    for constraint in sorted(unmet, key=lambda constraint: constraint.advisory):
        behind = set(keys_behind(hparams, constraint.holds))
        if not any(
            behind >= (named := set(keys_in(earlier.holds)))
            or (earlier.topic is constraint.topic and behind & named)
            for earlier in kept
        ):
            kept.append(constraint)
    return kept
