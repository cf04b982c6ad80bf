"""An honest quant passes the order test, and a fault that the bound would hide does not."""

from itertools import combinations

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ggufscope.compare.tensors import pairs
from ggufscope.compare.tensors.order import SLOPE_LIMITS, row_sums
from ggufscope.values import data
from tests.support.builder import File, Quant, blob, weights
from tests.support.checkpoints import decoder
from tests.support.planted import FAULTS, WRONG_ROW, judged
from tests.support.quantizers import Ggml
from tests.support.running import cli

SOURCE = weights(256, 256)
CAUSES = dict(zip(FAULTS, ("other-weights", "scaled", "wrong-row", "wrong-row"), strict=True))
OUTPUT = "output.weight"


def rounded(values, name):
    return gguf.dequantize(gguf.quantize(values, Quant[name]), Quant[name])


def tuned(fault):
    pair = decoder()
    pair.type = Quant.Q4_0
    source = pair.add("lm_head.weight", OUTPUT, (1024, 32))
    pair.converted[OUTPUT] = FAULTS[fault](source)
    return pair


def between(folder, a, b, *flags, name="a.gguf", keys=None):
    paths = [
        File({"general.architecture": "llama", **(keys or {})}, {OUTPUT: tensor}).write(folder / n)
        for n, tensor in ((name, a), ("b.gguf", b))
    ]
    return cli("diff", *paths, "--values", "--json", *flags).json["tensors"][OUTPUT]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(0, 4))
def test_inversions_are_those_of_the_definition(seed, changes):
    random = np.random.default_rng(seed)
    b = random.integers(-9, 9, (3, 32)).astype(np.float32)
    a = b // 3
    a.flat[random.integers(0, a.size, changes)] += 1
    expected = [
        any((x[i] - x[j]) * (y[i] - y[j]) < 0 for i, j in combinations(range(16), 2))
        for x, y in zip(a.reshape(-1, 16), b.reshape(-1, 16), strict=True)
    ]
    inversions, errors, squares, *_ = row_sums(a, b)
    assert inversions.tolist() == np.reshape(expected, (3, 2)).sum(axis=1).tolist()
    assert [errors.tolist(), squares.tolist()] == [(v**2).sum(axis=1).tolist() for v in (a - b, b)]


@pytest.mark.llama
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", SLOPE_LIMITS)
def test_every_rounding_type_of_ggml(name, weighted):
    importance = np.exp(20 * weights(256)) if weighted else None

    def compared(values):
        raw = Ggml().quantize(values, Quant[name], importance)
        return judged(gguf.dequantize(raw, Quant[name]), name, SOURCE)

    for before in ("F32", "F16", "BF16", "Q8_0"):
        found = compared(rounded(SOURCE, before).astype(np.float32))
        assert (found.status, found.test) == ("close", "order")
    assert {
        fault: compared(plant(SOURCE)).diagnosis.cause for fault, plant in FAULTS.items()
    } == CAUSES


@pytest.mark.parametrize("fault", FAULTS)
def test_a_small_fault_fails_that_tensor_alone_until_a_tolerance_allows_it(tmp_path, fault):
    pair = tuned(fault)
    [(name, found)] = pair.failures(tmp_path).items()
    assert (name, found["test"], found["cause"]) == (OUTPUT, "order", CAUSES[fault])
    assert found["relative_error"] < found["tolerance"]
    allowed = pair.diff(tmp_path, "--json", "--tolerance", "20%").json["tensors"][OUTPUT]
    assert (allowed["ok"], allowed["test"], allowed["proof"]) == (True, "tolerance", None)


@pytest.mark.parametrize("span", [100, 1000, 2**20])
@pytest.mark.parametrize("longest", [64, 2**19])
def test_the_row_is_named_however_the_tensor_is_cut(monkeypatch, span, longest):
    monkeypatch.setattr(data, "SPAN", span)
    monkeypatch.setattr(pairs, "_LONGEST_ROW", longest)
    source = weights(96, 20, 3)
    wrong = FAULTS["zero row"](source.reshape(-1, 96)).reshape(source.shape)
    proof = judged(rounded(wrong, "Q4_0"), "Q4_0", source).proof
    assert (proof.fault, proof.worst_row) == ("row", WRONG_ROW)


