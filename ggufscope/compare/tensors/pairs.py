"""Compares two sets of tensors by name, shape, type and values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from ggufscope.compare.tensors.diagnosis import Diagnoser, Diagnosis, diagnose_by_proof
from ggufscope.compare.tensors.distance import Difference
from ggufscope.compare.tensors.measuring import measure_pairs
from ggufscope.compare.tensors.proof import OrderProof, order_proof, quantized_side, why_no_proof
from ggufscope.compare.tensors.refs import Heads, TensorRef
from ggufscope.compare.tensors.tolerances import Tolerance, is_quantized, tolerance_for
from ggufscope.progress import Progress
from ggufscope.values import fast
from ggufscope.values.data import Values

Status = Literal[
    "equal", "close", "retyped", "different", "reshaped", "only-a", "only-b", "unverified", "unread"
]
ValueTest = Literal["order", "bound", "tolerance"]

# Each diagnosis reads a tensor a few times more. No model has this many with different causes.
MAX_DIAGNOSES = 1000
# The kernels and numpy add in different orders, which moves a figure by far less than this share.
_CLOSE_CALL = 1e-4


@dataclass(frozen=True, slots=True)
class TensorDiff:
    name: str
    status: Status
    """`close` is within tolerance. `unread` has the same dims and type, and values not read."""
    a: TensorRef | None
    b: TensorRef | None
    difference: Difference | None = None
    tolerance: float | None = None
    diagnosis: Diagnosis | None = None
    reason: str = ""
    """Why it is unverified."""
    test: ValueTest | None = None
    """What judged the values: the order test with the bound, the bound alone, or the user's."""
    proof: OrderProof | None = None
    fallback: str = ""
    """Why a quantized tensor was judged by the bound alone."""

    @property
    def ok(self) -> bool:
        return self.status in ("equal", "close", "unread")


@dataclass(frozen=True, slots=True)
class Options:
    values: bool
    """Whether to read the data."""
    conversion: bool
    """B is the source of A, so that what A's type explains is no difference."""
    tolerance: float | None
    heads: Heads

    def explained(self, a: TensorRef, b: TensorRef) -> Tolerance:
        if self.tolerance is not None:
            return Tolerance(self.tolerance)
        if self.conversion and a.type == b.type and is_quantized(a.type):
            return Tolerance(b.rounding)  # its blocks are only repacked
        found = tolerance_for(a.type) if self.conversion else tolerance_for(a.type, b.type)
        return replace(found, relative=found.relative + b.rounding) if b.rounding else found


def compare_tensors(
    a: Mapping[str, TensorRef],
    b: Mapping[str, TensorRef],
    chosen: Callable[[str], object],
    rules: Options,
    progress: Progress,
) -> dict[str, TensorDiff]:
    """Worst first. Tensors that are not chosen may still be named in a diagnosis."""
    found = {n: _by_header(n, a.get(n), b.get(n), rules) for n in {**a, **b} if chosen(n)}
    if rules.values:
        pairs = {
            name: (diff.a.values, diff.b.values)
            for name, diff in found.items()
            if diff.status != "reshaped" and diff.a and diff.a.values and diff.b and diff.b.values
        }
        # A checkpoint is always decoded, since NaN that it brought with it is worth knowing of.
        shortcut = not rules.conversion
        for kernels in (True, False):
            quantized = [quantized_side(a[n], b[n]) for n in pairs if rules.tolerance is None]
            results = measure_pairs([*pairs.values()], shortcut, progress, quantized, kernels)
            for name, measured in zip(pairs, results, strict=True):
                found[name] = _by_values(name, a[name], b[name], measured, rules)
            # numpy decides the close calls, so that no verdict depends on what is installed.
            pairs = {n: pair for n, pair in pairs.items() if fast.state.active and _close(found[n])}
    found = {diff.name: diff for diff in sorted(found.values(), key=_severity, reverse=True)}
    if rules.values:
        _diagnose(found, Diagnoser(b, rules.heads), rules, progress)
    return found


