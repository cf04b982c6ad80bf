"""The compiled kernels against `gguf.dequantize`, and against exact sums."""

import math
from fractions import Fraction

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.formats.ggml_types import tensor_type
from ggufscope.model.model import Model
from ggufscope.values import fast
from ggufscope.values.data import SPAN, Stored, stored
from ggufscope.values.decode import decode
from ggufscope.values.statistics import measure, measure_all
from tests.support.blocks import EDGES, Repeating, each_kind, random_bytes, reference, seeds
from tests.support.builder import Blob, File, Quant, blob, weights
from tests.support.paths import both_ways, with_kernels
from tests.support.running import process


def assert_same_bits(ours, theirs):
    """A NaN's payload is the processor's choice."""
    assert np.array_equal(np.isnan(ours), np.isnan(theirs))
    assert ours[~np.isnan(ours)].tobytes() == theirs[~np.isnan(theirs)].tobytes()


@each_kind
@given(seeds, st.integers(1, 20), st.booleans())
def test_a_decoder_gives_the_bits_that_gguf_does(kind, seed, steps, edges):
    count = steps * max(16, gguf.GGML_QUANT_SIZES[kind][0])
    raw = random_bytes(kind, count, seed, EDGES if edges else None)
    out = np.full(count + 16, 7, np.float32)
    with with_kernels():
        fast.kernel("decode")(fast.decoder(kind.name), raw, out[:count])
    assert_same_bits(out[:count], reference(raw, kind))
    assert (out[count:] == 7).all()


@pytest.mark.parametrize("kind", [Quant.F16, Quant.BF16])
@pytest.mark.parametrize("order", ["little", "big"])
def test_every_16_bit_float(kind, order):
    words = np.arange(2**16, dtype="<u2")
    raw = (words if order == "little" else words.byteswap()).view(np.uint8)
    with with_kernels():
        ours = decode(raw, tensor_type(kind), order)
    assert_same_bits(ours, reference(words.view(np.uint8), kind))


def test_every_f16_on_a_processor_that_cannot_convert_them(path, tmp_path):
    pytest.importorskip("numba")
    raw = np.arange(2**16, dtype="<u2").view(np.uint8)
    File({}, {"t": Blob([2**16], Quant.F16, raw.tobytes())}).write(path)
    plain = {fast.SWITCH: "1", "NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    result = process("tensor", path, "t", "--npy", tmp_path / "t.npy", env=plain)
    assert (result.code, result.err) == (0, "")
    assert list(tmp_path.rglob("decoders.f16*"))
    assert_same_bits(np.load(tmp_path / "t.npy"), reference(raw, Quant.F16))


@each_kind
@given(seeds, st.integers(1, 40), st.sampled_from(["finite", "edges", "any"]))
def test_statistics_are_those_of_the_reference_values(path, kind, seed, rows, bytes_from):
    pool = {"finite": np.arange(60, dtype=np.uint8), "edges": EDGES, "any": None}[bytes_from]
    raw = random_bytes(kind, 256 * rows, seed, pool)
    model = Model.open(File({}, {"t": Blob([256, rows], kind, raw.tobytes())}).write(path))
    values = reference(raw, kind)
    finite = values[np.isfinite(values)].astype(np.float64)
    counts = np.isnan(values).sum(), np.isinf(values).sum(), (values == 0).sum()
    for [found] in both_ways(lambda: measure_all([stored(model, model.tensors[0])], 1)):
        assert (found.nan, found.inf, found.zeros) == counts
        if finite.size:
            assert (found.min, found.max) == (finite.min(), finite.max())
            assert abs(found.sum - math.fsum(finite)) <= 1e-13 * np.abs(finite).sum()
            assert found.std == pytest.approx(finite.std(), rel=1e-9, abs=0)


@given(st.integers(0, 4111), st.sampled_from([np.nan, np.inf, -np.inf]))
def test_one_non_finite_value_is_never_lost(place, value):
    values = weights(4112)
    values[place] = value
    plain, compiled = both_ways(lambda: measure(values))
    assert plain == compiled
    assert compiled.finite == 4111


def test_small_tensors_measured_together_come_out_as_each_alone(path):
    tensors = {
        f"t{n}": blob(weights(32, n + 1), Quant.Q8_0 if n % 3 else Quant.F16) for n in range(40)
    }
    tensors |= {"flat": blob(np.full(5, 0.1)), "nan": blob([1, np.nan]), "big": blob(weights(9000))}
    tensors |= {
        "a": blob(1e4 + weights(7)),
        "ints": Blob([2], Quant.I8, b"\x01\xfe"),
        "b": blob([3]),
    }
    model = Model.open(File({}, tensors).write(path))
    data = [stored(model, tensor) for tensor in model.tensors]
    for results in both_ways(lambda: measure_all(data)):
        for one, found in zip(data, results, strict=True):
            values = one.read(0, one.size).astype(np.float64)
            assert (found.min, found.max) == (np.nanmin(values), np.nanmax(values))
            assert (found.zeros, found.nan) == ((values == 0).sum(), np.isnan(values).sum())
            assert (found.sum, found.std) == pytest.approx((np.nansum(values), np.nanstd(values)))


def test_sums_stay_accurate_over_five_billion_values():
    raw = gguf.quantize(0.3 + weights(SPAN), Quant.Q8_0)
    levels, counts = np.unique(reference(raw, Quant.Q8_0), return_counts=True)
    pairs = [(Fraction(float(x)), int(n)) for x, n in zip(levels, counts, strict=True)]
    mean = sum(x * n for x, n in pairs) / SPAN
    variance = sum((x - mean) ** 2 * n for x, n in pairs) / SPAN
    data = Stored(Repeating(raw.tobytes()), 0, (4800, SPAN), tensor_type(Quant.Q8_0))
    with with_kernels():
        [found] = measure_all([data])
    assert found.count > 5e9
    assert (found.mean, found.std) == pytest.approx((mean, math.sqrt(variance)), rel=1e-12)
