"""Exit 0 only for what was verified or waived, and what a baseline may accept."""

import json
import struct
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import ggufscope
from fixtures.build import broken_llama, quantized_llama
from ggufscope.checks.baseline import Baseline
from ggufscope.checks.results import fingerprint
from ggufscope.checks.rule import Hit, find_rule
from tests.support.places import hub, server  # noqa: F401
from tests.support.running import cli
from tests.support.tiny import Tiny, write_tiny

FORMATS = ["table", "markdown", "json", "html", "csv", "github", "junit", "sarif"]
KNOWN = Path("known.json")


@pytest.fixture(autouse=True)
def _models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    quantized_llama().write(Path("sound.gguf"))
    broken_llama().write(Path("broken.gguf"))
    unknown = quantized_llama()
    unknown.keys["tokenizer.ggml.model"] = "lama"
    unknown.write(Path("unknown.gguf"))
    entry = struct.pack("<i", 19) + b"blk.0.attn_q.weight" + struct.pack("<ii32f", 1, 32, *[1] * 32)
    Path("imatrix.dat").write_bytes(struct.pack("<i", 1) + entry)


def save(*arguments):
    KNOWN.write_bytes(cli("check", *arguments, "--json").raw)


def code(*arguments):
    return cli("check", *arguments).code


@pytest.mark.parametrize("source", ["unknown.gguf", "imatrix.dat"])
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_says_not_verified(source, format):
    result = cli("check", source, "--format", format)
    assert result.code == 1 and "not verified" in result.out.lower().replace("-", " ")
    assert "FAILED" not in result.out
    if format == "junit":
        assert ElementTree.fromstring(result.raw).get("failures") == "1"


@pytest.mark.parametrize("source", ["unknown.gguf", "imatrix.dat"])
def test_not_verified_is_waived_by_name_or_by_a_baseline(source):
    result = ggufscope.check(source)
    assert (bool(result), result.verdict) == (False, "not-verified")
    [rule] = {one.rule for one in (*result.findings, *result.skipped) if one.unverified}
    assert code(source, "--ignore", rule) == 0
    save(source)
    assert code(source, "--baseline", KNOWN) == 0


def test_a_rule_that_was_waived_in_the_baseline_is_not_accepted_as_unverified():
    save("imatrix.dat", "--ignore", "imatrix")
    assert code("imatrix.dat", "--baseline", KNOWN) == 1


def test_an_older_imatrix_in_a_folder_is_only_a_note():
    assert code(".", "--exclude", "broken*", "--exclude", "unknown*") == 0


def test_a_failure_outranks_not_verified():
    assert ggufscope.check("unknown.gguf", max_size=1).verdict == "failed"
    assert cli("check", ".", "--json").json["verdict"] == "failed"
    assert "1 passed, 1 not verified, 1 failed" in cli("check", *Path().glob("*.gguf")).out


def test_strict_wants_all_of_a_remote_file_or_a_waiver(hub):  # noqa: F811
    hub.create("org/m", [Path("sound.gguf")])
    flags = ([], ["--strict"], ["--strict", "--data"], ["--strict", "--no-data"])
    assert [code("hf://org/m", *each) for each in flags] == [0, 1, 0, 0]


def test_a_repo_has_no_hidden_models(hub):  # noqa: F811
    hub.create("org/m", [Path("sound.gguf"), Path("broken.gguf").rename(".old.gguf")])
    assert (code("hf://org/m"), code("hf://org/m/.old.gguf")) == (0, 1)


def test_rendering_is_the_default_and_can_be_waived():
    model = quantized_llama()
    model.keys["tokenizer.chat_template"] = "{% for m in messages %}{{ m.text }}</s>{% endfor %}"
    path = model.write(Path("m.gguf"))
    assert code(path, "--strict") == 1
    assert code(path, "--strict", "--no-render", "--require-complete") == 0
    assert "not checked: render" in cli("check", path, "--no-render").out
    only = path, "--strict", "--select", "truncated"
    assert (code(*only), code(*only, "--render")) == (0, 1)


@pytest.mark.parametrize("format", FORMATS)
def test_a_usage_error_is_no_model(format):
    result = cli("check", "sound.gguf", "--base", "sound.gguf", "--format", format, "-o", "out")
    text = Path("out").read_text()
    assert result.code == 2 and "no file was checked against" in " ".join(text.split())
    assert format == "sarif" or "unreadable:" not in text
    if format == "json":
        report = json.loads(text)
        assert (report["ok"], [m["source"] for m in report["models"]]) == (False, ["sound.gguf"])


