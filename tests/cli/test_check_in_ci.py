"""`check` as a CI gate: what it says it left out, globs, baselines and reports."""

import csv
import io
import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest

import ggufscope
from fixtures.build import broken_llama, quantized_llama
from tests.support.builder import u32
from tests.support.places import hub, server, store  # noqa: F401
from tests.support.running import cli
from tests.support.tiny import Tiny

FORMATS = ["table", "markdown", "json", "html", "csv", "github", "junit", "sarif"]


@pytest.fixture(autouse=True)
def _two_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    quantized_llama().write(Path("models/sound.gguf"))
    broken_llama().write(Path("broken.gguf"))


def write_imatrix(path):
    keys = {"general.type": "imatrix", "imatrix.datasets": ["text"]}
    keys |= {"imatrix.chunk_count": 2, "imatrix.chunk_size": 64}
    pair = {"in_sum2": np.ones((1, 32), np.float32), "counts": np.ones((1, 1), np.float32)}
    Tiny(keys, {f"blk.0.attn_q.weight.{end}": data for end, data in pair.items()}).write(path)


def failing(*arguments):
    models = cli("check", *arguments, "--json").json["models"]
    return [Path(model["source"]).name for model in models if not model["ok"]]


@pytest.mark.parametrize("flags", [("--select", "non-finite"), ("--ignore", "expect,max-size")])
def test_a_gate_that_was_asked_for_runs(flags):
    gates = "--max-size", 1, "--expect", "general.architecture=qwen2"
    [model] = cli("check", "models", *flags, *gates, "--json").json["models"]
    assert {finding["rule"] for finding in model["findings"]} == {"max-size", "expect"}
    assert not ggufscope.check("models/sound.gguf", select=["non-finite"], max_size=1)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("source", ["empty", "absent.gguf"])
def test_every_format_reports_a_source_that_could_not_be_opened(format, source):
    Path("empty").mkdir()
    Path("report").write_text("the last run")
    assert cli("check", source, "--format", format, "-o", "report").code == 2
    assert "unreadable" in Path("report").read_text() and source in Path("report").read_text()


@pytest.mark.parametrize(
    ("format", "line"), [("table", 0), ("markdown", 0), ("github", 0), ("junit", 1), ("csv", 1)]
)
def test_the_first_line_says_what_was_left_out(format, line, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    first = cli("check", "models", "--no-data", "--format", format).out.splitlines()[line]
    assert "not checked" in first and "non-finite" in first
    assert "not checked" not in cli("check", "models", "--format", format).out


@pytest.mark.parametrize(
    ("flags", "complete", "code"),
    [
        ((), True, 0),
        (("--no-data",), False, 1),
        (("--select", "truncated"), False, 1),
        (("--ignore", "non-finite"), False, 0),
    ],
)
def test_require_complete(flags, complete, code):
    plain = cli("check", "models", *flags, "--json")
    assert (plain.code, plain.json["complete"]) == (0, complete)
    assert cli("check", "models", *flags, "--require-complete").code == code
    Path("ggufscope.toml").write_text("require-complete = true")
    assert cli("check", "models", *flags).code == code
    assert cli("check", "models", *flags, "--no-require-complete").code == 0


def test_unselected_rules_are_said_apart_from_skipped_ones():
    result = ggufscope.check("models/sound.gguf", select=["truncated"])
    assert (result.skipped, result.complete, "non-finite" in result.unselected) == ((), False, True)
    first = cli("check", "models", "--select", "truncated").out.splitlines()[0]
    assert "passed in part" in first and f"{len(result.unselected)} unselected rules" in first


def test_a_rule_that_does_not_apply_is_no_pass():
    result = ggufscope.check("models/sound.gguf")
    assert {"adapter", "imatrix", "expect"} <= set(result.not_applicable) - set(result.passed)


def test_a_finding_says_where_and_keeps_its_fingerprint_when_moved():
    data = Path("broken.gguf").read_bytes()
    found = {f.rule: f for f in ggufscope.check("broken.gguf", expect={"general.name": 1}).findings}
    assert data[found["expect"].offset + 8 :].startswith(b"general.name")
    assert "llama.feed_forward_length" in found["tensor-shape"].keys
    shutil.copy("broken.gguf", "models/other.gguf")
    moved = {f.fingerprint for f in ggufscope.check("models/other.gguf").findings}
    assert moved == {f.fingerprint for f in found.values() if f.rule != "expect"}
    assert len(moved) == 3


def test_a_finding_names_its_shard(tmp_path):
    model = broken_llama()
    first, second = model.write_shards(tmp_path / "split", [20, len(model.tensors) - 20])
    [finding] = ggufscope.check(first, select=["non-finite"]).findings
    assert finding.shard == 2 and finding.offset < second.stat().st_size


@pytest.mark.parametrize("glob", ["broken*", "old/*", "old/", "./models/old/*", "**/old/**/*.gguf"])
def test_exclude(glob):
    Path("models/old").mkdir()
    shutil.move("broken.gguf", "models/old")
    result = cli("check", "models", "--exclude", glob, "--json")
    assert (result.code, result.json["excluded"]) == (0, [str(Path("models/old/broken.gguf"))])
    assert failing("models", "--exclude", "*old*") == ["broken.gguf"]  # no slash: the name alone
    assert "excluded" in cli("check", "models", "--exclude", "*").refusal


def test_settings_for_the_files_that_match():
    Path("ggufscope.toml").write_text("""
expect = { general.file_type = "Q4_0" }
[[overrides]]
files = "broken*"
ignore = ["non-finite", "missing-tensor", "tensor-shape"]
[[overrides]]
files = ["models/*"]
expect = { general.file_type = "Q8_0" }
""")
    assert failing(".") == ["sound.gguf"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[overrides]]\nignore = ["merges"]', "names no files"),
        ('[[overrides]]\nfiles = "*"\nignore = ["merge"]', "no rule is named merge"),
        ('[[overrides]]\nfiles = "*"\nstrict = true', "no setting is named strict"),
        ('[overrides]\nfiles = "*"', "overrides cannot be"),
        ('llama-cpp = "/bin/true"', "runs a program"),
        ('baseline = "absent.json"', "cannot read the baseline"),
    ],
)
def test_bad_settings(text, words):
    Path("ggufscope.toml").write_text(text)
    assert words in cli("check", "models").refusal


