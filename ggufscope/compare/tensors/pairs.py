"""Compares two sets of tensors by name, shape, type and values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from ggufscope.compare.tensors.codebook import CODEBOOKS, CodebookTest
from ggufscope.compare.tensors.diagnosis import Diagnoser, Diagnosis, diagnose_by_proof
from ggufscope.compare.tensors.distance import LARGEST, Difference, measure_pair
from ggufscope.compare.tensors.measuring import Measured, Pair, QuantTest, measure_pairs
from ggufscope.compare.tensors.order import SLOPE_LIMITS, OrderProof, OrderTest
from ggufscope.compare.tensors.refs import Heads, TensorRef
from ggufscope.compare.tensors.tolerances import Tolerance, is_quantized, tolerance_for
from ggufscope.progress import Progress
from ggufscope.values.data import Values

Status = Literal[
    "equal", "close", "retyped", "different", "reshaped", "only-a", "only-b", "unverified", "unread"
]
ValueTest = Literal["order", "codebook", "bound", "tolerance"]

# Each diagnosis reads a tensor a few times more. No model has this many with different causes.
MAX_DIAGNOSES = 1000
# The order of additions, which the `fast` extra changes, moves an error far less than this.
_CLOSE_CALL = 1e-4
# A longer row is measured in parts, each as if it were a row.
_LONGEST_ROW = 2**19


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
    """Why it is unverified. With a `difference`, it was measured and the test cannot tell."""
    test: ValueTest | None = None
    """What judged the values: a quant's test with the bound, the bound alone, or the user's."""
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
    exact_shapes: bool = False
    """Axes of length 1 count even in a conversion, as they do for PyTorch's loaders."""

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
    options: Options,
    progress: Progress,
) -> dict[str, TensorDiff]:
    """Worst first. Tensors that are not chosen may still be named in a diagnosis."""
    found = {n: _by_header(n, a.get(n), b.get(n), options) for n in {**a, **b} if chosen(n)}
    if options.values:
        pairs = {
            name: Pair(diff.a.values, diff.b.values, _test_for(diff.a, diff.b, options))
            for name, diff in found.items()
            if diff.status != "reshaped" and diff.a and diff.a.values and diff.b and diff.b.values
        }
        # A checkpoint is always decoded, since NaN that it brought with it is worth knowing of.
        results = measure_pairs([*pairs.values()], not options.conversion, progress)
        for (name, pair), measured in zip(pairs.items(), results, strict=True):
            found[name] = _by_values(name, a[name], b[name], pair, measured, options)
    found = {diff.name: diff for diff in sorted(found.values(), key=_severity, reverse=True)}
    if options.values:
        _diagnose(found, Diagnoser(b, options.heads), options, progress)
    return found


def _by_header(name: str, a: TensorRef | None, b: TensorRef | None, options: Options) -> TensorDiff:
    if a is None or b is None:
        return TensorDiff(name, "only-a" if a else "only-b", a, b)
    if _significant(a.shape, options) != _significant(b.shape, options):
        return TensorDiff(name, "reshaped", a, b)
    if options.values and (reason := a.reason or b.reason):
        return TensorDiff(name, "unverified", a, b, reason=reason)
    return TensorDiff(name, "unread" if a.type == b.type else "retyped", a, b)


def _significant(shape: tuple[int, ...], options: Options) -> tuple[int, ...]:
    """The converter and llama-quantize drop axes of length 1, which moves no value."""
    exact = options.exact_shapes or not options.conversion
    return shape if exact else tuple(size for size in shape if size != 1)


def _test_for(a: TensorRef, b: TensorRef, options: Options) -> QuantTest | None:
    """The test that shows whether one of these is a quant of the other, if there is one."""
    quants = [tensor for tensor in (a, b) if is_quantized(tensor.type)]
    if options.tolerance is not None or not quants or not (size := math.prod(a.shape)):
        return None
    row = quants[0].shape[-1]
    length = row if row <= _LONGEST_ROW else math.gcd(row, _LONGEST_ROW)
    if all(tensor.type in SLOPE_LIMITS for tensor in quants):
        return OrderTest(a.type, b.type, size, row, length, options.explained(a, b))
    for levels, source in ((a, b), (b, a)):
        if levels.type in CODEBOOKS and (source.type == "Q8_0" or not is_quantized(source.type)):
            return CodebookTest(levels.type, levels is a, size, row, length)
    return None


