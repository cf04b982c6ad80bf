"""The report gives the verdict, then what differs, then the remedy. What matches is a count."""

import csv
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ggufscope
from ggufscope.compare.report import diff_report
from ggufscope.compare.tables import error_text
from ggufscope.compare.tokenizer.limits import Limit
from ggufscope.render.escape import visible_code
from tests.support.builder import File, blob, f32, llama, weights
from tests.support.checkpoints import decoder
from tests.support.running import cli
from tests.support.tokenized import TEMPLATE, byte_pairs

CHAT, EOS = "tokenizer.chat_template", "tokenizer.ggml.eos_token_id"


def stale():
    pair = byte_pairs()
    pair.keys |= {"eos_token_id": 3, CHAT: TEMPLATE + "!"}
    return pair


@pytest.mark.parametrize("format", ["table", "markdown", "html"])
def test_the_verdict_then_the_differences_then_the_command(tmp_path, format):
    text = stale().diff(tmp_path, "--format", format).out
    text = re.sub(r"(?s).*</nav>", "", text)
    marks = ("Verdict", "will use 3", "{% endfor %}", "This mends 2 differences", "ggufscope fix")
    places = [text.index(mark) for mark in marks]
    assert places == sorted(places) and places[0] < 30
    assert f"in {EOS} and {CHAT}" in text.replace("\\", "").partition("\n")[0] or format == "html"


def test_what_matches_waits_for_full(tmp_path):
    pair = decoder()
    short, full = (pair.diff(tmp_path, *flags).out for flags in ([], ["--full"]))
    for name in ("llama.block_count", "blk.1.attn_norm.weight", "Error by role"):
        assert name in full and name not in short


def test_csv_has_what_differs_first(tmp_path):
    rows = list(csv.DictReader(stale().diff(tmp_path, "--format", "csv").out.splitlines()))
    assert {row["name"] for row in rows[:2]} == {EOS, CHAT}


@pytest.mark.parametrize("count", [0, 1, 4, 5, 6, 30])
def test_a_match_fits_one_screen(tmp_path, monkeypatch, count):
    notes = tuple(f"Note {n} says {'much, ' * (n * 7 % 40)}and ends." for n in range(count))
    limits = (Limit("Korean", "it is split into letters", ("b1",)),)
    found = replace(ggufscope.diff(*decoder().write(tmp_path)), notes=notes, limits=limits)
    monkeypatch.setattr("ggufscope.cli.diff.diff_sources", lambda *_, **__: found)
    monkeypatch.setenv("COLUMNS", "80")
    text = re.sub(r"\x1b\[[\d;]*m", "", cli("diff", "a", "b", terminal=True).out)
    assert len(text.splitlines()) < 24 and max(map(len, text.splitlines())) <= 80
    assert text.startswith("Verdict: the GGUF matches the checkpoint, except for Korean")
    rest = re.search(r"--full shows (\d+)", text)
    assert text.count("- Note ") + (int(rest[1]) if rest else 0) == count
    full = cli("diff", "a", "b", "--full").out
    assert full.count("- Note ") == count and "it is split into letters" in full
    assert cli("diff", "a", "b", "--json").json["limits"][0]["builds"] == ["b1"]


@given(st.floats(min_value=0, allow_nan=False))
def test_an_error_is_never_in_exponent_form_or_rounded_to_nothing(error):
    text = error_text(error)
    assert re.fullmatch(r"inf|[<>]?[\d,.]+%", text) and len(text) <= 9
    if text[0].isdigit():
        assert float(text[:-1]) / 100 == pytest.approx(error, rel=0.5, abs=0)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda values, n: values * 0, "8 tensors: every value is zero."),
        (lambda values, n: values * (n + 2), "; and 5 more alike."),
    ],
)
def test_one_cause_in_many_roles_is_one_finding(tmp_path, spoil, words):
    pair = decoder()
    matrices = [name for name, v in pair.converted.items() if v.ndim > 1 and "blk" in name]
    pair.converted |= {name: spoil(pair.converted[name], n) for n, name in enumerate(matrices)}
    text = pair.diff(tmp_path).out
    [finding] = re.findall("(?m)^- .*", text.partition("Compared")[0])
    assert words in finding and "convert it again" in text
    assert sum(not t["ok"] for t in pair.diff(tmp_path, "--json").json["tensors"].values()) == 8


def test_json_has_each_answer_and_the_command(tmp_path):
    model, checkpoint = stale().write(tmp_path)
    report = cli("diff", model, checkpoint, "--json").json
    edits = {edit["key"]: edit["value"] for item in report["tokenizer"] for edit in item["edits"]}
    assert edits == {EOS: 2, CHAT: TEMPLATE}
    words = ["ggufscope", "fix", str(model), "--from", str(checkpoint), "--in-place"]
    assert shlex.split(report["fix_command"].replace("\\", "/")) == [
        word.replace("\\", "/") for word in words
    ]


def test_between_ggufs_the_command_needs_a_copied_key_and_the_same_weights(tmp_path):
    b = llama().write(tmp_path / "b.gguf")

    def against_b(keys, tensors=()):
        file = llama()
        file.keys |= keys
        file.tensors.update(tensors)
        return ggufscope.diff(file.write(tmp_path / "a.gguf"), b)

    base, name = {"llama.rope.freq_base": f32(5e5)}, {"general.name": "other"}
    assert against_b(name).fix_command is None
    assert against_b(base, {"output_norm.weight": blob(np.zeros(32))}).fix_command is None
    both = against_b(base | name)
    assert both.fixable == ("llama.rope.freq_base",)
    assert "This mends 1 of 2 differences" in str(diff_report(both, full=False))


def test_rename_pairs_tensors_of_two_ggufs(tmp_path):
    a = File(tensors={"w": blob(weights(8))}).write(tmp_path / "a.gguf")
    b = File(tensors={"module.w": blob(weights(8))}).write(tmp_path / "b.gguf")
    assert [cli("diff", a, b, *more).code for more in ([], ["--rename", r"^module\.="])] == [1, 0]
    assert ggufscope.diff(a, b, rename=r"^module\.=")


@pytest.mark.parametrize(
    ("lines", "shown"),
    [
        (" a\n+", " a\n+⏎ (a newline at the end)"),
        (" a\n-\n--- B", " a\n-⏎ (a newline at the end)\n--- B"),
        (" a\n+\n b ", " a\n+⏎ (an empty line)\n b "),
        ("-a\n+a \t", "-a\n+a␣⇥"),
    ],
)
def test_changed_white_space_shows(lines, shown):
    assert (visible_code(lines, "diff"), visible_code(lines, "text")) == (shown, lines)
