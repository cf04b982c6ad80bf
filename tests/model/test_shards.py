import pytest

from tests.support.builder import llama, u16
from tests.support.running import cli

ELEMENTS = 2 * 32 * 259 + 3 * 32 + 2 * 32 * 32 + 2 * 32 * 16 + 3 * 32 * 64


@pytest.fixture
def shards(tmp_path):
    return llama().write_shards(tmp_path, [0, 7, 5])


@pytest.mark.parametrize("number", range(3))
def test_any_shard_means_the_whole_model(shards, number):
    report = cli("dump", shards[number], "--json").json
    summary = report["summary"]
    assert (summary["tensor_count"], summary["elements"]) == (12, ELEMENTS)
    assert (summary["architecture"], summary["kind"], summary["partial"]) == (
        "llama",
        "model",
        False,
    )
    assert report["problems"] == []
    assert "read 1-3 of 3" in cli("dump", shards[number]).out


@pytest.mark.parametrize("lost", [0, 2])
def test_a_missing_shard_is_named_and_totals_are_partial(shards, lost):
    shards[lost].unlink()
    report = cli("dump", shards[1], "--json").json
    assert report["summary"]["partial"]
    assert report["missing_shards"] == [shards[lost].name]
    for flags in ([], ["--markdown"]):
        text = cli("dump", shards[1], *flags).out
        assert shards[lost].name in text
        assert "(partial)" in text
        assert str(shards[1].parent) not in text


def test_a_damaged_sibling_does_not_hide_the_rest(shards):
    shards[2].write_bytes(b"<html>")
    report = cli("dump", shards[0], "--json").json
    assert report["summary"]["tensor_count"] == 7
    assert "web page" in report["problems"][0]["message"]


def test_a_renamed_shard_says_so(shards):
    report = cli("dump", shards[1].rename(shards[1].with_name("x.gguf")), "--json").json
    assert report["summary"]["partial"]
    assert "shard 2 of 3" in report["problems"][0]["message"]


def test_swapped_shards_are_a_problem(shards):
    second, third = shards[1].read_bytes(), shards[2].read_bytes()
    shards[1].write_bytes(third)
    shards[2].write_bytes(second)
    [problem] = cli("dump", shards[0], "--json").json["problems"]
    assert problem["code"] == "shard-mismatch"


def test_a_merged_file_stands_alone(path):
    model = llama()
    model.keys |= {"split.no": u16(0), "split.count": u16(0)}
    assert cli("dump", model.write(path), "--json").json["problems"] == []


@pytest.mark.models
@pytest.mark.parametrize("number", [1, 2, 3])
def test_the_real_split_model(models, number):
    shard = models / f"gguf/split/SmolLM2-135M-Instruct-Q4_K_M-{number:05}-of-00003.gguf"
    summary = cli("dump", shard, "--json").json["summary"]
    assert (summary["elements"], summary["tensor_count"]) == (134_515_008, 272)
