"""Validates a model's keys and tensors in one pass, whose results several rules report.

Each fault is assumed corrected once it is found. What is still wrong after that has another cause,
so each cause gives one finding and hides no other.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gguf import GGUFValueType, Keys

from ggufscope.architectures import constraints, keys, spec_for
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.formula import Scalar
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import SCALE_ENDINGS, Constraint, Spec
from ggufscope.checks.loader.root_cause import RootCause, broken, find_root_cause
from ggufscope.checks.loader.wording import keys_behind, keys_in, quoted
from ggufscope.checks.rule import Outcome, Skipped, Subject
from ggufscope.model.hyperparameters import Hyperparameter, Hyperparameters
from ggufscope.model.layout import Layout, blocks_present, lay_out
from ggufscope.model.model import Kind, Model
from ggufscope.model.tokenizer import MAX_TOKENS, Vocabulary, read_vocabulary

MODELS = frozenset({Kind.MODEL, Kind.HEADLESS, Kind.FOREIGN})
"""The kinds for rules on a model's structure. Such a rule reports a skip for the last two."""
WITH_TOKENIZER = frozenset({Kind.MODEL, Kind.VOCABULARY})


@dataclass(frozen=True, slots=True)
class WrongBlockCount:
    """The file holds blocks 0 to `present` - 1, and `key` says otherwise."""

    key: str
    prefix: str
    declared: int
    present: int
    prediction_absent: bool
    """The blocks that are absent are exactly the multi-token prediction blocks."""


def stacks_of(hparams: Hyperparameters) -> list[tuple[str, Key]]:
    if hparams.spec is None:
        return [("blk", keys.BLOCK_COUNT)]
    return [(stack.prefix, stack.count) for stack in hparams.spec.stacks]


def count_blocks(hparams: Hyperparameters) -> tuple[list[WrongBlockCount], Hyperparameters]:
    """The stacks that are miscounted, and the sizes with the counts put right."""
    model, wrong_counts = hparams.model, []
    for prefix, key in stacks_of(hparams):
        present = _whole_run(hparams, prefix)
        name = key.full_name(model.architecture or "")
        declared = model.integer(name) if hparams[key].fault == "range" else hparams.integer(key)
        if not present or present == declared or model.partial:
            continue
        corrections: dict[str, Scalar] = {key.name: present}
        if declared is not None:
            empty = (_is_empty_layer(hparams, n, prefix) for n in range(present, declared))
            if present < declared <= MAX_LAYERS and all(empty):
                continue
            predicts = any(".nextn." in name for name in model.tensors_by_name)
            absent = not predicts and declared - present == hparams.integer(
                keys.NEXTN_PREDICT_LAYERS
            )
            corrections |= {keys.NEXTN_PREDICT_LAYERS.name: 0} if absent else {}
            wrong_counts.append(WrongBlockCount(name, prefix, declared, present, absent))
        hparams = hparams.assuming(corrections)
    return wrong_counts, hparams


def _is_empty_layer(hparams: Hyperparameters, layer: int, prefix: str) -> bool:
    """Whether a block needs no tensors."""
    for stack in hparams.spec.stacks if hparams.spec else ():
        if stack.prefix == prefix:
            needed = (stack.loads & entry.when for entry in stack.tensors if entry.required)
            return all(hparams.evaluate(when, layer, prefix) is False for when in needed)
    arrays = hparams[keys.HEAD_COUNT].items, hparams[keys.FEED_FORWARD_LENGTH].items
    return all(layer < len(items) and items[layer] == 0 for items in arrays)


def _whole_run(hparams: Hyperparameters, prefix: str) -> int:
    """How many blocks there are, if they are numbered consecutively from 0; otherwise 0."""
    counts = {
        layer: len(block)
        for layer, block in blocks_present(hparams.model, prefix).items()
        if not all(part.endswith(SCALE_ENDINGS) for part in block)  # scales alone make no block
    }
    if list(counts) != list(range(len(counts))) or len(counts) > MAX_LAYERS:
        return 0
    *others, last = [*counts.values()] or [0]
    # A tensor or two after the last block is a surplus, not a block.
    return len(counts) if not others or 2 * last >= min(others) else 0


