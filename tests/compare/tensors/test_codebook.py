"""IQ1 to IQ3: an honest quant passes, and faults that their wide bounds would hide do not."""

import functools

import gguf
import numpy as np
import pytest

from ggufscope.compare.tensors.codebook import CODEBOOKS
from ggufscope.values import data
from tests.support.builder import Blob, File, Quant, blob, weights
from tests.support.paths import both_ways
from tests.support.planted import COARSE_FAULTS, judged, noisy
from tests.support.quantizers import Ggml
from tests.support.running import cli

CAUSES = dict(zip(COARSE_FAULTS, ("wrong-row", "scaled", "other-weights"), strict=True))
each_type = pytest.mark.parametrize("name", CODEBOOKS)


@functools.cache
def made(name, rows=200):
    """Random blocks, their values, and a source that a quantizer could have made them from."""
    kind, random = Quant[name], np.random.default_rng(0)
    blocks = random.integers(0, 256, (2 * rows, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    if name == "IQ1_M":  # its F16 scale is the top nibbles of the last four words
        blocks[:, -7::2] = blocks[:, -7::2] & 0x0F | np.array([0, 0, 0, 0x20], np.uint8)
    else:
        blocks[:, :2] = np.array([2**-9], np.float16).view(np.uint8)
    levels = gguf.dequantize(blocks, kind).reshape(-1, 16)
    size = abs(levels).max(axis=1, keepdims=True) if "IQ1" in name else abs(levels) / 2
    source = levels + size * random.uniform(-0.44, 0.44, levels.shape).astype(np.float32)
    return blocks, levels.reshape(rows, 512), source.reshape(rows, 512)


def outcome(levels, name, source):
    found = judged(levels, name, source)
    return found.diagnosis.cause if found.diagnosis else found.status


@each_type
def test_a_sound_quant_passes_and_each_fault_is_named(name):
    _, levels, source = made(name)
    found = judged(levels, name, source)
    assert (found.status, found.test, found.proof) == ("close", "codebook", None)
    for fault, plant in COARSE_FAULTS.items():
        a, b = plant(levels, source)
        assert outcome(a, name, b) == CAUSES[fault]


@each_type
@pytest.mark.parametrize("factor", [0.6, 1.5])
def test_a_scale_too_small_or_too_large_is_named(name, factor):
    _, levels, source = made(name)
    assert outcome(levels * np.float32(factor), name, source) == "scaled"


@pytest.mark.llama
@each_type
@pytest.mark.parametrize("unevenness", [0, 1, 3])
def test_what_ggml_makes(name, unevenness):
    ggml, kind, source = Ggml(), Quant[name], weights(512, 48)
    importance = np.random.default_rng(0).lognormal(0, unevenness, 512).astype(np.float32)
    if not unevenness and not ggml.needs_importance(kind):
        importance = None
    for before in (Quant.F16, Quant.Q8_0):
        values = gguf.dequantize(gguf.quantize(source, before), before)
        levels = gguf.dequantize(ggml.quantize(values, kind, importance), kind)
        assert outcome(levels, name, source) == "close"
        assert judged(levels, name, values, before.name).ok
        for fault, plant in COARSE_FAULTS.items():
            a, b = plant(levels, source)
            assert outcome(a, name, b) == CAUSES[fault]


@pytest.mark.parametrize("name", ["IQ2_XXS", "IQ1_S"])
@pytest.mark.parametrize("other", [Quant.F16, Quant.Q8_0], ids=lambda kind: kind.name)
def test_two_files_in_either_order(tmp_path, name, other):
    blocks, _, source = made(name)
    a = File({}, {"t": Blob([512, 200], Quant[name], blocks.tobytes())}).write(tmp_path / "a.gguf")
    for factor, status in ((1, "retyped"), (2, "different")):
        b = File({}, {"t": blob(source * factor, other)}).write(tmp_path / "b.gguf")
        for paths, scale in (((a, b), "0.5"), ((b, a), "2.0")):
            found = cli("diff", *paths, "--values", "--json").json["tensors"]["t"]
            assert (found["status"], found["test"]) == (status, "codebook")
            assert factor == 1 or (found["cause"] == "scaled" and scale[:2] in found["diagnosis"])


@pytest.mark.parametrize("name", ["IQ3_S", "IQ1_M"])
@pytest.mark.parametrize("span", [30_000, 2**20])
def test_rows_are_counted_and_named_however_the_tensor_is_cut(monkeypatch, name, span):
    monkeypatch.setattr(data, "SPAN", span)
    _, levels, source = made(name)
    for rows in (levels[101:171][::-1], 0):
        wrong = levels.copy()
        wrong[101:171] = rows
        text = judged(wrong, name, source).diagnosis.text
        assert text == "70 rows hold other values; the first is row 101"


@each_type
@pytest.mark.parametrize(("columns", "factor"), [(512, 0.5), (512, 2), (256, 0)])
def test_one_row_is_judged_against_the_others(name, columns, factor):
    _, levels, source = made(name)
    levels = levels.copy()
    levels[101, :columns] *= factor
    assert judged(levels, name, source).diagnosis.text.startswith("row 101 holds")


def test_misplaced_rows_are_found_among_rows_that_resemble_each_other():
    _, levels, source = made("IQ1_S")
    source = source.copy()
    other = source[102] * np.linalg.norm(source[101]) / np.linalg.norm(source[102])
    source[101] = 0.65 * source[101] + 0.76 * other
    assert judged(levels, "IQ1_S", source).diagnosis.text == "row 101 holds other values"


@pytest.mark.parametrize(
    ("name", "allowed"), [("IQ3_S", 0), ("IQ2_S", 0), ("IQ3_XXS", 1), ("IQ2_XS", 1), ("IQ2_XXS", 1)]
)
def test_only_parity_explains_a_wrong_sign(name, allowed):
    _, levels, source = made(name)
    for flips in (1, 2):
        changed = source.copy()
        changed[0, :flips] *= -1
        assert outcome(levels, name, changed) == ("other-weights" if flips > allowed else "close")


def test_a_sign_that_q8_0_would_lose_is_passed_over():
    _, levels, source = made("IQ3_S")
    for share, expected in ((1 / 260, "close"), (1 / 100, "other-weights")):
        changed = source.copy()
        changed[0, 0] = -np.sign(levels[0, 0]) * share * abs(source[0, 1:32]).max()
        assert outcome(levels, "IQ3_S", changed) == expected


def test_error_that_keeps_every_sign_is_judged_by_what_the_type_achieves():
    _, levels, _ = made("IQ3_S")
    change = np.random.default_rng(1).choice([-1, 1], levels.shape).astype(np.float32)
    found = [outcome(levels, "IQ3_S", levels * (1 + n * change)) for n in (0.2, 0.275, 0.4)]
    assert found == ["close", "unverified", "other-weights"]


def test_what_cannot_be_told_is_unverified_with_the_reason():
    _, levels, source = made("IQ1_S")
    coarse = gguf.dequantize(gguf.quantize(source, Quant.Q4_0), Quant.Q4_0)
    uneven = source.copy()
    uneven[:, 0] = levels[:, 0] * 100
    for found, words in (
        (judged(levels[:4], "IQ1_S", source[:4]), "too few rows"),
        (judged(levels / 1e6, "IQ1_S", source / 1e6), "too small"),
        (judged(levels, "IQ1_S", coarse, "Q4_0"), "too coarse"),
        (judged(levels, "IQ1_S", uneven), "imatrix"),
    ):
        assert (found.status, found.ok) == ("unverified", False)
        assert words in found.reason


def test_unrelated_weights_differ_even_where_only_the_bound_applies():
    _, levels, source = made("IQ2_S")
    assert outcome(levels, "IQ2_S", np.roll(source, 1, axis=0)) == "other-weights"
    assert judged(levels, "IQ2_S", source[::-1].copy(), "Q4_0").status == "different"


@pytest.mark.parametrize("name", ["IQ2_XS", "IQ1_M"])
def test_the_extra_changes_no_verdict(name):
    _, levels, source = made(name)
    for values in (source, noisy(source, 0.3)):
        plain, compiled = both_ways(functools.partial(judged, levels, name, values))
        assert (plain.status, plain.diagnosis) == (compiled.status, compiled.diagnosis)
