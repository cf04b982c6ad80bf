"""`diff` between two GGUFs. tests/compare/ has the tests against checkpoints."""

import gguf
import numpy as np
import pytest

from ggufscope.values import data
from tests.support.builder import (
    File,
    Quant,
    Type,
    array,
    blob,
    f32,
    hole,
    i32,
    llama,
    strings,
    u32,
    weights,
)
from tests.support.running import cli, process

UP = "blk.0.ffn_up.weight"
TEMPLATE = "tokenizer.chat_template"


@pytest.fixture
def diff(tmp_path):
    def run(a, b, *flags):
        return cli("diff", a.write(tmp_path / "a.gguf"), b.write(tmp_path / "b.gguf"), *flags)

    return run


def changed(keys=(), tensors=()):
    file = llama()
    file.keys.update(keys)
    file.tensors.update(tensors)
    return file


def values_of(name):
    tensor = llama().tensors[name]
    return np.frombuffer(tensor.data, np.float32).reshape(tensor.dims[::-1]).copy()


def failures(result):
    return {name: found for name, found in result.json["tensors"].items() if not found["ok"]}


def test_order_offsets_and_sharding_make_no_difference(path, tmp_path, monkeypatch):
    file = changed({"x": f32(np.nan), "y": array(Type.FLOAT32, [np.nan])})
    backwards = File(dict(reversed(file.keys.items())), dict(reversed(file.tensors.items())))
    shard = backwards.write_shards(tmp_path, [0, 5, 7])[1]
    monkeypatch.setattr(data, "decode", None)  # identical bytes need no decoding
    result = cli("diff", file.write(path), shard, "--values", "--json")
    assert (result.code, result.json["keys"]) == (0, {})
    figures = {(t["relative_error"], t["cosine"]) for t in result.json["tensors"].values()}
    assert figures == {(0, 1)}


def test_keys_added_removed_changed_and_retyped(diff):
    a = changed({"old": "x", "llama.block_count": i32(1), "llama.rope.freq_base": f32(5e5)})
    b = changed({"new": u32(1)})
    result = diff(a, b, "--json")
    assert (result.code, failures(result)) == (1, {})
    assert {key: found["status"] for key, found in result.json["keys"].items()} == {
        "old": "only-a",
        "new": "only-b",
        "llama.block_count": "retyped",
        "llama.rope.freq_base": "changed",
    }
    assert "1 (i32) 1 (u32)" in " ".join(diff(a, b).out.split())
    ignoring = diff(a, b, "--ignore", "^llama", "--ignore", "old|new", "--json")
    assert (ignoring.code, len(ignoring.json["ignored_keys"])) == (0, 4)


def test_long_strings_are_shown_where_they_part(diff):
    out = diff(changed({"k": "x" * 200 + "one"}), changed({"k": "x" * 200 + "two"})).out
    assert 'xone"' in out and 'xtwo"' in out


def test_changed_tokens_are_given_by_id(diff):
    a, b = (changed({"tokenizer.ggml.tokens": strings(t)}) for t in ("abc", ["a", "X", "c", "d"]))
    items = diff(a, b, "--json").json["keys"]["tokenizer.ggml.tokens"]["items"]
    assert items == [{"index": 1, "a": "b", "b": "X"}, {"index": 3, "a": None, "b": "d"}]
    retyped = changed({"tokenizer.ggml.token_type": array(Type.INT32, [2, 3, 1] + [6] * 256)})
    assert '2 3 1 "</s>"' in " ".join(diff(llama(), retyped).out.split())


@pytest.mark.parametrize("between", ["\n", ""])
def test_template_diff_shows_only_the_part_that_changed(diff, between):
    lines = [f"{{% if part{n} %}}text" for n in range(20)]
    a, b = (between.join(lines).replace("part9", word) for word in ("user", "human"))
    out = diff(changed({TEMPLATE: a}), changed({TEMPLATE: b})).out
    assert "\n-{% if user %}text" in out and "\n+{% if human %}text" in out
    assert "part1 " not in out


def test_one_changed_value_is_found_unless_values_are_waived(diff, monkeypatch):
    monkeypatch.setattr(data, "SPAN", 256)
    values = values_of(UP)
    values[40, 3] += 0.5
    other = changed(tensors={UP: blob(values)})
    waived = diff(other, llama(), "--no-values")
    assert waived.code == 0 and "not compared; leave out --no-values" in waived.out
    result = diff(other, llama(), "--json")
    [(name, found)] = failures(result).items()
    assert (result.code, name, found["cause"]) == (1, UP, "unknown")
    assert found["max_error"] == pytest.approx(0.5)
    assert found["relative_error"] == pytest.approx(0.5 / np.linalg.norm(values_of(UP)))


