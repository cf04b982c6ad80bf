"""Whatever can be read is shown, with its problems listed."""

import math

import pytest

from tests.support.builder import Blob, File, Type, array, f32, hole, llama, minimal, strings, u32
from tests.support.running import cli


def report(path):
    for flags in (["--full", "--map"], ["--markdown"], ["--html"]):
        assert cli("dump", path, *flags).code == 0
    return cli("dump", path, "--json").json


@pytest.mark.parametrize(
    ("type_id", "name", "words"),
    [
        (156, "IQ3_KS", "ik_llama.cpp"),
        (9999, "TYPE_9999", "not a known type"),
        (31, "Q4_0_4_4", "retired in favour of Q4_0"),
        (36, "TYPE_36", "IQ4_NL_4_4, which llama.cpp has retired in favour of IQ4_NL, or I2_S"),
    ],
)
def test_unknown_types_get_an_estimate(path, type_id, name, words):
    tensors = {"t": Blob([256], type_id, 128), "u": Blob([256], type_id, 64)}
    found = report(File(tensors=tensors).write(path))
    assert [(t["type"], t["bytes"], t["bytes_estimated"]) for t in found["tensors"].values()] == [
        (name, 128, True),
        (name, 64, True),
    ]
    [problem] = found["problems"]
    assert words in problem["message"]
    assert "(estimate)" in cli("dump", path, "--markdown").out


def test_a_cut_in_the_data(path):
    path.write_bytes(minimal().write(path).read_bytes()[:144])
    found = report(path)
    assert found["metadata"]["general.architecture"]["value"] == "llama"
    [problem] = found["problems"]
    assert "144 of 160 bytes" in problem["message"]
    assert problem["tensors"] == ["t"]
    assert "truncated" in cli("dump", path, "--json").err
    piece = path.rename(path.with_name("m.gguf.part1of2"))
    assert "join the pieces" in cli("dump", piece).out


def test_big_endian_gives_the_same_values(path):
    model = llama()
    little = report(model.write(path))
    model.order = ">"
    big = report(model.write(path))
    assert (big["metadata"], big["tensors"]) == (little["metadata"], little["tensors"])
    assert big["endian"] == "BIG"
    assert "big-endian host" in big["problems"][0]["message"]


def test_duplicates_show_both(path):
    model = minimal()
    model.more_keys.append(("general.architecture", "gpt2"))
    model.more_tensors.append(("t", hole([4])))
    found = report(model.write(path))
    assert found["metadata"]["general.architecture"]["duplicates"][0]["value"] == "gpt2"
    assert found["tensors"]["t"]["duplicates"][0]["shape"] == [4]
    assert "llama at byte 24, gpt2 at byte 69" in cli("dump", path).out


def test_per_layer_arrays_are_whole(path):
    model = llama(blocks=4)
    model.keys["llama.attention.head_count_kv"] = array(Type.INT32, [0, 0, 2, 0])
    assert cli("dump", model.write(path)).out.count("[0, 0, 2, 0]") == 2


def test_diffusion_tensors_are_listed_as_they_are(path):
    tensors = {"patch.weight": hole([2, 2, 1, 2, 2]), "n" * 70: hole([8]), "none": hole([0])}
    found = report(File(tensors=tensors).write(path))
    assert [t["shape"] for t in found["tensors"].values()] == [[2, 2, 1, 2, 2], [8], [0]]
    assert (found["summary"]["architecture"], found["problems"]) == (None, [])


def test_a_template_is_one_row_and_then_whole(path):
    template = "a|b\n```\n`c`"
    File({"tokenizer.chat_template": template, "tokens": strings([template])}).write(path)
    text = cli("dump", path, "--markdown").out
    assert f"````jinja\n{template}\n````" in text
    rows = [line for line in text.splitlines() if line.startswith("|") and "a\\|b" in line]
    assert [row.replace("\\|", "").count("|") for row in rows] == [6, 6]


def test_invalid_utf8_is_spelled_out(path):
    File({"tokens": strings(["a", b"\xe2\x80"])}).write(path)
    assert report(path)["metadata"]["tokens"]["value"] == ["a", "\\xe2\\x80"]
    for flag in ("--full", "--markdown", "--html"):
        assert "\\xe2\\x80" in cli("dump", path, flag).out


def test_numbers_that_json_lacks(path):
    File({"a": f32(math.nan), "b": array(Type.FLOAT64, [math.inf, -math.inf])}).write(path)
    metadata = report(path)["metadata"]
    assert (metadata["a"]["value"], metadata["b"]["value"]) == ("NaN", ["Infinity", "-Infinity"])


def test_nested_arrays_keep_their_nesting(path):
    inner = [array(Type.UINT32, [1, 2]), array(Type.UINT32, [3])]
    found = report(File({"k": array(Type.ARRAY, inner)}).write(path))
    assert found["metadata"]["k"]["value"] == [[1, 2], [3]]
    assert found["metadata"]["k"]["array_types"] == ["ARRAY", "UINT32"]
    assert found["problems"][0]["code"] == "nested-array"


@pytest.mark.parametrize("alignment", [u32(0), u32(48), "32"])
def test_a_bad_alignment_is_a_problem(path, alignment):
    model = minimal()
    model.keys["general.alignment"] = alignment
    assert "assume 32" in report(model.write(path))["problems"][0]["message"]


def test_sizes_beyond_any_file(path):
    found = report(File(tensors={"t": Blob([2**64 - 1] * 8, 0, 0)}).write(path))
    assert found["summary"]["elements"] == (2**64 - 1) ** 8
