"""What only a whole process shows, and where output goes."""

import errno
import io
import os
import re
import subprocess
import sys
import zipfile
from importlib import import_module

import pytest

import ggufscope
from ggufscope.cli.main import COMMANDS, run
from tests.support.builder import File, hole, llama, minimal, strings
from tests.support.running import cli, command_line, process
from tests.support.schemas import ROOT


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


def test_no_summary_is_cut_off_in_the_help(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    listed = "".join(cli("--help").out.partition("Commands:")[2].split())
    for name in COMMANDS:
        summary = import_module(f"ggufscope.cli.{name}").command.__doc__.partition("\n\n")[0]
        assert name + "".join(summary.split()) in listed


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


def in_shell(script, *arguments, cwd=None):
    """`script` runs the command as "$@"."""
    if sys.platform != "linux":
        pytest.skip("needs a POSIX shell and /dev/full")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = ["sh", "-c", script, "sh", *command_line(*arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd)


@pytest.mark.parametrize(("redirect", "cause"), [(">&-", "closed"), (">/dev/full", "No space")])
@pytest.mark.parametrize("first", ["dump", "--help", "--version"])
def test_an_output_that_fails_is_exit_2(path, redirect, cause, first):
    done = in_shell(f'"$@" {redirect}', first, minimal().write(path))
    [line] = done.stderr.splitlines()
    assert (done.returncode, cause in line) == (2, True)


def test_help_to_a_reader_that_has_left_is_no_failure():
    read_end, write_end = os.pipe()
    os.close(read_end)
    done = subprocess.run(command_line("--help"), stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("arguments", ["--help", "--version", "dump --help", "rules --json"])
def test_a_closed_pipe_as_windows_reports_it_is_no_failure(path, monkeypatch, arguments):
    class ClosedPipe(io.FileIO):
        def write(self, data):
            if data:
                raise OSError(errno.EINVAL, "Invalid argument")
            return super().write(data)

    with ClosedPipe(path, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe, "utf-8", write_through=True))
        assert run(arguments.split()) == 0


@pytest.mark.parametrize("redirect", ["2>&-", "2>/dev/full"])
def test_an_error_that_cannot_be_shown_is_still_exit_2(redirect):
    done = in_shell(f'"$@" {redirect}', "dump", "absent.gguf")
    assert (done.returncode, done.stdout) == (2, "")


def test_closed_streams_do_not_matter_with_an_output_file(path, tmp_path):
    done = in_shell('"$@" <&- >&- 2>&-', "check", llama().write(path), "-o", tmp_path / "out")
    assert (done.returncode, "passed" in (tmp_path / "out").read_text()) == (0, True)


def test_a_deleted_working_folder_is_no_failed_model(path, tmp_path):
    script = 'mkdir gone && cd gone && rmdir ../gone && "$@"'
    assert in_shell(script, "dump", llama().write(path), cwd=tmp_path).returncode == 0
    done = in_shell(script, "check", path, cwd=tmp_path)
    assert done.returncode == 0 or (done.returncode, "folder" in done.stderr) == (2, True)


def test_a_bug_is_exit_2_and_one_line(path):
    script = (
        "import ggufscope.cli.main as cli, ggufscope.model.model as model;"
        "model.Model.open = lambda *_, **__: 1 / 0; cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "dump", path], capture_output=True)
    [line] = done.stderr.decode().splitlines()
    assert (done.returncode, "unexpected ZeroDivisionError" in line) == (2, True)


def test_a_message_holds_no_command_for_a_ci_runner():
    line = cli("dump", "##[error]x\n::error::y").refusal
    assert "##[" not in line


def test_the_package_runs_from_a_zip(path, tmp_path):
    archive = tmp_path / "package.zip"
    with zipfile.ZipFile(archive, "w") as file:
        for member in (ROOT / "ggufscope").rglob("*.*"):
            if member.suffix != ".pyc":
                file.write(member, member.relative_to(ROOT))
    script = "import ggufscope.cli.main as cli; assert '.zip' in cli.__file__; cli.main()"
    arguments = ["check", llama().write(path), "--html"]
    environment = os.environ | {"PYTHONPATH": str(archive)}
    command = [sys.executable, "-c", script, *arguments]
    page = subprocess.check_output(command, env=environment, cwd=tmp_path)
    assert page == cli(*arguments).raw