def _by_header(name: str, a: TensorRef | None, b: TensorRef | None, rules: Options) -> TensorDiff:
    if a is None or b is None:
        return TensorDiff(name, "only-a" if a else "only-b", a, b)
    if _significant(a.shape, rules) != _significant(b.shape, rules):
        return TensorDiff(name, "reshaped", a, b)
    if rules.values and (reason := a.reason or b.reason):
        return TensorDiff(name, "unverified", a, b, reason=reason)
    return TensorDiff(name, "unread" if a.type == b.type else "retyped", a, b)


def _significant(shape: tuple[int, ...], rules: Options) -> tuple[int, ...]:
    """The converter and llama-quantize drop axes of length 1, which moves no value."""
    return tuple(size for size in shape if size != 1) if rules.conversion else shape


def _by_values(
    name: str, a: TensorRef, b: TensorRef, found: Difference, rules: Options
) -> TensorDiff:
    tolerance = rules.explained(a, b)
    lenient = rules.conversion or rules.tolerance is not None
    proof = order_proof(a, b, found, tolerance)
    explained = tolerance.allows(found) and not (proof and proof.fault)
    status: Status = "different"
    if explained and not lenient and a.type != b.type:
        status = "retyped"
    elif not found.max_error:
        status = "equal"
    elif explained and lenient:
        status = "close"
    limit = tolerance.limit(found) if lenient or a.type != b.type else 0.0
    test: ValueTest | None = None if status == "equal" else "bound"
    if rules.tolerance is not None:
        test, proof = "tolerance", None
    elif proof:
        test = "order"
    fallback = why_no_proof(a, b, found) if test == "bound" else ""
    return TensorDiff(name, status, a, b, found, limit, test=test, proof=proof, fallback=fallback)


def _close(diff: TensorDiff) -> bool:
    """Whether a figure lies at its limit."""
    error = diff.difference.relative_error if diff.difference else 0.0
    figures = [(error, diff.tolerance or 0.0)]
    if proof := diff.proof:
        figures.append((proof.worst_row_error, proof.row_limit))
        figures.append((abs((proof.slope or 1) - 1), proof.slope_limit))
    return any(abs(figure - limit) < _CLOSE_CALL * limit for figure, limit in figures)


def _severity(diff: TensorDiff) -> tuple[int, float]:
    error = diff.difference.relative_error if diff.difference else math.inf
    rank = 0 if diff.ok else 1 if diff.status == "retyped" else 2
    return rank, math.inf if math.isnan(error) else error


def _diagnose(
    found: dict[str, TensorDiff], diagnoser: Diagnoser, rules: Options, progress: Progress
) -> None:
    failed = [d for d in found.values() if d.status in ("different", "reshaped")][:MAX_DIAGNOSES]
    for done, diff in enumerate(failed):
        progress(done, len(failed))
        if diff.a and diff.a.values and diff.b and diff.b.values:
            values, tolerance = (diff.a.values, diff.b.values), rules.explained(diff.a, diff.b)
            found[diff.name] = replace(diff, diagnosis=_cause(diff, values, tolerance, diagnoser))
    holds = {n: d.diagnosis.other for n, d in found.items() if d.diagnosis and d.diagnosis.other}
    for name, other in holds.items():
        if holds.get(other) == name:
            swapped = Diagnosis("swapped", f"swapped with {other}", other)
            found[name] = replace(found[name], diagnosis=swapped)


def _cause(
    diff: TensorDiff, values: tuple[Values, Values], tolerance: Tolerance, diagnoser: Diagnoser
) -> Diagnosis | None:
    """A mistake that can be made again comes first. None if the types explain the difference."""
    measured, proof, cause = diff.difference, diff.proof, None
    if not measured or not tolerance.allows(measured):
        cause = diagnoser.diagnose(diff.name, *values, measured, tolerance)
    if measured and proof and (cause.cause == "unknown" if cause else proof.fault):
        by_proof = diagnose_by_proof(proof, measured, tolerance.limit(measured))
        return by_proof or cause or Diagnosis("unknown", "no known cause")
    return cause
