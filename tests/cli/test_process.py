"""What only a whole process shows, and where output goes."""

import re
import subprocess
import sys

import pytest

import ggufscope
from ggufscope.cli.main import COMMANDS
from tests.support.builder import File, hole, llama, minimal, strings
from tests.support.running import cli, command_line, process


def test_version_and_completion():
    assert process("--version").out.split() == ["ggufscope", ggufscope.__version__]
    words = {
        "_GGUFSCOPE_COMPLETE": "complete_bash",
        "COMP_WORDS": "ggufscope du",
        "COMP_CWORD": "1",
    }
    assert process("du", env=words).out.split() == ["dump"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command):
    assert f"ggufscope {command}" in cli(command, "--help").out.partition("Examples:")[2]


def test_a_mistyped_command_gets_the_nearest():
    assert "dump" in cli("dumb").refusal


@pytest.mark.parametrize("flag", ["--json", "--markdown", "--full"])
def test_a_narrow_encoding_still_pipes_utf8(path, flag):
    File({"tokens": strings(["▁the"])}).write(path)
    assert "▁the" in process("dump", path, flag, env={"PYTHONIOENCODING": "cp1252"}).out


def test_a_closed_pipe_ends_quietly(path):
    File(tensors={f"blk.{n}.w": hole([8]) for n in range(5000)}).write(path)
    arguments = command_line("dump", path, "--full")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


def test_dump_imports_only_what_it_needs(path):
    script = (
        "import sys; from ggufscope.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    )
    arguments = [sys.executable, "-c", script, "dump", minimal().write(path), "--markdown"]
    loaded = set(subprocess.check_output(arguments).decode().splitlines()[-1].split())
    assert "gguf" in loaded
    assert not loaded & {"rich", "jinja2", "httpx2", "huggingface_hub", "ggufscope.checks"}


def test_no_color(path, monkeypatch):
    assert "\x1b[36m" in cli("dump", minimal().write(path), terminal=True).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[36m" not in cli("dump", path, terminal=True).out


def test_a_narrow_terminal_keeps_names_whole_beside_many_numbers(path):
    text = re.sub(r"\x1b\[[\d;]*m", "", cli("stats", llama().write(path), terminal=True).out)
    assert "blk.0.attn_output.weight" in text.splitlines()
    assert max(map(len, text.splitlines())) <= 80


def test_piped_output_is_never_cut(path):
    name = "long." * 40 + "weight"
    assert name in cli("dump", File(tensors={name: hole([8])}).write(path), "--full").out


def test_output_file_is_whole_and_leaves_nothing_behind(path, tmp_path):
    target = tmp_path / "report.md"
    assert cli("dump", minimal().write(path), "--markdown", "-o", target).out == ""
    assert target.read_bytes() == cli("dump", path, "--markdown").raw
    assert sorted(tmp_path.iterdir()) == [path, target]
    assert "cannot write" in cli("dump", path, "-o", tmp_path / "no" / "folder").refusal


def test_output_never_replaces_a_model(tmp_path):
    first, second = llama().write_shards(tmp_path, [6, 6])
    other = minimal().write(tmp_path / "other.gguf")
    before = [file.read_bytes() for file in (first, second, other)]
    assert "an input" in cli("dump", first, "-o", second).refusal
    assert "never writes over" in cli("dump", first, "-o", other).refusal
    assert [file.read_bytes() for file in (first, second, other)] == before


def test_a_usage_error_does_not_echo_a_signed_link(path):
    line = cli("dump", path, "https://user:word@example.org/m.gguf?sig=secret").refusal
    assert "example.org/m.gguf" in line
    assert not any(secret in line for secret in ("word", "secret"))
