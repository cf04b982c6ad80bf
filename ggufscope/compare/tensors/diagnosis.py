"""Why a tensor is wrong. Each cause is tested: the mistake is made again, and the two compared."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Literal

import gguf
import numpy as np
from numpy.typing import NDArray

from ggufscope.compare.tensors.distance import Difference, difference, measure_pair, span_of
from ggufscope.compare.tensors.order import OrderProof
from ggufscope.compare.tensors.refs import Heads, TensorRef
from ggufscope.compare.tensors.tolerances import BOUNDS, Tolerance
from ggufscope.compare.tensors.transforms import (
    MAX_MATRICES,
    Mapped,
    Repacked,
    RopePermuted,
    Transposed,
    can_permute,
    can_transpose,
    rows_of,
    stacked,
    transposed,
)
from ggufscope.text import plural
from ggufscope.values.data import Stored, Values, read_together, spans
from ggufscope.values.decode import Numbers
from ggufscope.values.workers import SMALL, Range, jobs_of, ordered_map

Cause = Literal[
    "transposed",
    "not-permuted",
    "permuted-twice",
    "permuted",
    "wrong-head-count",
    "off-by-one",
    "scaled",
    "swapped",
    "expert-order",
    "packing",
    "f16-overflow",
    "rounded",
    "reshaped",
    "zeros",
    "other-weights",
    "wrong-row",
    "requantized",
    "non-finite",
    "unknown",
]

# A guess is tried on this many values before the whole tensor is read again,
_SAMPLE = 256
# and so few may have this many times the error that the whole may have.
_SAMPLE_SLACK = 4.0
# Each span of a transpose reads the whole matrix, so one over 16M values is tested on a spread.
_TRANSPOSED_SPANS = 8
_NEAREST = 3
# Each search for a swapped tensor goes through a sample of every other of its shape. Those are
# thinned to this many values in all, though to no fewer than _LEAST_KEPT for each.
_MOST_KEPT, _LEAST_KEPT = 2**19, 8
# More small tensors than this are read together. Fewer may be remote, and are read in parallel.
_MANY = 500
# Below this cosine, a tensor is no near relative of the other, and broken order says nothing.
_RELATED = 0.8
_STANDS_OUT = 2.0
_EXPERTS_NAMED = 16
# Where a block's 4-bit levels start, and how many bytes hold one run of them. ggml puts the first
# half of a run in the low nibbles, and the second half in the high ones.
_NIBBLES = {
    **dict.fromkeys(("Q4_0", "IQ4_NL"), (2, 16)),
    "Q4_1": (4, 16),
    "Q5_0": (6, 16),
    "Q5_1": (8, 16),
    "MXFP4": (1, 16),
    "NVFP4": (4, 8),
    "IQ4_XS": (8, 16),
    "Q4_K": (16, 32),
    "Q5_K": (48, 32),
}
# The bytes of a block that hold each level's top bit, a mask of those bits, and the mistake that
# flips them.
_TOP_BITS = {
    "Q4_0": (slice(2, None), 0x88, "levels are two's complement, where ggml adds 8"),
    "Q5_0": (slice(2, 6), 0xFF, "levels are two's complement, where ggml adds 16"),
    "Q8_0": (slice(2, None), 0x80, "levels have 128 added, where ggml has two's complement"),
}
_F16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    cause: Cause
    text: str
    other: str | None = None
    """The tensor whose values this one holds."""


@dataclass(frozen=True, slots=True)
class _Guess:
    diagnosis: Diagnosis
    values: Values
    """What A would hold after that mistake."""
    repacked: Values | None = None
    """In place of A: its bytes, read as the mistake wrote them."""


class Diagnoser:
    def __init__(self, expected: Mapping[str, TensorRef], heads: Heads) -> None:
        self._expected = expected
        self._heads = heads
        self._by_shape: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name, tensor in expected.items():
            if tensor.values:
                self._by_shape[tensor.shape].append(name)
        self._samples: dict[tuple[int, ...], Numbers] = {}

    def diagnose(
        self, name: str, a: Values, b: Values, found: Difference | None, tolerance: Tolerance
    ) -> Diagnosis:
        """`found` is None if the shapes differ."""
        if found and not found.norm_a and not found.non_finite and found.norm_b:
            return Diagnosis("zeros", "every value is zero")
        if a.size:
            sample = _sample(a)
            for guess in self._guesses(name, a, b, found, sample):
                seen = _sample(guess.repacked) if guess.repacked else sample
                plausible = _plausible(seen, guess.values, found, tolerance)
                if plausible and _holds(guess.repacked or a, guess.values, found, tolerance):
                    return guess.diagnosis
        if found and found.non_finite:
            where = f"NaN or infinite on one side only in {plural(found.non_finite, 'place')}"
            return Diagnosis("non-finite", f"{where}; no known cause")
        return Diagnosis("unknown", "no known cause" if found else "shapes differ; no known cause")

    def _guesses(
        self, name: str, a: Values, b: Values, found: Difference | None, sample: Numbers
    ) -> Iterator[_Guess]:
        if found:
            yield from _overflows(b, found)
            yield from self._permutations(name, b)
            yield from _offsets(b)
            yield from _roundings(b, found)
            yield from _packings(a, b)
            yield from _expert_orders(name, a, b, found)
        if a.size == b.size and can_transpose(b):
            kept = ": it keeps the source's layout" if isinstance(b, Transposed) else ""
            yield _Guess(Diagnosis("transposed", f"transposed{kept}"), transposed(b))
        if a.size == b.size and not found:
            yield _Guess(Diagnosis("reshaped", "the right values, under the wrong dims"), b)
        for other in self._nearest(name, a.shape, sample):
            held = Diagnosis("swapped", f"holds the values of {other}", other)
            yield _Guess(held, self._values(other))
        if found and found.norm_b and a.size > 1:
            scale = found.alignment * found.norm_a / found.norm_b
            text = f"scaled by a constant, {scale:.5g}"
            yield _Guess(Diagnosis("scaled", text), Mapped(b, lambda part: part * scale))

    def _permutations(self, name: str, b: Values) -> Iterator[_Guess]:
        heads = self._heads.count_for(name)
        if not can_permute(b, heads):
            return
        undone, again = RopePermuted(b, heads, undo=True), RopePermuted(b, heads)
        if "rope-permuted" not in self._expected[name].steps:
            text = "same rows, rope-permuted in {} and not in {}"
            first = ("the GGUF", "the source") if self._expected[name].sources else ("A", "B")
            yield _Guess(Diagnosis("permuted", text.format(*first)), again)
            yield _Guess(Diagnosis("not-permuted", text.format(*first[::-1])), undone)
            return
        yield _Guess(Diagnosis("not-permuted", "rows not permuted for RoPE"), undone)
        yield _Guess(Diagnosis("permuted-twice", "rows permuted twice for RoPE"), again)
        for wrong in {self._heads.query, self._heads.key} - {heads}:
            if can_permute(b, wrong):
                text = f"rows permuted for RoPE as {plural(wrong, 'head')}, not {heads}"
                yield _Guess(Diagnosis("wrong-head-count", text), RopePermuted(undone, wrong))

    def _nearest(self, name: str, shape: tuple[int, ...], sample: Numbers) -> list[str]:
        """The other tensors of that shape whose samples are most like this one."""
        names = self._by_shape.get(shape, [])
        if names in ([], [name]):
            return []
        step = -(-len(sample) // max(_LEAST_KEPT, _MOST_KEPT // len(names)))
        if shape not in self._samples:
            self._samples[shape] = _samples([*map(self._values, names)], step)
        with np.errstate(all="ignore"):
            errors = self._samples[shape] - _finite(sample[::step])[:, None]
            distances = np.abs(errors, out=errors).sum(axis=0)
        nearest = []
        for _ in range(_NEAREST):
            nearest.append(names[index := int(distances.argmin())])
            distances[index] = np.inf
        return [other for other in dict.fromkeys(nearest) if other != name]

    def _values(self, name: str) -> Values:
        values = self._expected[name].values
        assert values
        return values


def diagnose_by_proof(proof: OrderProof, found: Difference, limit: float) -> Diagnosis | None:
    """For a tensor that failed, what the order test alone says of it."""
    cosine = found.cosine or 0
    # The sine is the error that the best scale would leave.
    if proof.fault == "slope" and math.sqrt(1 - cosine**2) <= limit:
        return Diagnosis("scaled", f"scaled by about {proof.slope:.2f}")
    if proof.inverted_rows == 1 and proof.worst_row == proof.first_inverted_row:
        return Diagnosis("wrong-row", f"row {proof.first_inverted_row} holds other values")
    # Were every row as far off, the whole tensor would be too.
    if proof.fault == "row" and proof.worst_row_error > _STANDS_OUT * found.relative_error:
        text = f"row {proof.worst_row}, the worst, is off by {proof.worst_row_error:.0%}"
        return Diagnosis("wrong-row", text)
    if cosine < _RELATED:
        return None
    if proof.inversions:
        text = (
            "made from other weights: rounding cannot give this order of values (after a "
            "quantizer that tunes its rounding, such as GPTQ or AutoRound, give --tolerance)"
        )
        return Diagnosis("other-weights", text)
    if not math.isclose(found.norm_a, found.norm_b, rel_tol=found.relative_error / 2):
        return None
    text = "in the right order, with more error than its type explains: perhaps quantized twice"
    return Diagnosis("requantized", text)


def _overflows(b: Values, found: Difference) -> Iterator[_Guess]:
    if not found.non_finite and found.peak <= _F16_MAX:
        return
    text = "F16 overflow: values beyond ±65504 became {}; convert to BF16 or F32"
    infinite = Mapped(b, lambda part: _overflowed(part.astype(np.float16), part))
    yield _Guess(Diagnosis("f16-overflow", text.format("infinite")), infinite)
    clamped = Mapped(b, lambda part: np.clip(part, -_F16_MAX, _F16_MAX))
    yield _Guess(Diagnosis("f16-overflow", text.format("±65504")), clamped)


def _overflowed(halves: Numbers, values: Numbers) -> Numbers:
    return np.where(np.isinf(halves), halves, values)


def _offsets(b: Values) -> Iterator[_Guess]:
    text = "off by one: every value is 1 too {}"
    yield _Guess(Diagnosis("off-by-one", text.format("small")), Mapped(b, lambda part: part - 1))
    yield _Guess(Diagnosis("off-by-one", text.format("large")), Mapped(b, lambda part: part + 1))


def _roundings(b: Values, found: Difference) -> Iterator[_Guess]:
    for kind in (gguf.GGMLQuantizationType.F16, gguf.GGMLQuantizationType.BF16):
        if found.relative_error < BOUNDS["BF16"]:
            text = f"rounded to {kind.name} on the way"
            yield _Guess(Diagnosis("rounded", text), Mapped(b, partial(_rounded, kind)))


def _rounded(kind: gguf.GGMLQuantizationType, values: Numbers) -> Numbers:
    return gguf.dequantize(gguf.quantize(values.astype(np.float32), kind), kind)


def _packings(a: Values, b: Values) -> Iterator[_Guess]:
    """The usual ways in which a quantizer of one's own lays a block's levels out wrongly."""
    if not isinstance(a, Stored):
        return
    name = a.kind.name
    orders: dict[str, NDArray[np.intp] | None] = {"": None}
    if name in _NIBBLES:
        run = _NIBBLES[name][1]
        stored, ggml = np.arange(2 * run), f"where ggml has values i and i + {run}"
        neighbours = stored // 2 + stored % 2 * run
        orders[f"each byte holds two neighbours, {ggml}"] = neighbours
        orders[f"each byte holds two neighbours, high nibble first, {ggml}"] = neighbours[
            stored ^ 1
        ]
        orders["the high and low nibbles are swapped"] = np.roll(stored, run)
    signs = ["", _TOP_BITS[name][2]] if name in _TOP_BITS else [""]
    for order, sign in product(orders, signs):
        if mistakes := "; ".join(filter(None, (order, sign))):
            diagnosis = Diagnosis("packing", f"{name} blocks are packed wrongly: {mistakes}")
            repack = partial(_repack, name, orders[order], bool(sign))
            yield _Guess(diagnosis, b, Repacked(a, repack))


def _repack(
    name: str, order: NDArray[np.intp] | None, flip: bool, blocks: NDArray[np.uint8]
) -> None:
    """Value i of a run is in nibble `order[i]`, counting the low nibbles and then the high ones."""
    if order is not None:
        start, run = _NIBBLES[name]
        runs = blocks[:, start:].reshape(len(blocks), -1, run)
        levels = np.concatenate([runs & 15, runs >> 4], axis=-1)[..., order]
        blocks[:, start:] = (levels[..., :run] | levels[..., run:] << 4).reshape(len(blocks), -1)
    if flip:
        where, mask, _ = _TOP_BITS[name]
        blocks[:, where] ^= mask


def _expert_orders(name: str, a: Values, b: Values, found: Difference) -> Iterator[_Guess]:
    """Pairs each of A's experts with the one of B's whose sample is nearest."""
    is_stack = "_exps" in name and a.shape == b.shape and len(a.shape) > 1
    # Two misplaced experts among n give an error of about 2 / √n.
    if not is_stack or a.shape[0] > MAX_MATRICES or found.relative_error < a.shape[0] ** -0.5:
        return
    numbers = range(a.shape[0])
    ours, theirs = ([rows_of(values, n, n + 1) for n in numbers] for values in (a, b))
    samples = _samples(theirs, 1)
    with np.errstate(all="ignore"):
        order = [int(np.abs(samples.T - one).sum(axis=1).argmin()) for one in _samples(ours, 1).T]
    if not (moved := [n for n in numbers if order[n] != n]):
        return
    first = max(0, moved[0] - 2)
    shown = ", ".join(map(str, order[first : first + _EXPERTS_NAMED]))
    shown = "…, " * (first > 0) + shown + ", …" * (first + _EXPERTS_NAMED < len(order))
    why = ": they were sorted as text, not by number" if order == sorted(numbers, key=str) else ""
    diagnosis = Diagnosis("expert-order", f"experts are in the order {shown}{why}")
    yield _Guess(diagnosis, stacked([theirs[n] for n in order]))


def _sample(values: Values) -> Numbers:
    return values.read(*_sampled(values.size)).copy()


def _sampled(size: int) -> tuple[int, int]:
    """From off the middle: first rows are often padding, and a head's first row never moves."""
    start = max(0, size - _SAMPLE) * 3 // 7
    return start, min(size, start + _SAMPLE)


