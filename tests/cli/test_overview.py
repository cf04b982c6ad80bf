"""`ggufscope MODEL`. tests/describe/test_usage.py runs the commands that it prints."""

import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.builder import File, blob, hole, llama, u32
from tests.support.chat_templates import turns
from tests.support.places import hub, piped, server, store  # noqa: F401
from tests.support.running import cli
from tests.support.tiny import write_tiny


def overview(*arguments):
    return cli("overview", *arguments, "--json").json


def screen(*arguments):
    """The lines on a terminal of 80 columns, which also wraps the command."""
    text = re.sub(r"\x1b\[[\d;]*m", "", cli(*arguments, terminal=True).out)
    return [line[n : n + 80] for line in text.splitlines() for n in range(0, len(line) or 1, 80)]


def chat_model(name="Tiny"):
    file = llama()
    file.keys |= {"general.name": name, "tokenizer.chat_template": turns()}
    return file


def projector(name, width=32):
    keys = {"general.architecture": "clip", "general.type": "mmproj", "general.name": name}
    return File(keys | {"clip.vision.projection_dim": u32(width)}, {"v.x.weight": hole([8, 1024])})


def test_a_model_alone_gets_the_four_answers(tmp_path):
    file = chat_model()
    file.keys |= {"general.license": "other", "general.license.name": "tiny-terms"}
    path = file.write(tmp_path / "it's mine.gguf")
    result = cli(path)
    assert result.code == 0
    for words in "Chat model", "tiny-terms", "system messages; no tools", "no damage", "128 tokens":
        assert words in result.out
    [line] = [line for line in result.out.splitlines() if line.startswith("llama-")]
    assert shlex.split(line) == ["llama-cli", "-m", str(path), "-c", "128"]
    memory = cli("memory", path, "--json").json
    assert overview(path)["memory_bytes"] == memory["total_bytes"] + memory["compute_bytes"]


def test_a_mistyped_command_gets_its_suggestion_and_a_missing_file_its_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "'dump'" in cli("dmup", "model.gguf").refusal
    assert "command" not in cli("absent.gguf").refusal
    assert "command" not in cli("models/absent").refusal
    llama().write(tmp_path / "bare")
    assert "Base model" in cli("bare").out
    assert '"purpose": "base"' in cli("--json", "bare").out
    assert "'chekc'" in cli("chekc", "bare").refusal
    (tmp_path / "rules").mkdir()
    assert "truncated" in cli("rules").out


def test_a_folder_a_repo_and_several_models_give_their_list(tmp_path, hub):  # noqa: F811
    paths = [llama().write(tmp_path / f"{name}.gguf") for name in "ab"]
    hub.create("owner/repo", paths)
    for sources in [tmp_path], paths, ["hf://owner/repo"]:
        result = cli(*sources)
        assert (result.code, result.out) == (0, cli("ls", *sources).out)
    paths[0].write_bytes(paths[0].read_bytes()[:-9])
    assert cli(tmp_path).code == 1


def test_a_cut_download_says_so_first_and_gets_no_command(path):
    path.write_bytes(chat_model().write(path).read_bytes()[:-100])
    result = cli(path)
    assert (result.code, "llama-cli" in result.out, "no damage" in result.out) == (1, False, False)
    assert "the file is incomplete" in result.out.splitlines()[2]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"general.architecture": "lama", "lama.block_count": u32(1)}, "lama"),
        ({"llama.block_count": u32(0)}, "block_count is 0"),
    ],
)
def test_what_llama_cpp_is_not_known_to_run_exits_1(path, keys, words):
    file = llama()
    file.keys |= keys
    result = cli("overview", file.write(path), "--json")
    assert (result.code, result.json["command"]) == (1, None)
    assert words in result.json["unrunnable"]