@pytest.mark.parametrize("other", [Quant.F16, Quant.Q8_0, Quant.Q5_1], ids=lambda kind: kind.name)
def test_two_ggufs_in_either_order(tmp_path, other):
    b = blob(SOURCE, other)
    for factor, status in ((1, "retyped"), (1.04, "different")):
        a = blob(SOURCE * np.float32(factor), Quant.Q4_0)
        for pair, slope in (((a, b), factor), ((b, a), 1 / factor)):
            found = between(tmp_path, *pair)
            assert (found["status"], found["test"]) == (status, "order")
            assert found["proof"]["slope"] == pytest.approx(slope, abs=0.005)


@pytest.mark.parametrize(
    ("how", "named"),
    [
        ({"name": "model-AWQ-Q4_0.gguf"}, "AWQ"),
        ({"name": "model-AutoRound.gguf"}, "AutoRound"),
        ({"keys": {"general.quantized_by": "GPTQ"}}, "GPTQ"),
        ({"keys": {"general.name": "Hawq"}}, None),
    ],
)
def test_a_name_never_lets_other_weights_pass(tmp_path, how, named):
    def result(values):
        return between(tmp_path, blob(values, Quant.Q4_0), blob(SOURCE, Quant.F32), **how)

    noisy = FAULTS["1% noise"](SOURCE)
    found = result(noisy)
    assert (found["test"], found["status"]) == ("order", "unverified" if named else "different")
    assert not named or named in found["reason"]
    assert result(SOURCE)["status"] == "retyped"
    for wrong in (SOURCE * np.float32(1.04), FAULTS["zero row"](noisy), noisy[::-1]):
        assert result(wrong)["status"] == "different"


def swapped_in(levels, source, row):
    """Changes a source by a hair, so that one group of that row is out of order."""
    order = np.argsort(source[row, :16])
    step = np.flatnonzero(np.diff(levels[row, order]))[0]
    low, high = order[step : step + 2]
    source[row, [low, high]] = source[row, [high, low]]


def test_one_inversion_fails():
    levels, source = rounded(SOURCE, "Q4_0"), SOURCE.copy()
    swapped_in(levels, source, 5)
    found = judged(levels, "Q4_0", source)
    assert (found.proof.inversions, found.proof.first_inverted_row) == (1, 5)
    assert found.status == "different"


@pytest.mark.parametrize(("factor", "ok"), [(1.05, True), (1.08, False)])
def test_a_row_may_have_three_times_the_bound(factor, ok):
    source = weights(256, 2048)
    levels = rounded(source, "Q8_0")
    levels[WRONG_ROW] *= factor
    found = judged(levels, "Q8_0", source)
    assert (found.ok, found.proof.row_limit) == (ok, pytest.approx(0.06))
    assert (found.proof.worst_row, found.proof.fault) == (WRONG_ROW, None if ok else "row")


@pytest.mark.parametrize(("factor", "ok"), [(1.006, True), (1.014, False), (0.986, False)])
def test_the_slope_may_be_one_percent_off(factor, ok):
    assert judged(rounded(SOURCE * np.float32(factor), "Q8_0"), "Q8_0", SOURCE).ok == ok


def test_two_quants_of_one_type_differ_though_both_are_sound():
    a, b = rounded(SOURCE, "Q4_0"), rounded(rounded(SOURCE, "Q8_0"), "Q4_0")
    found = judged(a, "Q4_0", b, "Q4_0", conversion=False)
    assert (found.status, found.proof.fault) == ("different", None)


def test_underflow_never_explains_a_tensor_of_zeros():
    assert judged(SOURCE * 0, "Q8_0", SOURCE / 1e5).diagnosis.cause == "zeros"


def test_a_row_of_zeros_fails_in_the_coarsest_types():
    levels = FAULTS["zero row"](rounded(SOURCE, "Q4_0"))
    assert judged(levels, "Q2_K", SOURCE).proof.fault == "row"


LARGE = weights(512, 4200)


@pytest.mark.parametrize("name", ["Q8_0", "Q5_0", "Q4_0"])
def test_a_sample_tells_a_sound_quant_from_weights_one_percent_away(name):
    levels = rounded(LARGE, name)
    sound, other = (judged(levels, name, source) for source in (LARGE, FAULTS["1% noise"](LARGE)))
    assert sound.ok and sound.proof.groups < LARGE.size / 16 / 20
    assert other.diagnosis.cause == "other-weights"