def test_an_expectation_for_models_spares_the_imatrix_beside_them():
    write_imatrix("models/imatrix.gguf")
    assert failing("models", "--expect", "general.architecture=llama") == []
    assert failing("models", "--expect", "general.architecture=t5") == ["sound.gguf"]
    assert "imatrix.gguf" in failing("models", "--expect", "imatrix.chunk_count=3")
    assert failing("models/imatrix.gguf", "--expect", "general.type=model") == ["imatrix.gguf"]


def test_a_failed_expectation_on_long_text_shows_the_difference():
    text = "first line\n" + "x" * 200 + "<|end|>" + "y" * 200
    model = quantized_llama()
    model.keys["long"] = text
    expect = {"long": text.replace("end", "eot")}
    [finding] = ggufscope.check(model.write(Path("m.gguf")), expect=expect).findings
    assert "line 2, column 204" in finding.message and len(finding.message) < 250
    assert "<|end|>" in finding.message and "<|eot|>" in finding.message


def as_first_released(report):
    fields = ("rule", "severity", "message", "hint", "tensors")
    models = [
        {name: model[name] for name in ("source", "ok", "skipped", "passed")}
        | {"findings": [{name: f[name] for name in fields} for f in model["findings"]]}
        for model in report["models"]
    ]
    return {"schema_version": 1, "ok": False, "config": None, "models": models}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("saved", [dict, as_first_released])
def test_a_baseline_accepts_its_findings_and_no_others(saved, encoding):
    model = broken_llama()
    del model.keys["llama.context_length"]
    model.write(Path("broken.gguf"))
    report = saved(cli("check", "broken.gguf", "--json").json)
    Path("known.json").write_text(json.dumps(report), encoding)
    shutil.move("broken.gguf", "models")
    result = cli("check", "models/broken.gguf", "--baseline", "known.json")
    assert result.code == 0 and "4 accepted by the baseline" in result.out

    shutil.copy("models/broken.gguf", "models/copy.gguf")
    assert failing("models", "--baseline", "known.json") == ["copy.gguf"]
    del model.tensors["blk.0.ffn_up.weight"]
    model.keys["llama.context_length"] = u32(128)
    del model.keys["llama.attention.layer_norm_rms_epsilon"]
    model.write(Path("broken.gguf"))
    [found] = cli("check", "broken.gguf", "--baseline", "known.json", "--json").json["models"]
    new = {f["rule"] for f in found["findings"] if not f["accepted"]}
    assert (found["ok"], new) == (False, {"missing-tensor", "missing-key"})


@pytest.mark.parametrize("text", ["", "[]", '{"models": [{}]}', '{"models": 3}', "[" * 10**5])
def test_what_is_no_baseline_is_refused(text):
    Path("known.json").write_text(text)
    assert "the baseline is not" in cli("check", "models", "--baseline", "known.json").refusal


@pytest.mark.parametrize("format", ["junit", "sarif"])
@pytest.mark.parametrize("flags", ["--select nonsense", "--baseline nonsense", "--expect nonsense"])
def test_a_refusal_replaces_the_last_runs_report(format, flags):
    assert cli("check", "models", "--report", f"{format}=report").code == 0
    refusal = cli("check", "models", "--report", f"{format}=report", *flags.split()).refusal
    assert "nonsense" in refusal and "nonsense" in Path("report").read_text()