def test_the_library_takes_settings_and_baselines():
    Path("ggufscope.toml").write_text('baseline = "known.json"')
    save("broken.gguf", "--no-config")
    assert not ggufscope.check("broken.gguf")
    assert ggufscope.check("broken.gguf", config="ggufscope.toml")
    assert ggufscope.check(["broken.gguf", "sound.gguf"], baseline=KNOWN)
    assert not ggufscope.check(["sound.gguf", "absent.gguf"])
    for source, more in (([], {}), (["absent.gguf"], {}), ("sound.gguf", {"base": "sound.gguf"})):
        with pytest.raises(ggufscope.GGUFScopeError):
            ggufscope.check(source, **more)


@pytest.mark.parametrize("flags", [["page.gguf"], [".", "--no-data", "--require-complete"]])
def test_a_baseline_accepts_no_unreadable_file_and_no_incomplete_check(flags):
    Path("page.gguf").write_text("<html>")
    save(*flags)
    assert code(*flags, "--baseline", KNOWN) == 1
    assert code(*flags, "--baseline", KNOWN, "--update-baseline") == 1


def accepted(severity="error", **more):
    saved = {"rule": "non-finite", "severity": severity, "message": "", "tensors": ["a"]}
    saved["fingerprint"] = fingerprint("non-finite", severity, Hit("", tensors=("a",)))
    KNOWN.write_text(json.dumps({"models": [{"source": "m.gguf", "findings": [saved], **more}]}))
    return Baseline(KNOWN)


def test_one_saved_finding_accepts_one_finding_of_each_file():
    baseline, rule, hit = accepted(), find_rule("non-finite"), Hit("", tensors=("a",))
    for source in ("a/m.gguf", "b/m.gguf"):
        own = baseline.for_model(source)
        assert [own.take(rule, hit), own.take(rule, hit)] == [True, False]


def test_files_of_one_name_are_matched_to_a_baseline_by_their_folders():
    for folder, model in (("a", broken_llama()), ("b", quantized_llama())):
        model.write(Path(folder, "m.gguf"))
    save("a", "b")
    broken_llama().write(Path("b/m.gguf"))
    assert (code("a", "--baseline", KNOWN), code("b", "--baseline", KNOWN)) == (0, 1)


def test_only_a_baseline_from_before_severities_rose_accepts_a_worse_finding():
    rule, hit = find_rule("non-finite"), Hit("", tensors=("a",))
    assert accepted("warning").for_model("m.gguf").take(rule, hit)
    assert not accepted("warning", verdict="passed").for_model("m.gguf").take(rule, hit)


def test_a_baseline_is_renewed_only_on_purpose():
    Path("ggufscope.toml").write_text('baseline = "known.json"')
    assert code("sound.gguf", "--update-baseline") == 0
    before = KNOWN.read_bytes()
    for flags in (["--report", "json=known.json"], ["--json", "-o", "./known.json"]):
        assert "--update-baseline" in cli("check", "broken.gguf", *flags).refusal
    assert code("typo", "--json", "-o", KNOWN) == 2
    assert code("broken.gguf", "typo", "--update-baseline") == 2
    assert code("broken.gguf", "--update-baseline", "-o", "no/folder") == 2
    assert (KNOWN.read_bytes(), code("broken.gguf")) == (before, 1)
    assert (code("broken.gguf", "--update-baseline"), code("broken.gguf")) == (0, 0)
    assert "needs a baseline" in cli("check", ".", "--no-config", "--update-baseline").refusal


@pytest.mark.parametrize(
    ("kept", "flags"),
    [
        ("ck/model.safetensors", "--reference ck --ignore nosuch --report junit={}"),
        ("ck/config.json", "--reference ck --no-config --report json={}"),
        ("ggufscope.toml", "--report junit={}"),
        ("my.toml", "--config my.toml --report junit={}"),
        ("known.json", "--report sarif={}"),  # the settings that name it cannot be read
        ("my.toml", "--no-config --baseline {} --update-baseline"),
    ],
)
def test_a_refused_run_keeps_its_inputs(kept, flags):
    Path("ck").mkdir()
    text = 'baseline = "known.json"\nstrikt = true'
    for name in ("ggufscope.toml", kept):
        Path(name).write_text(text)
    assert code("sound.gguf", *flags.format(kept).split()) == 2
    assert Path(kept).read_text() == text


def test_base_is_for_the_companion_and_takes_no_other_model_for_a_draft(tmp_path):
    base = write_tiny("llama", tmp_path / "a.gguf")
    other = write_tiny("qwen2", tmp_path / "b.gguf")
    keys = {"general.type": "imatrix", "imatrix.datasets": ["text"]}
    sums = {"in_sum2": np.ones((1, 32), np.float32), "counts": np.ones((1, 1), np.float32)}
    Tiny(keys, {f"blk.0.attn_q.weight.{end}": v for end, v in sums.items()}).write(
        tmp_path / "i.gguf"
    )
    found = {model.source: model for model in ggufscope.check(tmp_path, base=base).models}
    assert "base-model" in found[str(other)].not_applicable
    assert "base-model" not in found[str(tmp_path / "i.gguf")].not_applicable
