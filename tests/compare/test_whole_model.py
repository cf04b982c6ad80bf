"""The one figure for a model, the rows of its CSV, and models of very many tensors."""

import csv

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.compare.tensors import diagnosis
from ggufscope.compare.tensors.distance import difference
from tests.support.builder import File, Quant, blob, llama, weights
from tests.support.running import cli
from tests.support.tokenized import byte_pairs


def stock_values(path):
    tensors = gguf.GGUFReader(path).tensors
    return {t.name: gguf.dequantize(t.data, t.tensor_type).astype(np.float64) for t in tensors}


def written(folder, *sides):
    files = (File({}, {name: blob(values) for name, values in side.items()}) for side in sides)
    return [file.write(folder / f"{n}.gguf") for n, file in enumerate(files)]


def test_the_error_of_the_whole_model_counts_equal_tensors_too(tmp_path):
    quant = llama()
    for name, kind in ("blk.0.ffn_up.weight", Quant.Q4_0), ("output.weight", Quant.Q8_0):
        old = quant.tensors[name]
        quant.tensors[name] = blob(np.frombuffer(old.data, "f").reshape(old.dims[::-1]), kind)
    paths = quant.write(tmp_path / "a.gguf"), llama().write(tmp_path / "b.gguf")
    a, b = (np.concatenate([v.ravel() for v in stock_values(path).values()]) for path in paths)
    error = np.linalg.norm(a - b) / np.linalg.norm(b)
    report = cli("diff", *paths, "--values", "--json").json
    assert report["relative_error"] == pytest.approx(error, rel=1e-5)
    assert report["worst_tensor"] == "blk.0.ffn_up.weight"
    shown = " ".join(cli("diff", *paths, "--values").out.split())
    assert f"{error:.2%} over all of them; worst is blk.0.ffn_up.weight" in shown
    for flags, expected in (["--no-values"], None), ([], 0):
        report = cli("diff", paths[1], paths[1], "--json", *flags).json
        assert (report["relative_error"], report["worst_tensor"]) == (expected, None)


def test_csv_has_a_row_for_each_thing_and_no_formula(tmp_path):
    one = weights(32)
    paths = written(tmp_path, {"=1+1": 2 * one, "same": one}, {"=1+1": one, "same": one})
    result = cli("diff", *paths, "--values", "--format", "csv")
    wrong, same = csv.DictReader(result.out.splitlines())
    assert (result.code, wrong["name"], wrong["verdict"]) == (1, "'=1+1", "differs")
    assert (float(wrong["relative_error"]), wrong["cause"]) == (pytest.approx(1), "scaled")
    assert (same["kind"], same["verdict"], same["status"]) == ("tensor", "matches", "equal")
    pair = byte_pairs()
    pair.keys["add_bos_token"] = True
    rows = csv.DictReader(pair.diff(tmp_path, "--format", "csv").out.splitlines())
    faults = [(row["kind"], row["name"]) for row in rows if row["verdict"] != "matches"]
    assert faults == [("tokenizer", "tokenizer.ggml.add_bos_token")]


VALUE = st.floats(width=32) | st.sampled_from([0.0, 1.0])


@given(st.lists(st.lists(st.tuples(VALUE, VALUE), min_size=1, max_size=4), min_size=1, max_size=6))
def test_small_tensors_measured_together_are_as_each_alone(tmp_path, tensors):
    sides = [{f"t{n}": np.float32(t)[:, side] for n, t in enumerate(tensors)} for side in (0, 1)]
    report = cli("diff", *written(tmp_path, *sides), "--values", "--json").json
    for name, found in report["tensors"].items():
        alone = difference(sides[0][name], sides[1][name])
        for field in "relative_error", "max_error":
            assert float(found[field]) == pytest.approx(getattr(alone, field), rel=1e-5)
        assert found["cosine"] == pytest.approx(alone.cosine, abs=1e-5)


def test_a_swap_is_found_among_many_with_the_thinnest_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(diagnosis, "_MOST_KEPT", 0)
    right = {f"t{n}": 1 + weights(32, 8, seed=n) / 100 for n in range(600)}
    right["t0"][:] = np.nan
    paths = written(tmp_path, right | {"t7": right["t599"], "t599": right["t7"]}, right)
    report = cli("diff", *paths, "--values", "--json").json
    assert {name: t["diagnosis"] for name, t in report["tensors"].items() if not t["ok"]} == {
        "t7": "swapped with t599",
        "t599": "swapped with t7",
    }
