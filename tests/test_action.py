"""The GitHub action's script, run as the runner would, and the pre-commit hook's entry."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.running import cli, command_line
from tests.support.schemas import ROOT

ACTION = yaml.safe_load((ROOT / ".github/actions/check/action.yml").read_text())


@pytest.mark.skipif(os.name != "posix", reason="the script is for bash")
@pytest.mark.parametrize(
    ("model", "arguments", "code"),
    [("tiny-t5", "", 0), ("broken-llama", "", 1), ("tiny-t5", " --max-size\n1 KiB\n", 1)],
)
def test_the_action(tmp_path, model, arguments, code):
    installed = tmp_path / "ggufscope/bin/ggufscope"
    installed.parent.mkdir(parents=True)
    installed.write_text(f'#!/bin/sh\nexec {shlex.join(command_line())} "$@"\n')
    installed.chmod(0o755)
    source = shutil.copy(ROOT / f"fixtures/{model}.gguf", tmp_path / "a $(model).gguf")
    runner = {"GITHUB_OUTPUT": tmp_path / "output", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    inputs = {"SOURCES": f"{source}\n", "STRICT": "true", "ARGUMENTS": arguments}
    done = subprocess.run(
        [
            "bash",
            "--noprofile",
            "--norc",
            "-eo",
            "pipefail",
            "-c",
            ACTION["runs"]["steps"][1]["run"],
        ],
        env=os.environ | runner | inputs | {"RUNNER_TEMP": tmp_path},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "::error" in done.stdout) == (code, bool(code)), done.stderr
    assert ("FAILED" in (tmp_path / "summary").read_text()) == bool(code)
    reports = Path((tmp_path / "output").read_text().strip().removeprefix("reports="))
    promised = re.findall(r"check\.\w+", ACTION["outputs"]["reports"]["description"])
    assert all((reports / name).stat().st_size for name in promised)


def test_the_hook():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    files = [path for path in (ROOT / "fixtures").iterdir() if re.search(hook["files"], path.name)]
    result = cli(*hook["entry"].split()[1:], *files)
    assert result.code == 1 and result.out.count("FAILED") == 1