@pytest.mark.parametrize(
    ("recipe", "keys", "purpose", "program"),
    [
        ("llama", {}, "base", "llama-completion"),
        ("mamba", {}, "base", "llama-completion"),
        ("t5", {}, "encoder-decoder", "llama-completion"),
        ("t5encoder", {}, "embedding", "llama-embedding"),
        ("bert", {}, "embedding", "llama-embedding"),
        ("qwen3", {"pooling_type": 3}, "embedding", "llama-embedding"),
        ("qwen3", {"pooling_type": 4}, "reranker", "llama-server"),
    ],
)
def test_each_purpose_gets_its_program(path, recipe, keys, purpose, program):
    report = overview(write_tiny(recipe, path, keys=keys))
    assert (report["purpose"], report["command"][0]) == (purpose, program)


def test_a_file_for_another_runtime_gets_no_command(path):
    result = cli(File({"general.architecture": "flux"}, {"x": blob([1.0])}).write(path))
    assert (result.code, "flux diffusion" in result.out, "llama-" in result.out) == (0, True, False)


def test_the_command_names_the_first_shard(tmp_path):
    first, second = llama().write_shards(tmp_path, [6, 6])
    assert overview(second)["command"][1:3] == ["-m", str(first)]
    assert "Base model" in cli(first, second).out
    first.unlink()
    assert cli(second).code == 1


@pytest.mark.parametrize(
    ("filename", "name", "width", "others", "paired"),
    [
        ("mmproj-F16.gguf", "Tiny", 32, ["other-Q4_0.gguf"], True),
        ("mmproj-tiny-f16.gguf", "", 32, ["other-Q4_0.gguf"], True),
        ("mmproj-model-f16.gguf", "", 32, ["tiny-Q8_0.gguf"], True),
        ("mmproj-model-f16.gguf", "", 32, ["other-Q4_0.gguf"], False),
        ("mmproj-other-f16.gguf", "Other", 32, [], False),
        ("mmproj-tiny-f16.gguf", "Tiny", 64, [], False),
    ],
)
def test_only_its_own_projector_is_added(tmp_path, filename, name, width, others, paired):
    model = chat_model().write(tmp_path / "tiny-Q4_0.gguf")
    alone = overview(model)["memory_bytes"]
    beside = projector(name, width).write(tmp_path / filename)
    for other in others:
        chat_model("Another").write(tmp_path / other)
    report = overview(model)
    assert report["command"][5:] == ["--mmproj", str(beside)] * paired
    assert report["memory_bytes"] == alone + 4 * 8 * 1024 * paired
    assert overview(beside)["command"][2] == (str(model) if paired else "MODEL.gguf")


def test_each_kind_of_source_is_named_as_llama_cpp_takes_it(path, hub, server, store):  # noqa: F811
    data = chat_model().write(path).read_bytes()
    repo = hub.create("owner/repo", {"q/m-Q4_0.gguf": data})
    repo.push({"m.gguf": data}, "v2")
    server.add(path)
    expected = {
        "hf://owner/repo:Q4_0": ["-hf", "owner/repo", "-hff", "q/m-Q4_0.gguf"],
        "hf://owner/repo@v2/m.gguf": ["-mu", f"{hub.url}/owner/repo/resolve/v2/m.gguf"],
        f"{server.url}/model.gguf?token=secret": ["-mu", f"{server.url}/model.gguf"],
        "ollama://tiny": ["-m", str(store.add(model=data)["model"])],
    }
    for source, words in expected.items():
        assert overview(source)["command"][1:-2] == words
    with piped(data):
        assert "-m MODEL.gguf" in (text := cli("-").out) and "a pipe hides a cut" in text


@settings(max_examples=12)
@given(st.text("ab \n語", min_size=300, max_size=400), st.booleans())
def test_it_fits_one_screen_whatever_the_file_says(tmp_path, monkeypatch, text, cut):
    monkeypatch.chdir(tmp_path)
    file = chat_model(text)
    file.keys["general.license"] = text
    file.tensors[text[:20]] = blob([1.0] * 64)
    path = file.write(tmp_path / f"{'long-' * 12}.gguf")
    projector(text).write(tmp_path / f"mmproj-{'long-' * 12}.gguf")
    if cut:
        path.write_bytes(path.read_bytes()[:-100])
    assert len(screen(path.name)) <= 24