def _by_values(
    name: str, a: TensorRef, b: TensorRef, pair: Pair, measured: Measured, options: Options
) -> TensorDiff:
    found, tolerance = measured.difference, options.explained(a, b)
    lenient = options.conversion or options.tolerance is not None
    limit = tolerance.limit(found)
    if abs(found.relative_error - limit) < _CLOSE_CALL * limit:
        found = measure_pair(pair.a, pair.b, exact=True)
    limit = tolerance.limit(found) if lenient or a.type != b.type else 0.0

    passed: Status = "close" if lenient else "retyped"
    status = passed if tolerance.allows(found) else "different"
    diff = TensorDiff(name, status, a, b, found, limit, test="bound")
    usable = not (found.non_finite or found.shared_non_finite or found.peak > LARGEST)
    if options.tolerance is not None:
        diff = replace(diff, test="tolerance")
    elif isinstance(pair.test, OrderTest) and measured.counts and usable:
        diff = _by_order(diff, pair.test.judge(measured.counts, found), a.quantizer or b.quantizer)
    elif isinstance(pair.test, CodebookTest) and measured.counts and usable and found.max_error:
        diff = _by_codebook(diff, pair.test, measured, passed)
    elif found.max_error and (is_quantized(a.type) or is_quantized(b.type)):
        diff = _by_bound(diff, a, b, tolerance, usable)

    if not lenient and a.type != b.type:
        return diff
    if not found.max_error:
        return replace(diff, status="equal", test=None if diff.test == "bound" else diff.test)
    return diff if lenient else replace(diff, status="different", reason="")


def _by_order(diff: TensorDiff, proof: OrderProof, quantizer: str) -> TensorDiff:
    diff = replace(diff, test="order", proof=proof)
    if not proof.fault or diff.status == "different":
        return diff
    if quantizer and proof.fault == "order" and not proof.has_wrong_row:
        reason = (
            f"its values are out of order, from other weights or from {quantizer}, which the "
            "file names; `diff --tolerance` judges by the size of the error alone"
        )
        return replace(diff, status="unverified", reason=reason)
    return replace(diff, status="different")


def _by_codebook(
    diff: TensorDiff, test: CodebookTest, measured: Measured, passed: Status
) -> TensorDiff:
    diff = replace(diff, test="codebook")
    if fault := test.fault(measured.counts):
        return replace(diff, status="different", diagnosis=Diagnosis(*fault))
    reason = test.why_unverified(measured.counts)
    if diff.status == "different" and not reason:
        reason = f"it has more error than {test.type} explains, unless its imatrix is very uneven"
    return replace(diff, status="unverified" if reason else passed, reason=reason)


def _by_bound(
    diff: TensorDiff, a: TensorRef, b: TensorRef, tolerance: Tolerance, usable: bool
) -> TensorDiff:
    """Judge a quant that no test covers. Other weights could hide in its bound, unless ternary."""
    if tolerance.each_value:
        return diff
    if usable:
        reason = f"{a.type} and {b.type} are too coarse to test each other; compare with the source"
    else:
        reason = "NaN, infinite or huge values keep it from being tested"
    if diff.status == "different":
        return replace(diff, fallback=reason)
    return replace(diff, status="unverified", reason=reason, fallback=reason)


def _severity(diff: TensorDiff) -> tuple[int, float]:
    error = diff.difference.relative_error if diff.difference else math.inf
    rank = 0 if diff.ok else {"retyped": 1, "unverified": 2}.get(diff.status, 3)
    return rank, math.inf if math.isnan(error) else error


def _diagnose(
    found: dict[str, TensorDiff], diagnoser: Diagnoser, options: Options, progress: Progress
) -> None:
    failed = [d for d in found.values() if d.status in ("different", "reshaped")][:MAX_DIAGNOSES]
    for done, diff in enumerate(failed):
        progress(done, len(failed))
        if diff.a and diff.a.values and diff.b and diff.b.values:
            values, tolerance = (diff.a.values, diff.b.values), options.explained(diff.a, diff.b)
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
    return cause if cause and cause.cause != "unknown" else diff.diagnosis or cause
