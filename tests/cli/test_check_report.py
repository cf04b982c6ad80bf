"""What a report of `check` says first, what it says once, and what waits for `--full`."""

import re
from pathlib import Path

import pytest

from fixtures.build import broken_llama, quantized_llama
from tests.support.releases import write_quants
from tests.support.running import cli
from tests.support.tiny import build_tiny, write_tiny

FOR_PEOPLE = ["table", "markdown", "html", "github"]
ABSENT = ("--expect", "general.license present")


@pytest.fixture(autouse=True)
def _release(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_quants(
        Path("release"), "F16 Q8_0 Q4_0", build_tiny("llama", tensors={"output.weight": None})
    )


def report(format, *arguments):
    text = cli("check", *arguments, "--format", format).out
    if format == "html":
        text = re.sub(r"(?s)<(script|style|head|nav)\b.*?</\1>|<[^>]*>", "", text)
    return text.replace("\\", "/").replace("//", "/").replace("**", "")


@pytest.mark.parametrize("format", FOR_PEOPLE)
def test_the_verdict_comes_first_and_a_shared_finding_once(format):
    text = report(format, "release", *ABSENT)
    verdict = text.index("FAILED. 3 models checked: 0 passed, 3 failed.")
    assert verdict < (200 if format == "html" else 5)
    assert verdict < text.index("In all 3 models") < text.index("general.license is absent")
    assert text.count("general.license is absent") == 1


def test_json_keeps_each_models_own_findings():
    models = cli("check", "release", *ABSENT, "--json").json["models"]
    assert [[f["rule"] for f in m["findings"]] for m in models] == [["expect", "tied-output"]] * 3


def test_errors_come_before_what_passed_and_each_model_has_one_verdict():
    broken_llama().write(Path("release/z.gguf"))
    lines = report("table", "release", "--no-data", "--max-size", "1GB").splitlines()
    assert lines[2].startswith("release/z.gguf: FAILED")
    assert sum("--no-data" in line for line in lines) <= 2
    for name in ("m-F16", "m-Q8_0", "m-Q4_0", "z"):
        assert sum(f"release/{name}.gguf: " in line for line in lines) == 1


def test_a_finding_that_some_share_names_them():
    text = report("table", "release", "--expect", "general.file_type in F16|Q8_0|Q5_0", *ABSENT)
    assert "release/m-Q4_0.gguf: FAILED (2 errors)" in text
    write_tiny("llama", Path("release/other.gguf"), keys={"general.license": "mit"})
    assert "In 3 of 4 models: m-F16.gguf, m-Q4_0.gguf, m-Q8_0.gguf" in report(
        "table", "release", *ABSENT
    )


@pytest.mark.parametrize("format", [*FOR_PEOPLE, "sarif"])
def test_a_note_that_needs_no_action_waits_for_full(format):
    note = "serves as the output matrix"
    assert note not in report(format, "release")
    assert report(format, "release", "--full").count(note) == (3 if format == "sarif" else 1)
    assert note in report(format, "release", "--select", "tied-output")


def test_accepted_findings_are_not_red_on_the_page():
    broken_llama().write(Path("m.gguf"))

    def marks(*flags):
        page = cli("check", "m.gguf", "--html", *flags).out.partition("</head>")[2]
        text = cli("check", "m.gguf", "--map", *flags).out
        return 'class="bad"' in page, "E  error" in text, "a  accepted" in text

    assert marks() == (True, True, False)
    assert marks("--baseline", "known.json", "--update-baseline") == (False, False, True)


def test_a_cut_file_opens_with_its_one_fault():
    path = Path("release/m-F16.gguf")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    assert len(report("table", path).splitlines()) < 10
    before_map = report("html", path).partition("Model map")[0]
    assert "FAILED" in before_map and before_map.count("the file ends too early") == 1


def test_the_map_keeps_the_layers_of_a_missing_shard():
    model = quantized_llama()
    kept = list(model.tensors).index(next(name for name in model.tensors if "blk.3." in name))
    first, second = model.write_shards(Path("split"), [kept, len(model.tensors) - kept])
    whole = re.search(r"(?m)^Blocks +0 1 2 3$", report("table", first, "--map"))[0]
    second.unlink()
    assert whole in report("table", first, "--map").splitlines()
