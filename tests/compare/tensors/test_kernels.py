"""The compiled comparison against `gguf.dequantize` and float64, and against the numpy path."""

from dataclasses import asdict

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ggufscope.compare.tensors.measuring import Pair, measure_pairs, measure_span
from ggufscope.compare.tensors.order import OrderTest
from ggufscope.compare.tensors.tolerances import tolerance_for
from ggufscope.formats.ggml_types import tensor_type
from ggufscope.model.model import Model
from ggufscope.values.data import SPAN, Chunk, InMemory, Stored, stored
from ggufscope.values.sums import pair_sums
from tests.support.blocks import EDGES, Repeating, each_kind, random_bytes, reference, seeds
from tests.support.builder import Blob, File, Quant, blob, weights
from tests.support.paths import both_ways, with_kernels
from tests.support.planted import FAULTS, judged
from tests.support.running import cli


def held(values):
    return InMemory(values, values.shape)


def rounded(values, kind):
    return gguf.dequantize(gguf.quantize(values, kind), kind)


def assert_close(ours, theirs, share):
    ours, theirs = ({k: v for k, v in asdict(r).items() if v is not None} for r in (ours, theirs))
    assert ours == pytest.approx(theirs, rel=share)


@each_kind
@settings(max_examples=20)
@given(seeds, st.integers(1, 20), st.sampled_from(["finite", "edges", "any"]), st.booleans())
def test_differences_are_those_of_the_reference_values(path, kind, seed, rows, bytes_from, first):
    pool = {"finite": np.arange(60, dtype=np.uint8), "edges": EDGES, "any": None}[bytes_from]
    raw = random_bytes(kind, 256 * rows, seed, pool)
    model = Model.open(File({}, {"t": Blob([256, rows], kind, raw.tobytes())}).write(path))
    values = reference(raw, kind)
    with np.errstate(all="ignore"):
        near = values * (1 + weights(values.size, seed=seed))
    step = 1 if first else -1
    sides = (stored(model, model.tensors[0]), held(near))[::step]
    a, b = (values, near)[::step]
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[finite].astype(float), b[finite].astype(float)
    expected = [*map(np.linalg.norm, (a, b, a - b)), *(abs(v).max(initial=0) for v in (a - b, b))]
    for found in both_ways(lambda: measure_span(Pair(*sides), 0, values.size).difference):
        assert found.non_finite + found.shared_non_finite == values.size - a.size
        figures = [found.norm_a, found.norm_b, found.distance, found.largest, found.peak]
        assert figures == pytest.approx(expected, rel=1e-6, abs=0)


@given(st.integers(0, 4111), st.sampled_from([np.nan, np.inf, -np.inf]), st.integers(0, 1))
def test_one_non_finite_value_is_never_lost(place, value, side):
    pair = [weights(4112), weights(4112)]
    pair[side][place] = value
    with with_kernels():
        assert measure_span(Pair(*map(held, pair)), 0, 4112).difference.non_finite == 1


@given(seeds, st.integers(1, 9), st.sampled_from([7, 16, 48, 256, 2064, 4096]))
def test_each_row_has_its_own_sums(seed, rows, length):
    a, b = weights(length, rows, seed=seed), weights(length, rows, seed=seed // 2 + 1)
    expected = np.square([a, b, a - b], dtype=float).sum(axis=2)
    for sums in both_ways(lambda: pair_sums(Chunk(a.ravel()), Chunk(b.ravel()), length)):
        assert np.array(sums[:3]) == pytest.approx(expected, rel=2e-6)
        assert sums[3:] == (abs(a - b).max(), abs(b).max())


@pytest.mark.parametrize("kind", [Quant.Q8_0, Quant.Q5_1, Quant.Q4_0, Quant.MXFP4])
@pytest.mark.parametrize("fault", [None, *FAULTS])
@pytest.mark.parametrize("first", [True, False])
def test_the_verdict_and_its_cause_are_the_same(kind, fault, first):
    source = weights(96, 3000)
    sides = [
        (rounded(FAULTS[fault](source) if fault else source, kind), kind.name),
        (source, "F32"),
    ]
    a, b = sides if first else sides[::-1]
    plain, compiled = both_ways(lambda: judged(*a, *b, conversion=first))
    assert (compiled.status == "different") == bool(fault)
    assert (compiled.status, compiled.diagnosis) == (plain.status, plain.diagnosis)
    assert_close(compiled.proof, plain.proof, 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_tolerance_between_the_two_figures_gives_one_verdict(tmp_path, seed):
    source = weights(256, 256, seed=seed)
    paths = [
        File({}, {"t": blob(source, kind)}).write(tmp_path / f"{kind.name}.gguf")
        for kind in (Quant.Q4_0, Quant.F32)
    ]

    def result(tolerance):
        return cli("diff", *paths, "--json", "--tolerance", repr(tolerance)).json["tensors"]["t"]

    errors = both_ways(lambda: result(0.5)["relative_error"])
    assert errors[0] != errors[1]
    plain, compiled = both_ways(lambda: result(sum(errors) / 2)["status"])
    assert plain == compiled


def test_small_tensors_tested_together_come_out_as_each_alone(path):
    sources = [weights(32 * (1 + n % 2), 40, seed=n) for n in range(12)]
    made = [[*FAULTS.values(), np.copy][n % 5](source) for n, source in enumerate(sources)]
    tensors = {f"a{n}": blob(values, Quant.Q8_0) for n, values in enumerate(made)}
    tensors |= {f"b{n}": blob(values) for n, values in enumerate(sources)}
    model = Model.open(File({}, tensors).write(path))
    data = [stored(model, tensor) for tensor in model.tensors]

    def pair(a, b):
        names, row = (a.kind.name, b.kind.name), a.shape[-1]
        return Pair(a, b, OrderTest(*names, a.size, row, row, tolerance_for(*names)))

    pairs = [*map(pair, data, data[12:] + data[:12])]
    alone = [measure_span(one, 0, one.a.size).counts for one in pairs]
    assert {bool(one.inversions) for one in alone} == {True, False}
    for together, one in zip(measure_pairs(pairs, True), alone, strict=True):
        assert_close(together.counts, one, 1e-12)


def test_sums_stay_accurate_over_five_billion_values():
    source = 0.3 + weights(SPAN)
    raws = {kind: gguf.quantize(source, kind) for kind in (Quant.Q8_0, Quant.BF16)}
    a, b = (reference(raw, kind).astype(float) for kind, raw in raws.items())
    pair = [
        Stored(Repeating(raw.tobytes()), 0, (4800, SPAN), tensor_type(kind))
        for kind, raw in raws.items()
    ]
    with with_kernels():
        [(found, _)] = measure_pairs([Pair(*pair)], False)
    assert found.count > 5e9
    expected = [np.linalg.norm(values) * np.sqrt(4800) for values in (a, b, a - b)]
    assert [found.norm_a, found.norm_b, found.distance] == pytest.approx(expected, rel=1e-7)