@pytest.mark.parametrize("row", [1, 2047, 2048, 4199])
def test_a_row_outside_the_sample_still_counts(row):
    levels = rounded(LARGE, "Q4_0")
    near, zero = LARGE.copy(), levels.copy()
    near[row] += weights(512, seed=1) / 6
    zero[row] = 0
    for found in (judged(levels, "Q4_0", near), judged(zero, "Q4_0", LARGE)):
        assert (found.status, found.proof.worst_row) == ("different", row)


def test_a_zero_row_does_not_hide_behind_a_dropped_outlier():
    levels, source = rounded(LARGE, "Q4_1"), LARGE.copy()
    source[3, 7], levels[3, 7] = 9, levels[3, :32].max()
    assert judged(levels, "Q4_1", LARGE + (source - LARGE) / 9).proof.fault is None
    levels[5] /= 8
    assert judged(levels, "Q4_1", source).proof.worst_row == 5


def test_one_expert_of_other_weights_is_in_the_sample():
    source = weights(256, 128, 160)
    levels = rounded(source, "Q8_0")
    source[101] = FAULTS["1% noise"](source[101])
    source[100:102, 5] *= np.float32(1.03)  # so that the worst row is in order
    source[101, 5] = levels[101, 5]
    assert judged(levels, "Q8_0", source).proof.first_inverted_row // 128 == 101


def test_a_source_scaled_in_f16_is_tested_too():
    source = SOURCE.astype(np.float16)
    levels = rounded((source * np.float16(0.3)).astype(np.float32), "Q4_0")
    exact = source.astype(np.float32) * np.float32(np.float16(0.3))
    assert judged(levels, "Q4_0", exact, rounding=1e-3).ok
    assert not judged(levels, "Q4_0", FAULTS["1% noise"](exact), rounding=1e-3).ok


@pytest.mark.parametrize("value", [np.nan, 1e20])
def test_a_quant_that_cannot_be_tested_is_unverified(value):
    levels, source = rounded(SOURCE, "Q4_0"), SOURCE.copy()
    levels[0, 0] = source[0, 0] = value
    found = judged(levels, "Q4_0", source)
    assert (found.status, found.test) == ("unverified", "bound")
    assert "NaN" in found.reason


def test_one_wrong_value_does_not_hide_in_a_ternary_tensor():
    source = np.sign(weights(4096, 1100))
    levels = source.copy()
    levels[0, 0] = 1.0004 * source[0, 0]
    assert judged(levels, "TQ2_0", source).ok
    levels[0, 0] = 0
    found = judged(levels, "TQ2_0", source)
    assert found.difference.relative_error < found.tolerance and found.status == "different"


@pytest.mark.parametrize(
    ("shape", "conversion", "status"),
    [
        ((1, 4, 32), False, "reshaped"),
        ((4, 32, 1), False, "reshaped"),
        ((1, 4, 32), True, "equal"),
        ((4, 1, 32), True, "equal"),
        ((2, 4, 32), True, "reshaped"),
        ((4, 32, 2), True, "reshaped"),
        ((2, 2, 32), True, "reshaped"),
        ((2, 4, 32), False, "reshaped"),
    ],
)
def test_an_extra_axis_counts_unless_a_conversion_drops_it(shape, conversion, status):
    plain = weights(32, 4)
    sides = [(np.resize(plain, shape), "F32"), (plain, "F32")]
    for a, b in (sides, sides[::-1]):
        assert judged(*a, *b, conversion=conversion).status == status


def test_an_outlier_that_an_imatrix_lets_go_is_no_wrong_row():
    source = SOURCE.copy()
    levels = rounded(source, "Q4_1")
    source[3, 7], levels[3, 7] = 1.5, levels[3, :32].max()
    assert np.linalg.norm((levels - source)[3]) > 0.8 * np.linalg.norm(source[3])
    assert judged(levels, "Q4_1", source).ok


def test_a_quant_of_a_coarser_quant_is_named():
    twice = rounded(rounded(SOURCE, "Q4_0"), "Q8_0")
    assert judged(twice, "Q8_0", SOURCE).diagnosis.cause == "requantized"


@pytest.mark.parametrize("name", ["Q4_0", "Q4_1", "Q8_0", "MXFP4"])
def test_tiny_tensors_and_empty_rows_pass(name):
    for seed in range(30):
        source = weights(32, 1 + seed % 4, seed=seed)
        source[1:2], source[2:3] = 0, source[2:3] * 1e-7
        assert judged(rounded(source, name), name, source).ok
