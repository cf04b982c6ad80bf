"""Arguments as people type them."""

import errno

import pytest

from ggufscope.cli import main
from ggufscope.errors import MissingSourceError, UsageError
from ggufscope.sizes import parse_size, read_count
from ggufscope.sources.base import named_errors
from tests.support.builder import llama
from tests.support.running import cli


@pytest.fixture
def model(path):
    return llama().write(path)


@pytest.mark.parametrize("text", ["32768", "32,768", "32_768", "32 768", "32k", " 32 K", "32Ki"])
def test_each_spelling_of_a_count(text):
    assert read_count(text) == 32768


@pytest.mark.parametrize("text", ["", "k", "-1", "4,5", "32.768", "1.5k", "3,27,68", "0,500", "8G"])
def test_an_unclear_count_is_not_guessed(text):
    assert read_count(text) is None


def test_a_size_takes_thousands_only_where_they_are_clear():
    assert parse_size("4,000,000", "--fit") == 4_000_000
    with pytest.raises(UsageError):
        parse_size("4,500 GB", "--fit")


@pytest.mark.parametrize("command", ["memory", "rope"])
def test_a_context_is_a_count(model, command):
    expected = cli(command, model, "--context", "1048576", "--json").json
    for text in ("1M", "1024k", "1,048,576"):
        assert cli(command, model, "--context", text, "--json").json == expected
    assert "32k" in cli(command, model, "--context", "lots").refusal
    assert "range" in cli(command, model, "--context", "0").refusal


def test_a_choice_is_taken_in_any_case(model):
    typed = cli("stats", model, "--format", "JSON", "--sort", "RMS")
    assert typed.json == cli("stats", model, "--json", "--sort", "rms").json


def test_an_unmatched_wildcard_as_windows_reports_it_is_a_missing_file():
    invalid = OSError(errno.EINVAL, "Invalid name")
    invalid.winerror = 123
    with pytest.raises(MissingSourceError, match="no such file"), named_errors("none*"):
        raise invalid


def test_wildcards_are_expanded_where_the_shell_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(main, "_SHELL_EXPANDS", False)
    monkeypatch.chdir(tmp_path)
    for name in ("a[1].gguf", "b.gguf"):
        llama().write(tmp_path / name)
    listed = cli("ls", "--json", "*.gguf").json["models"]
    assert [row["source"] for row in listed] == ["a[1].gguf", "b.gguf"]
    assert cli("check", "a[1]*").code == 0
    assert "none*: no such file" in cli("dump", "none*").refusal
    assert "'*'" in cli("memory", "b.*", "--context", "*").refusal
