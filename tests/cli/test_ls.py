import csv
import re

import gguf
import pytest
from markdown_it import MarkdownIt

from tests.support.builder import File, Quant, hole, llama, minimal, u32
from tests.support.places import hub, piped, server, store  # noqa: F401
from tests.support.running import cli
from tests.support.server import Answer

# ruff: noqa: F811


def rows(*sources):
    result = cli("ls", *sources, "--json")
    assert result.code == 0, result
    return result.json["models"]


@pytest.fixture
def folder(tmp_path):
    keys = {
        "general.architecture": "llama",
        "general.name": "Tiny",
        "general.file_type": u32(7),
        "llama.context_length": u32(4096),
    }
    File(keys, {"w": hole([1024, 1024], Quant.Q8_0)}).write(tmp_path / "models/a.gguf")
    llama().write_shards(tmp_path / "models/split", [4, 4, 4])
    return tmp_path / "models"


def test_the_table_has_a_line_for_each_model(folder):
    _, first, second = cli("ls", folder).out.replace("\\", "/").splitlines()
    assert " ".join(first.split()) == "a.gguf model llama 1.0M Q8_0 8.50 4,096 1.06 MiB"
    assert " ".join(second.split()).startswith(
        "split/m-00001-of-00003.gguf (3 shards) model llama 25.9K mostly F32 32.00 128"
    )


def test_a_narrow_terminal_gives_long_names_a_line_of_their_own(folder, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    (folder / "a.gguf").rename(folder / f"{'long' * 15}.gguf")
    lines = re.sub(r"\x1b\[[0-9;]*m", "", cli("ls", folder, terminal=True).out).splitlines()
    assert lines[:2] == [
        f"{'long' * 15}.gguf",
        "model  llama  1.0M params  Q8_0  8.50 bits  4,096 context  1.06 MiB",
    ]


def test_shards_add_up_to_what_the_stock_reader_finds(folder):
    paths = sorted((folder / "split").iterdir())
    tensors = [tensor for path in paths for tensor in gguf.GGUFReader(path).tensors]
    [row] = rows(*paths)
    assert row["elements"] == sum(tensor.n_elements for tensor in tensors)
    assert row["file_bytes"] == sum(path.stat().st_size for path in paths)


def test_markdown_is_one_table_whatever_the_files_say(folder):
    File({"general.architecture": "a|b\n<i>", "general.name": "<b>|x"}).write(folder / "blob")
    html = MarkdownIt("commonmark").enable("table").render(cli("ls", folder, "--markdown").out)
    assert (html.count("<tr>"), html.count("<td")) == (4, 24)
    assert "Bits per weight" in html
    assert "<i>" not in html
    assert "<b>" not in html


def test_a_damaged_file_gets_a_row_with_its_problem(folder):
    (folder / "b.gguf").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "c.gguf").write_bytes((folder / "a.gguf").read_bytes()[:5000])
    (folder / "split/m-00002-of-00003.gguf").unlink()
    codes = [[problem["code"] for problem in row["problems"]] for row in rows(folder)]
    assert codes == [[], ["unreadable"], ["truncated"], ["missing-shard"]]
    result = cli("ls", folder)
    assert "b.gguf: not a GGUF file: it is a Git LFS pointer" in result.out
    assert "32.00?" in result.out
    assert "problems in 3 models" in result.err


def test_a_missing_source_fails_the_command_but_not_the_other_rows(folder):
    result = cli("ls", folder / "none", folder, "--json")
    assert (result.code, len(result.json["models"])) == (2, 2)
    assert "none: no such file" in result.err
    assert "no such file" in cli("ls", folder / "none").refusal


def test_an_empty_folder_says_so_and_is_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (cli("ls").out, rows()) == ("No GGUF models were found.\n", [])


def test_the_output_never_replaces_a_listed_file(folder):
    (folder / "b.gguf").write_text("damaged")
    assert "it is an input" in cli("ls", folder, "-o", folder / "b.gguf").refusal


def test_a_repo_lists_as_its_folder_does(hub, folder):
    files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.gguf")}
    hub.create("o/r", files | {"README.md": b"text"})
    remote = rows("hf://o/r")
    assert remote[0]["source"] == "hf://o/r/a.gguf"
    assert [r | {"source": ""} for r in remote] == [r | {"source": ""} for r in rows(folder)]
    assert cli("ls", "hf://o/r").out.splitlines()[1].startswith("a.gguf ")


