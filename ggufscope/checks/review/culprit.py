"""Finds the one wrong key behind many misfitting tensors, so that it is reported once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gguf import GGUFValueType

from ggufscope.architectures import keys
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint
from ggufscope.checks.review.slots import Placement, Slot, lay_out
from ggufscope.checks.review.wording import keys_behind
from ggufscope.model.hyperparameters import Hyperparameters

# These bound the search, which only words a finding: the verdict is the same without it.
_LARGEST_DIVISOR = 256
_FAULTS_PROBED = 3
_FULL_TRIALS = 8


@dataclass(frozen=True, slots=True)
class Culprit:
    """With `value` for `key`, these tensors and constraints would be right."""

    key: Key
    value: int
    hparams: Hyperparameters
    """As they were before the correction."""
    slots: tuple[Slot, ...]
    constraints: tuple[Constraint, ...]


def broken(constraints: Sequence[Constraint], hparams: Hyperparameters) -> list[Constraint]:
    return [constraint for constraint in constraints if breaking(constraint, hparams)]


def breaking(constraint: Constraint, hparams: Hyperparameters) -> list[int]:
    """The blocks in which it does not hold. Block 0 stands for all, if they cannot differ."""
    layers = (hparams.varies(constraint.met) and hparams.layers) or range(1)
    return [layer for layer in layers if hparams.evaluate(constraint.met, layer) is False]


def find_culprit(
    hparams: Hyperparameters, layout: Placement, constraints: Sequence[Constraint]
) -> Culprit | None:
    """The correction that cures the most, if it cures several things and breaks nothing."""
    binding = [constraint for constraint in constraints if not constraint.advisory]
    unmet = broken(binding, hparams)
    kinds = list({slot.kind: slot for slot in reversed(layout.faults)}.values())
    if not any(slot.found for slot in kinds) or len(kinds) + len(unmet) < 2:
        return None
    ranked = []
    for key, value, trial in _corrections(hparams, kinds):
        still = broken(binding, trial)
        cures = sum(_cured(slot, trial) for slot in kinds) + len(unmet) - len(still)
        if cures >= 2 and all(constraint in unmet for constraint in still):
            ranked.append((cures, hparams[key].origin == "stored", key, value, trial, still))
    ranked.sort(key=lambda candidate: candidate[:2], reverse=True)
    before = {slot.name for slot in layout.faults}
    best, fewest = None, len(before)
    for _, _, key, value, trial, still in ranked[:_FULL_TRIALS]:
        after = {slot.name for slot in lay_out(trial).faults}
        if after < before and len(after) < fewest:
            slots = tuple(slot for slot in layout.faults if slot.name not in after)
            best = Culprit(key, value, hparams, slots, tuple(c for c in unmet if c not in still))
            fewest = len(after)
        if not fewest:
            break
    return best


def _corrections(
    hparams: Hyperparameters, kinds: list[Slot]
) -> Iterator[tuple[Key, int, Hyperparameters]]:
    """Each value of each key that would cure one of the first faults that depend on the key."""
    suspects: dict[Key, list[Slot]] = {}
    for slot in kinds:
        formulas = (slot.entry.when, *slot.entry.dims) if slot.found else (slot.entry.when,)
        for key in keys_behind(hparams, *formulas):
            if key.type is GGUFValueType.UINT32 and key is not keys.BLOCK_COUNT:
                suspects.setdefault(key, []).append(slot)
    for key, slots in suspects.items():
        if (current := hparams.integer(key)) is None:
            continue
        probes = sorted(slots, key=lambda slot: slot.found is None)[:_FAULTS_PROBED]
        for value in sorted({v for slot in probes for v in _guesses(slot, hparams, current)}):
            trial = hparams.assuming({key.name: value})
            if value >= 0 and any(_cured(slot, trial) for slot in probes):
                yield key, value, trial


def _guesses(slot: Slot, hparams: Hyperparameters, current: int) -> Iterator[int]:
    yield from range(9)
    for expected, actual in zip(
        slot.dims(hparams), slot.found.dims if slot.found else (), strict=False
    ):
        if expected != actual:
            yield current + actual - (expected or 0)
            yield current * actual // (expected or 1)
            for divisor in range(1, _LARGEST_DIVISOR + 1):
                if actual % divisor == 0:
                    yield from (divisor, actual // divisor)


def _cured(slot: Slot, hparams: Hyperparameters) -> bool:
    wanted = slot.evaluate(slot.entry.when, hparams)
    if slot.found is None:
        return wanted is False
    return bool(wanted) and None not in slot.dims(hparams) and slot.fits(hparams)