_MAX_ROOT_CAUSES = 4
_CONVERSIONS = {GGUFValueType.UINT32: int, GGUFValueType.FLOAT32: float, GGUFValueType.BOOL: bool}


@dataclass(frozen=True, slots=True)
class Validation:
    hparams: Hyperparameters
    """With every correction applied."""
    invalid: list[tuple[Key, Hyperparameter]]
    wrong_counts: list[WrongBlockCount]
    root_causes: list[RootCause]
    unmet: list[Constraint]
    layout: Layout

    @property
    def known(self) -> bool:
        """Whether llama.cpp has the architecture. If not, a fault is only a suspicion."""
        return self.hparams.spec is not None

    @property
    def spec(self) -> Spec | None:
        return self.hparams.spec


def validated(subject: Subject) -> Validation | None:
    """None if the file is not a model, or if its architecture is in doubt."""
    return subject.shared(_validate)


def not_validated(subject: Subject) -> Iterator[Outcome]:
    """Say why `validated` gave None."""
    kind, spec = subject.model.kind, spec_for(subject.model.architecture)
    if kind is Kind.HEADLESS:
        yield Skipped("the first shard, which holds the metadata, was not read")
    elif for_other_runtime(subject.model):
        yield Skipped("the file is not a model for llama.cpp")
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


def _validate(subject: Subject) -> Validation | None:
    model = subject.model
    architecture = model.string(Keys.General.ARCHITECTURE)
    if model.kind is not Kind.MODEL or architecture is None:
        return None
    if other_prefix(model) or for_other_runtime(model):
        return None
    stored = Hyperparameters(model)
    if spec := stored.spec:
        if spec.refusal:
            return None
        stored = stored.by_first_entry(uniform_keys(spec))
    declared = [*spec.keys_by_name.values()] if spec else keys.COMMON_KEYS
    meant = {key.name: value for key in declared if (value := _meant(stored, key)) is not None}
    wrong_counts, hparams = count_blocks(stored.assuming(meant))
    miscounted = {wrong_count.key for wrong_count in wrong_counts}
    invalid = [
        (key, stored[key])
        for key in declared
        if stored[key].fault == "type"
        or (stored[key].fault and stored[key].key not in miscounted and _remains(key, hparams))
    ]
    relations = _constraints(hparams)
    layout = lay_out(hparams)
    root_causes: list[RootCause] = []
    while not model.partial and len(root_causes) < _MAX_ROOT_CAUSES:
        if (cause := find_root_cause(hparams, layout, relations)) is None:
            break
        root_causes.append(cause)
        hparams = hparams.assuming({cause.key.name: cause.value})
        layout = lay_out(hparams)
    unmet = _independent(broken(relations, hparams), hparams)
    return Validation(hparams, invalid, wrong_counts, root_causes, unmet, layout)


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
    common = (*constraints.COMMON_CONSTRAINTS, replace(constraints.ROPE_FITS, advisory=True))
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


def vocabulary_of(subject: Subject) -> Vocabulary | None:
    return subject.shared(_read)


def no_vocabulary(subject: Subject) -> Iterator[Outcome]:
    """Say why `vocabulary_of` gave None."""
    if len(subject.model.strings(Keys.Tokenizer.LIST) or ()) > MAX_TOKENS:
        yield Skipped(f"there are more than {MAX_TOKENS:,} tokens", unverified=True)
    else:
        yield Skipped("there is no token list")


def for_other_runtime(model: Model) -> bool:
    """Whether the file is not meant for llama.cpp, which knows neither its name nor its layout."""
    if not model.kind.has_tokenizer or model.architecture is None or spec_for(model.architecture):
        return model.kind is Kind.FOREIGN
    # Files for other runtimes often follow one of llama.cpp's conventions.
    conventions = (
        any(key.partition(".")[2] == keys.BLOCK_COUNT.name for key in model.fields),
        Keys.Tokenizer.MODEL in model.fields,
        any(name.startswith("blk.") for name in model.tensors_by_name),
    )
    return sum(conventions) < 2


def _read(subject: Subject) -> Vocabulary | None:
    return read_vocabulary(subject.model)