def test_one_run_writes_every_report():
    reports = [f"--report={format.upper()}=out.{format}" for format in FORMATS]
    assert cli("check", "broken.gguf", *reports).code == 1
    for format in FORMATS:
        alone = cli("check", "broken.gguf", "--format", format)
        assert Path(f"out.{format}").read_bytes() == alone.raw


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--report", "xml=a"), "no format is named xml"),
        (("--report", "a.xml"), "FORMAT=FILE"),
        (("--report", "json=a", "-o", "./a"), "two reports"),
        (("--report", "json=-"), "standard output"),
    ],
)
def test_bad_reports_are_refused(flags, words):
    assert words in cli("check", "models", *flags).refusal


def test_a_report_never_replaces_a_model_and_ci_is_told():
    before = Path("broken.gguf").read_bytes()
    result = cli("check", "broken.gguf", "--report", "json=broken.gguf", "--report", "junit=a.xml")
    assert (result.code, Path("broken.gguf").read_bytes()) == (2, before)
    assert ElementTree.parse("a.xml").getroot().get("failures") == "1"


def test_csv():
    rows = list(csv.DictReader(io.StringIO(cli("check", "broken.gguf", "--format", "csv").out)))
    assert [row["row"] for row in rows] == ["result", "finding", "finding", "finding"]
    assert {row["tensors"] for row in rows} >= {"blk.2.ffn_up.weight"}


def sarif():
    shutil.copy("broken.gguf", "a model.gguf")
    cli("check", "broken.gguf", "--json", "-o", "known.json")
    sources = Path("a model.gguf").absolute(), "broken.gguf", "absent.gguf"
    return json.loads(cli("check", *sources, "--baseline=known.json", "--format=sarif").out)


def test_sarif():
    [run] = sarif()["runs"]
    places = [result["locations"][0]["physicalLocation"] for result in run["results"]]
    uris = [place["artifactLocation"]["uri"] for place in places]
    # GitHub would open an alert for each of broken.gguf's findings, which the baseline accepts.
    assert uris == ["a%20model.gguf"] * 3 + ["absent.gguf"]
    assert (run["properties"]["verdict"], run["properties"]["accepted"]) == ("failed", 3)
    hashes = {r["partialFingerprints"]["primaryLocationLineHash"] for r in run["results"]}
    assert len(hashes) == 4
    assert not any("startLine" in place.get("region", ()) for place in places)
    rules = {rule["id"] for rule in run["tool"]["driver"]["rules"]}
    assert {result["ruleId"] for result in run["results"]} <= rules
    assert run["invocations"][0]["executionSuccessful"] is False


def test_sarif_has_no_scheme_that_github_rejects(hub, server, store):  # noqa: F811
    data = Path("broken.gguf").read_bytes()
    hub.create("acme/m", {"m.gguf": data})
    server.files["/m.gguf"] = data
    store.add(model=data)
    sources = "hf://acme/m/m.gguf", f"{server.url}/m.gguf", "ollama://tiny:latest"
    text = cli("check", *sources, "--format=sarif").out
    uris = set(re.findall(r'"uri": "(.*)"', text))
    host = server.url.removeprefix("http://").replace(":", "%3A")
    assert uris == {"hf/acme/m/m.gguf", f"http/{host}/m.gguf", "ollama/tiny%3Alatest"}
    [run] = json.loads(text)["runs"]
    assert {result["message"]["text"].split(": ")[0] for result in run["results"]} == set(sources)


@pytest.mark.parametrize(("count", "more"), [(10, None), (11, 2), (25, 16)])
def test_annotations_past_githubs_limit_are_counted(count, more):
    absent = [f"--expect=key{number} present" for number in range(count)]
    lines = cli("check", "models", *absent, "--format=github").out.splitlines()
    errors = [line for line in lines if line.startswith("::error")]
    assert sum("title=expect" in line for line in errors) == count
    assert len(errors) == count + bool(more)
    assert not more or f"::{more} more errors" in errors[9]


@pytest.mark.sarif
def test_sarif_is_valid():
    schema = json.loads(Path(os.environ["GGUFSCOPE_SARIF_SCHEMA"]).read_bytes())
    jsonschema.validate(sarif(), schema, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize("format", FORMATS)
def test_text_from_a_file_is_no_command_in_a_ci_log(format):
    model = quantized_llama()
    model.keys["general.name"] = "##[error]\n::error::x"
    result = cli(
        "check", model.write(Path("m.gguf")), "--expect=general.name=a", "--format", format
    )
    assert result.code == 1 and "##[" not in result.out and "\n::error::" not in result.out