def test_a_gated_repo_is_refused_in_one_line(hub):
    hub.create("o/r", {f"{n}.gguf": minimal().header() for n in range(6)}, "gated")
    assert "is gated" in cli("ls", "hf://o/r").refusal


def test_a_network_fault_is_not_passed_off_as_a_damaged_file(hub, server):
    hub.create("o/r", {"m.gguf": minimal().header()})
    server.always = lambda answer: Answer(503)
    assert "503" in cli("ls", "hf://o/r").refusal


def test_ollamas_blobs_are_given_their_names(store, path):
    data = llama().write(path).read_bytes()
    store.add(model=data, projector=File({"general.architecture": "clip"}).header())
    store.add("registry.ollama.ai/me/copy/1b", model=data)
    expected = {"model": ["tiny:latest", "me/copy:1b"], "projector": ["tiny:latest"]}
    for source in ("ollama://", store.folder):
        assert {row["kind"]: row["ollama_names"] for row in rows(source)} == expected
    assert "ollama://tiny:latest (also me/copy:1b)" in cli("ls", "ollama://").out


def test_a_model_whose_blob_is_gone_gets_a_row(store):
    store.add(model=minimal().header())["model"].unlink()
    [row] = rows("ollama://")
    assert "ollama pull" in row["problems"][0]["remedy"]


def test_a_pipe_has_no_size():
    with piped(llama().header()):
        [row] = rows("-")
    assert (row["architecture"], row["file_bytes"]) == ("llama", None)


def test_csv_has_the_fields_of_the_json_and_no_formula(tmp_path):
    File({"general.name": "=1+1"}).write(tmp_path / "a.gguf")
    llama().write(tmp_path / "b.gguf")
    (tmp_path / "c.gguf").write_bytes(b"")
    named, whole, damaged = csv.DictReader(cli("ls", tmp_path, "--format", "csv").out.splitlines())
    expected = cli("ls", tmp_path, "--json").json["models"][1]
    assert [expected.pop(name) for name in ("keys", "hashes", "weights_digest")] == [{}, [], None]
    assert list(whole) == list(expected)
    assert int(whole["file_bytes"]) == (tmp_path / "b.gguf").stat().st_size
    assert (whole["architecture"], whole["partial"], whole["problems"]) == ("llama", "false", "")
    assert (named["name"], damaged["problems"], damaged["elements"]) == ("'=1+1", "unreadable", "")


def test_a_key_adds_a_column_in_every_format(tmp_path):
    file = llama(3)
    file.write(tmp_path / "a.gguf")
    file.keys["general.license"] = "mit"
    file.write(tmp_path / "b.gguf")
    (tmp_path / "c.gguf").write_bytes(b"junk")
    keys = ["general.license", "*.block_count", "llama.attention.layer_norm_rms_epsilon"]
    flags = [word for key in keys for word in ("--key", key)]
    rows = cli("ls", tmp_path, *flags, "--json").json["models"]
    expected = [[None, 3, 1e-5], ["mit", 3, 1e-5], [None] * 3]
    assert [[row["keys"][key] for key in keys] for row in rows] == expected
    lines = cli("ls", tmp_path, *flags, "--format", "csv").out.splitlines()
    assert lines[0].endswith(",".join(keys)) and lines[2].endswith(",mit,3,1e-05")
    assert cli("ls", tmp_path, *flags).out.splitlines()[-2].split()[-3:] == ["mit", "3", "1e-05"]
    assert "no model has general.licence" in cli("ls", tmp_path, "--key", "general.licence").err


def test_markdown_has_no_local_path(tmp_path):
    file = llama()
    file.keys["general.name"] = "/home/ann/tuned"
    (tmp_path / "ann/quants").mkdir(parents=True)
    inner, single = file.write(tmp_path / "ann/quants/a.gguf"), file.write(tmp_path / "ann/blob")
    for sources in [single], [inner.parent], [inner.parent, single]:
        text = cli("ls", *sources, "--markdown", "--key", "general.name").out
        assert "ann" not in text and "tuned" in text
    assert "quants/a.gguf" in text
