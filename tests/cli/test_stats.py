import csv

import gguf
import numpy as np
import pytest

from tests.support.builder import Blob, File, Quant, blob, hole, llama, weights
from tests.support.running import cli, process


def reference(values):
    x = np.concatenate([part.ravel() for part in values]).astype(np.float64)
    found = {"min": x.min(), "max": x.max(), "mean": x.mean(), "std": x.std()}
    return found | {"rms": np.sqrt(np.mean(x * x)), "zeros": (x == 0).sum(), "nan": 0, "inf": 0}


def assert_agrees(found, values):
    expected = reference(values)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-9)


def decoded(path):
    return {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}


def test_tensors_groups_and_total_agree_with_numpy(path):
    file = llama(2)
    file.tensors["blk.1.ffn_up.weight"] = blob(weights(1024, 1100), Quant.Q8_0)
    report, values = cli("stats", file.write(path), "--json").json, decoded(path)
    assert list(report["tensors"]) == list(values)
    for name, found in report["tensors"].items():
        assert_agrees(found, [values[name]])
    assert_agrees(report["groups"]["blk.1"], [v for n, v in values.items() if "blk.1" in n])
    assert_agrees(report["total"], values.values())


def test_shards_and_a_pipe_give_the_same(path, tmp_path):
    expected = cli("stats", llama().write(path), "--json").json["tensors"]
    shards = llama().write_shards(tmp_path, [5, 7])
    assert cli("stats", shards[1], "--json").json["tensors"] == expected
    assert process("stats", "-", "--json", input=path.read_bytes()).json["tensors"] == expected
    shards[1].unlink()
    assert "shards are missing" in cli("stats", shards[0]).err


@pytest.mark.parametrize("key", ["absmax", "max", "min", "rms"])
def test_an_infinity_sorts_first(path, key):
    File({}, {"large": blob([-9, 9]), "inf": blob([0.1, np.inf])}).write(path)
    assert list(cli("stats", path, "--sort", key, "--json").json["tensors"]) == ["inf", "large"]


def test_match_and_sort(path):
    values = {"a.10": [1, 2], "a.9": [-5, 0], "a.2": [np.nan, 3], "b": [9, 9]}
    File({}, {name: blob(row) for name, row in values.items()}).write(path)

    def order(key):
        return list(cli("stats", path, "--match", "^a", "--sort", key, "--json").json["tensors"])

    assert order("absmax") == ["a.9", "a.2", "a.10"]
    assert order("max") == ["a.2", "a.10", "a.9"]
    assert order("min") == ["a.9", "a.10", "a.2"]
    assert order("name") == ["a.2", "a.9", "a.10"]
    assert order("nan")[0] == "a.2"
    assert "1 NaN and 0 infinite, in a.2" in cli("stats", path).out
    assert "no tensor matches zzz" in cli("stats", path, "--match", "zzz").refusal


@pytest.mark.parametrize("factor", [0, 0.1, 10])
def test_a_tensor_far_from_its_role_is_pointed_out(path, factor):
    file = llama(4)
    assert cli("stats", file.write(path), "--json").json["outliers"] == []
    file.tensors["blk.2.ffn_up.weight"] = blob(weights(32, 64) * factor)
    [outlier] = cli("stats", file.write(path), "--json").json["outliers"]
    assert outlier["tensor"] == "blk.2.ffn_up.weight"
    assert outlier["rms"] / outlier["median_rms"] == pytest.approx(factor, rel=0.1)
    assert "Far from the same role" in cli("stats", path, "--markdown").out


def test_what_cannot_be_read_is_named_and_not_counted(path):
    tensors = {"good": blob(np.ones(8)), "odd": hole([256], Quant.Q8_K), "new": Blob([8], 77, 32)}
    tensors |= {"ragged": Blob([33], Quant.Q8_0, 68)}
    File({}, tensors | {"cut": hole([64]), "twin": Blob([8], 0, 32, offset=0)}).write(path)
    path.write_bytes(path.read_bytes()[:-40])
    result = cli("stats", path, "--json")
    assert (list(result.json["tensors"]), result.json["total"]["count"]) == (["good"], 8)
    words = {"odd": "Q8_K", "new": "TYPE_77", "ragged": "whole", "twin": "overlaps", "cut": "ends"}
    assert all(word in result.json["skipped"][name] for name, word in words.items())
    assert "5 tensors could not be measured" in result.err


@pytest.mark.models
@pytest.mark.parametrize("name", ["t5-small-Q4_K_M", "SmolLM2-135M-Instruct-Q4_K_M"])
def test_real_models_agree_with_numpy_and_have_no_outliers(models, name):
    path = models / "gguf" / f"{name}.gguf"
    report = cli("stats", path, "--json").json
    assert report["outliers"] == []
    for tensor, values in decoded(path).items():
        assert_agrees(report["tensors"][tensor], [values])


def test_csv_agrees_with_numpy_and_has_no_formula(path):
    file = llama()
    file.tensors["=1+1"] = blob([-3, 1])
    text = cli("stats", file.write(path), "--format", "csv").out
    rows = {row["tensor"]: row for row in csv.DictReader(text.splitlines())}
    assert len(rows) == len(file.tensors) and float(rows["'=1+1"]["min"]) == -3
    found = rows["output.weight"]
    expected = reference([decoded(path)["output.weight"]])
    assert {name: float(found[name]) for name in expected} == pytest.approx(expected)


def test_the_answer_comes_first_and_a_long_table_waits_for_full(path):
    file = llama(4)
    file.tensors["blk.3.ffn_norm.weight"] = blob([np.nan] + [1.0] * 31)
    text = cli("stats", file.write(path)).out
    assert "1 NaN" in text.splitlines()[2] and "blk.0.attn_q.weight" not in text
    for flags in ["--full"], ["--sort", "rms"], ["--markdown"], ["--match", "attn"]:
        assert "blk.0.attn_q.weight" in (text := cli("stats", path, *flags).out)
    assert "19 tensors, by --match" in text
