"""`memory FOLDER --vram`. Four blocks of 64 Mi weights each take 1 GiB in F32."""

import pytest

from tests.loader.files import ModelFile
from tests.support.builder import llama
from tests.support.places import hub, server  # noqa: F401
from tests.support.running import cli


def write(path, stored_as):
    keys = {"context_length": 32768, "block_count": 4, "embedding_length": 8192}
    keys |= {"attention.head_count": 64, "attention.head_count_kv": 1, "feed_forward_length": 64}
    named = {"general.architecture": "llama"} | {f"llama.{k}": v for k, v in keys.items()}
    tensors = {f"blk.{n}.attn_q.weight": (8192, 8192) for n in range(4)}
    return ModelFile(named, tensors, dict.fromkeys(tensors, stored_as)).write(path)


@pytest.fixture
def folder(tmp_path):
    for stored_as in "F16", "Q4_0", "Q8_0":
        write(tmp_path / f"m-{stored_as}.gguf", stored_as)
    return tmp_path


@pytest.mark.parametrize(
    ("size", "label", "words"),
    [
        ("1GiB", "F16", "Take m-F16.gguf: it fits whole up to 32,768"),
        ("600MiB", "Q8_0", "Take m-Q8_0.gguf"),
        ("330MiB", "Q4_0", "Take m-Q4_0.gguf"),
        ("240MiB", "Q4_0", "No quant fits whole at 8,192 tokens. The nearest is m-Q4_0.gguf"),
    ],
)
def test_the_largest_that_fits_whole_is_recommended(folder, size, label, words):
    result = cli("memory", folder, "--vram", size)
    assert result.code == 0 and result.out.splitlines()[2].startswith(words)
    [model] = cli("memory", folder, "--vram", size, "--json").json["models"]
    assert model["recommended"] == str(folder / f"m-{label}.gguf")
    assert [quant["weights_bytes"] >> 20 for quant in model["quants"]] == [144, 272, 512]
    for quant in model["quants"]:
        alone = cli("memory", quant["source"], "--vram", size, "--context", "8k", "--json").json
        assert (quant["vram"], quant["arguments"]) == (alone["vram"], alone["arguments"])


def test_nothing_fits(folder):
    result = cli("memory", folder, "--vram", "2MiB")
    assert (result.code, "No layer of any quant fits" in result.out) == (1, True)


def test_each_model_gets_its_own_choice_and_a_projector_none(folder):
    write(folder / "other-Q4_0.gguf", "Q4_0")
    keys = {"general.architecture": "clip", "general.type": "mmproj"}
    projector = ModelFile(keys, {"mm.0.weight": (8192, 8192)}).write(folder / "mmproj.gguf")
    text = cli("memory", folder, "--vram", "700MiB").out
    assert "Take m-Q8_0" in text and "Take other-Q4_0" in text and "--mmproj adds it" in text
    assert "Take m-Q4_0" in cli("memory", folder, "--vram", "700MiB", "--mmproj", projector).out


@pytest.mark.parametrize("kept", [40, 2**20])
def test_a_damaged_quant_is_never_recommended(folder, kept):
    with (folder / "m-F16.gguf").open("r+b") as file:
        file.truncate(kept)
    result = cli("memory", folder, "--vram", "8GiB")
    assert result.code == 1 and "Take m-Q8_0" in result.out
    assert "m-F16.gguf was left out" in result.out.splitlines()[2]


def test_a_repo_gives_its_quants_and_a_label_one_model(hub, path):  # noqa: F811
    data = llama().write(path).read_bytes()
    hub.create("owner/repo", {"m-Q4_0.gguf": data, "m-Q8_0.gguf": data})
    [model] = cli("memory", "hf://owner/repo", "--vram", "8GiB", "--json").json["models"]
    assert len(model["quants"]) == 2
    assert cli("memory", "hf://owner/repo:Q4_0", "--vram", "8GiB", "--json").json["vram"]["ok"]


def test_refusals(folder):
    assert "--vram" in cli("memory", folder).refusal
    assert "one model" in cli("memory", folder, "--vram", "1GiB", "--fit", "1GiB").refusal
    (folder / "empty").mkdir()
    assert "no language model" in cli("memory", folder / "empty", "--vram", "1GiB").refusal