def _samples(tensors: list[Values], step: int) -> Numbers:
    """A column for each tensor, with every `step`-th value of its sample. All have one size."""
    size = tensors[0].size
    start, stop = _sampled(size)

    def together(job: list[Range]) -> Numbers:
        whole = read_together([tensors[part.number] for part in job])
        return _finite(np.stack([values[start:stop:step] for values in whole]))

    if size <= SMALL and len(tensors) > _MANY:
        parts = ordered_map(together, jobs_of(Range(n, 0, size) for n in range(len(tensors))))
    else:
        parts = ordered_map(lambda values: _finite(_sample(values)[None, ::step]), tensors)
    return np.ascontiguousarray(np.concatenate([*parts]).T)


def _finite(values: Numbers) -> Numbers:
    with np.errstate(over="ignore"):
        return np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)


def _plausible(
    sample: Numbers, guess: Values, found: Difference | None, tolerance: Tolerance
) -> bool:
    tried = difference(sample, _sample(guess))
    typical = found.norm_a * math.sqrt(sample.size / found.count) if found else 0.0
    return tried.distance <= _SAMPLE_SLACK * tolerance.limit(tried) * max(tried.norm_b, typical)


def _holds(a: Values, guess: Values, found: Difference | None, tolerance: Tolerance) -> bool:
    parts = list(spans(a.size, span_of(a, guess)))
    if isinstance(guess, Transposed):
        parts = parts[:: -(-len(parts) // _TRANSPOSED_SPANS)]
    tried = measure_pair(a, guess, parts)
    # A guess that barely helps only tips a tensor that was at the edge of its tolerance.
    return tolerance.allows(tried) and (
        not found or tried.relative_error < found.relative_error / 2
    )
