"""Finds the one wrong key behind many misfitting tensors, so that it is reported once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gguf import GGUFValueType

from ggufscope.architectures import keys
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint
from ggufscope.checks.loader.wording import keys_behind
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.layout import ExpectedTensor, Layout, lay_out

# These bound the search, which only words a finding: the verdict is the same without it.
_LARGEST_DIVISOR = 256
_FAULTS_PROBED = 3
_MAX_LAYOUTS = 8


@dataclass(frozen=True, slots=True)
class RootCause:
    """With `value` for `key`, these tensors and constraints would be right."""

    key: Key
    value: int
    hparams: Hyperparameters
    """As they were before the correction."""
    tensors: tuple[ExpectedTensor, ...]
    constraints: tuple[Constraint, ...]


def broken(constraints: Sequence[Constraint], hparams: Hyperparameters) -> list[Constraint]:
    return [constraint for constraint in constraints if breaking(constraint, hparams)]


def breaking(constraint: Constraint, hparams: Hyperparameters) -> list[int]:
    """The blocks in which it does not hold. Block 0 stands for all, if they cannot differ."""
    layers = (hparams.varies(constraint.met) and hparams.layers) or range(1)
    return [layer for layer in layers if hparams.evaluate(constraint.met, layer) is False]


def find_root_cause(
    hparams: Hyperparameters, layout: Layout, constraints: Sequence[Constraint]
) -> RootCause | None:
    """The correction that fixes the most, if it fixes several things and breaks nothing."""
    binding = [constraint for constraint in constraints if not constraint.advisory]
    unmet = broken(binding, hparams)
    kinds = list({expected.kind: expected for expected in reversed(layout.faults)}.values())
    if not any(expected.found for expected in kinds) or len(kinds) + len(unmet) < 2:
        return None
    ranked = []
    for key, value, corrected in _corrections(hparams, kinds):
        still = broken(binding, corrected)
        fixed = sum(_is_fixed(expected, corrected) for expected in kinds) + len(unmet) - len(still)
        if fixed >= 2 and all(constraint in unmet for constraint in still):
            ranked.append((fixed, hparams[key].origin == "stored", key, value, corrected, still))
    ranked.sort(key=lambda candidate: candidate[:2], reverse=True)
    before = {expected.name for expected in layout.faults}
    best, fewest = None, len(before)
    for _, _, key, value, corrected, still in ranked[:_MAX_LAYOUTS]:
        after = {expected.name for expected in lay_out(corrected).faults}
        if after < before and len(after) < fewest:
            tensors = tuple(expected for expected in layout.faults if expected.name not in after)
            best = RootCause(
                key, value, hparams, tensors, tuple(c for c in unmet if c not in still)
            )
            fewest = len(after)
        if not fewest:
            break
    return best


def _corrections(
    hparams: Hyperparameters, kinds: list[ExpectedTensor]
) -> Iterator[tuple[Key, int, Hyperparameters]]:
    """Each value of each key that would fix one of the first faults that depend on the key."""
    suspects: dict[Key, list[ExpectedTensor]] = {}
    for expected in kinds:
        formulas = (
            (expected.entry.when, *expected.entry.dims)
            if expected.found
            else (expected.entry.when,)
        )
        for key in keys_behind(hparams, *formulas):
            if key.type is GGUFValueType.UINT32 and key is not keys.BLOCK_COUNT:
                suspects.setdefault(key, []).append(expected)
    for key, tensors in suspects.items():
        if (current := hparams.integer(key)) is None:
            continue
        probes = sorted(tensors, key=lambda expected: expected.found is None)[:_FAULTS_PROBED]
        for value in sorted(
            {v for expected in probes for v in _guesses(expected, hparams, current)}
        ):
            corrected = hparams.assuming({key.name: value})
            if value >= 0 and any(_is_fixed(expected, corrected) for expected in probes):
                yield key, value, corrected


def _guesses(expected: ExpectedTensor, hparams: Hyperparameters, current: int) -> Iterator[int]:
    yield from range(9)
    for size, actual in zip(
        expected.dims(hparams), expected.found.dims if expected.found else (), strict=False
    ):
        if size != actual:
            yield current + actual - (size or 0)
            yield current * actual // (size or 1)
            for divisor in range(1, _LARGEST_DIVISOR + 1):
                if actual % divisor == 0:
                    yield from (divisor, actual // divisor)


def _is_fixed(expected: ExpectedTensor, hparams: Hyperparameters) -> bool:
    loaded = expected.evaluate(expected.entry.when, hparams)
    if expected.found is None:
        return loaded is False
    return bool(loaded) and None not in expected.dims(hparams) and expected.fits(hparams)
