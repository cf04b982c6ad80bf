import dataclasses
import json
from xml.etree import ElementTree

import pytest

import ggufscope
from fixtures.build import broken_llama, quantized_llama
from ggufscope.checks.rule import all_rules
from tests.support.builder import Type, array, llama, u32
from tests.support.running import cli

FAULTS = {"missing-tensor", "tensor-shape", "non-finite"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def broken(tmp_path):
    return broken_llama().write(tmp_path / "broken.gguf")


@pytest.fixture
def sound(tmp_path):
    model = quantized_llama()
    model.keys |= {"yes": True, "wide": u32(8192), "list": array(Type.INT32, [1, 2])}
    return model.write(tmp_path / "sound.gguf")


@pytest.fixture
def suspicious(tmp_path):
    path = llama().write(tmp_path / "suspicious.gguf")
    path.write_bytes(path.read_bytes() + b"more")
    return path


def rules_of(*arguments):
    [model] = cli("check", *arguments, "--json").json["models"]
    return {finding["rule"] for finding in model["findings"]}


def test_every_fault_is_named_at_once_and_the_library_agrees(broken):
    result = cli("check", broken, "--json")
    assert (result.code, result.json["ok"], rules_of(broken)) == (1, False, FAULTS)
    library = json.loads(json.dumps(dataclasses.asdict(ggufscope.check(broken))))
    assert result.json["models"] == [library]


def test_warnings_fail_only_when_strict(suspicious):
    assert (cli("check", suspicious).code, cli("check", suspicious, "--strict").code) == (0, 1)


def test_a_folder_goes_on_past_bad_files_and_counts_shards_once(tmp_path, sound, broken):
    (tmp_path / "a-page.gguf").write_text("<html>")
    shards = llama().write_shards(tmp_path / "split", [6, 6])
    result = cli("check", tmp_path, *shards, "--json")
    assert result.code == 1
    assert [model["ok"] for model in result.json["models"]] == [False, False, True, True]
    [finding] = result.json["models"][0]["findings"]
    assert (finding["rule"], "web page" in finding["message"]) == ("unreadable", True)


def test_what_cannot_be_had_is_exit_2(tmp_path, sound):
    (tmp_path / "empty").mkdir()
    assert "no GGUF file" in cli("check", "empty").refusal
    assert "no such file" in cli("check", "absent.gguf").refusal
    result = cli("check", "absent.gguf", sound, "--json")
    assert (result.code, result.json["ok"], result.json["models"][0]["ok"]) == (2, False, True)


def test_select_and_ignore(broken):
    assert rules_of(broken, "--select", "non-finite,truncated") == {"non-finite"}
    assert rules_of(broken, "--ignore", "non-finite", "--ignore", "tensor-shape") == {
        "missing-tensor"
    }
    assert "Did you mean non-finite" in cli("check", broken, "--ignore", "nonfinite").refusal


@pytest.mark.parametrize(
    ("expectation", "holds"),
    [
        ("general.architecture=llama", True),
        ("general.architecture=qwen2", False),
        ("general.name = Tiny Llama", True),
        ("llama.block_count=4", True),
        ("llama.context_length=0,128", None),
        ("llama.block_count=four", None),
        ("llama.rope.freq_base=10,000", True),
        ("wide=8,192", True),
        ("wide=8k", True),
        ("wide=8 K", True),
        ("wide=4k", False),
        ('wide="8192"', True),
        ('general.architecture="llama"', True),
        ("general.architecture='llama'", True),
        ("general.architecture=“llama”", True),
        ("general.file_type=Q4_X", False),
        ("yes=yes", True),
        ("llama.attention.layer_norm_rms_epsilon=1e-5", True),
        ("llama.attention.layer_norm_rms_epsilon=1e-6", False),
        ("llama.rope.freq_base=10000", True),
        ("general.file_type=q4_0", True),
        ("general.file_type=2", True),
        ("general.file_type=Q8_0", False),
        ("yes=True", True),
        ("yes=false", False),
        ("list=[1,2]", True),
        ("absent=1", False),
    ],
)
def test_expect(sound, expectation, holds):
    if holds is None:
        assert "Write the value as" in cli("check", sound, "--expect", expectation).refusal
    else:
        assert rules_of(sound, "--expect", expectation) == (set() if holds else {"expect"})


def test_max_size(sound):
    size = sound.stat().st_size
    assert rules_of(sound, "--max-size", size) == rules_of(sound, "--max-size", "46 KiB") == set()
    assert rules_of(sound, "--max-size", size - 1) == rules_of(sound, "--max-size", "46kB") != set()
    assert "4GiB" in cli("check", sound, "--max-size", "4G").refusal


SETTINGS = """strict = true
ignore = ["non-finite"]
max-size = "1KiB"
expect = { llama.block_count = 5, "general.architecture" = "llama" }
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ggufscope.toml", SETTINGS),
        ("ggufscope.toml", "\ufeff" + SETTINGS.replace("\n", "\r\n")),
        ("ggufscope.toml", "[tool.ggufscope]\n" + SETTINGS),
        ("pyproject.toml", "[project]\nname = 'x'\n[tool.ggufscope]\n" + SETTINGS),
    ],
    ids=range(4),
)
def test_settings_files(tmp_path, monkeypatch, broken, name, text):
    (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    assert rules_of(broken) == {"missing-tensor", "tensor-shape", "max-size", "expect"}
    assert name in cli("check", broken).out
    assert rules_of(broken, "--no-config") == FAULTS
    assert rules_of(broken, "--max-size", "1GB", "--expect", "llama.block_count=4") < FAULTS
    assert rules_of(broken, "--select", "non-finite") == {"non-finite", "max-size", "expect"}
    assert rules_of(broken, "--ignore", "expect,max-size") == FAULTS - {"non-finite"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"strikt = true", "Did you mean strict"),
        (b'strict = "yes"', "strict = true"),
        (b"ignore = [1]", "ignore cannot be [1]"),
        (b'ignore = ["nonfinite"]', "no rule is named"),
        (b"max-size = 4GiB", "line 1"),
        ("strict = true".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_bad_settings_name_the_file_and_the_cause(tmp_path, sound, content, words):
    (tmp_path / "ggufscope.toml").write_bytes(content)
    line = cli("check", sound).refusal
    assert "ggufscope.toml" in line
    assert words in line


@pytest.mark.parametrize(
    "format", ["table", "markdown", "json", "html", "github", "junit", "csv", "sarif"]
)
def test_every_format_gives_findings_and_what_was_not_checked(broken, format):
    result = cli("check", broken, "--no-data", "--format", format)
    assert result.code == 1
    for words in ("missing-tensor", "blk.2.ffn_up.weight", "non-finite", "--no-data"):
        assert words in result.out


def test_github_annotations(broken):
    first, *annotations = cli("check", "broken.gguf", "--format", "github").out.splitlines()
    assert {line.split("::")[1] for line in annotations} == {
        f"error file=broken.gguf,title={rule}" for rule in FAULTS
    }
    assert first == "FAILED. 1 model checked: 0 passed, 1 failed."


def test_junit_counts(broken, suspicious):
    def failures(*flags):
        root = ElementTree.fromstring(
            cli("check", broken, suspicious, "--format", "junit", *flags).raw
        )
        names = {case.get("name") for case in root.iter("testcase")}
        assert {"missing-key", "non-finite"} <= names and not {"adapter", "imatrix"} & names
        assert root.get("tests") == str(len(root.findall(".//testcase")))
        return [suite.get("failures") for suite in root]

    assert (failures(), failures("--strict")) == (["3", "0"], ["3", "1"])


def test_the_map_marks_each_fault(broken):
    rows = {
        line.split()[0]: line[20:]
        for line in cli("check", broken, "--map").out.splitlines()
        if line
    }
    assert rows["ffn_up.weight"] == "· · M ·"
    assert rows["attn_q.weight"] == "· · · E"


def test_rules_explain_themselves():
    listed = cli("rules", "--json").json["rules"]
    assert [rule["name"] for rule in listed] == list(all_rules())
    assert all(rule["description"] and rule["hint"] for rule in listed)
    assert "What to do" in cli("rules", "non-finite").out
    assert "Did you mean non-finite" in cli("rules", "nonfinite").refusal
