"""An honest quant passes the order test, and a fault that the bound would hide does not."""

from itertools import combinations

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ggufscope.compare.tensors import order
from ggufscope.compare.tensors.proof import SLOPE_LIMITS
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
    inversions, errors, squares, *_ = order.row_sums(a, b)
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
    monkeypatch.setattr(order, "_LONGEST_ROW", longest)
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
    ("how", "test"),
    [
        ({"name": "model-AutoRound.gguf"}, "bound"),
        ({"keys": {"general.quantized_by": "GPTQ"}}, "bound"),
        ({"keys": {"general.name": "Hawq"}}, "order"),
    ],
)
def test_a_file_that_names_a_tuning_quantizer_is_held_to_the_bound(tmp_path, how, test):
    a = blob(FAULTS["1% noise"](SOURCE), Quant.Q4_0)
    found = between(tmp_path, a, blob(SOURCE, Quant.F32), **how)
    assert (found["test"], bool(found["fallback"])) == (test, test == "bound")
    assert found["status"] == ("retyped" if test == "bound" else "different")


def test_a_codebook_type_is_held_to_the_bound():
    found = judged(FAULTS["1% noise"](SOURCE), "IQ2_XS", SOURCE)
    assert (found.status, found.test, found.proof) == ("close", "bound", None)
    assert "IQ2_XS" in found.fallback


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