def test_another_type_is_a_difference_until_a_tolerance_allows_it(diff):
    b = values_of(UP)
    a = gguf.dequantize(gguf.quantize(b, Quant.Q8_0), Quant.Q8_0)
    other = changed(tensors={UP: blob(b, Quant.Q8_0)})
    assert "Q8_0 [32, 64] in A, F32 [32, 64] in B" in diff(other, llama(), "--no-values").out
    result = diff(other, llama(), "--values", "--json")
    found, norm = failures(result)[UP], np.linalg.norm
    assert (result.code, found["status"], found["diagnosis"]) == (1, "retyped", None)
    assert found["relative_error"] == pytest.approx(norm(a - b) / norm(b), rel=1e-5)
    assert found["cosine"] == pytest.approx((a * b).sum() / norm(a) / norm(b), rel=1e-6)
    assert (
        next(iter(result.json["tensors"])) == result.json["by_type"]["Q8_0 / F32"]["worst_tensor"]
    )
    assert result.json["by_role"]["blk.*.ffn_up.weight"]["worst"] == found["relative_error"]
    assert [diff(other, llama(), "--tolerance", bound).code for bound in (0.01, 0.001)] == [0, 1]


def test_missing_and_reshaped_tensors(diff):
    other = changed(tensors={UP: blob(values_of(UP).T), "extra": blob(weights(4))})
    del other.tensors["output.weight"]
    found = failures(diff(other, llama(), "--values", "--json"))
    statuses = {UP: "reshaped", "extra": "only-a", "output.weight": "only-b"}
    assert {name: tensor["status"] for name, tensor in found.items()} == statuses
    assert found[UP]["cause"] == "transposed"


def test_rope_permuted_rows_are_recognized_either_way_round(diff):
    names = ("blk.0.attn_q.weight", "blk.0.attn_k.weight")
    order = [0, 4, 1, 5, 2, 6, 3, 7]
    moved = {n: blob(values_of(n).reshape(-1, 8, 32)[:, order].reshape(-1, 32)) for n in names}
    for pair, side in (
        ((llama(), changed(tensors=moved)), "B"),
        ((changed(tensors=moved), llama()), "A"),
    ):
        found = failures(diff(*pair, "--values", "--json"))
        assert set(found) == set(names)
        assert all(f"same rows, rope-permuted in {side}" in t["diagnosis"] for t in found.values())


def test_an_undecodable_type_never_counts_as_equal(diff):
    file = changed(tensors={"odd": hole([256], Quant.Q8_K)})
    result = diff(file, file, "--values")
    assert result.code == 1
    assert "Q8_K cannot be decoded" in result.out and "not everything could be" in result.out


def test_a_cut_file_is_not_the_same_as_a_whole_one(path, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(llama().write(path).read_bytes()[:-100])
    result = cli("diff", tmp_path / "cut.gguf", path, "--json")
    assert (result.code, len(result.json["problems"])) == (1, 1)


def test_one_side_from_a_pipe(path, tmp_path):
    other = changed(tensors={UP: blob(values_of(UP) * 2)}).write(tmp_path / "other.gguf")
    result = process("diff", "-", llama().write(path), "--values", input=other.read_bytes())
    assert result.code == 1 and "scaled by a constant, 2." in result.out


@pytest.mark.parametrize(
    "flags", [("--tolerance", "nan"), ("--tolerance", "-1"), ("--ignore", "("), ("--match", "zzz")]
)
def test_bad_flags(diff, flags):
    assert flags[1] in diff(llama(), llama(), *flags).refusal


@pytest.mark.models
def test_smollm2_q4_k_m_against_f16(models):
    paths = (models / f"gguf/SmolLM2-135M-Instruct-{kind}.gguf" for kind in ("Q4_K_M", "F16"))
    tensors = cli("diff", *paths, "--values", "--json").json["tensors"]
    assert sum(found["relative_error"] is not None for found in tensors.values()) == 272
    name, worst = next(iter(tensors.items()))
    assert (name, round(worst["relative_error"], 4)) == ("blk.15.ffn_down.weight", 0.075)


@pytest.mark.parametrize(
    ("text", "share"),
    [("5%", 0.05), (" 5 % ", 0.05), ("0.05", 0.05), ("5e-2", 0.05), ("150%", 1.5)],
)
def test_a_tolerance_is_a_share_or_a_percentage(diff, text, share):
    negated = changed(tensors={UP: blob(-values_of(UP))})
    result = diff(negated, llama(), "--tolerance", text, "--json")
    assert (result.code, result.err, failures(result)[UP]["tolerance"]) == (1, "", share)


def test_a_bare_tolerance_of_one_or_more_gets_a_warning(diff):
    result = diff(llama(), llama(), "--tolerance", "5")
    assert result.code == 0 and "500%" in result.err and "write 5%" in result.err
    assert "5% or 0.05" in diff(llama(), llama(), "--tolerance", "0,05").refusal
