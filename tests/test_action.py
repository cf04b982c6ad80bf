"""The GitHub action's script, run as the runner would, and the pre-commit hook's entry."""

import json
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


for_bash = pytest.mark.skipif(os.name != "posix", reason="the script is for bash")


def run_action(tmp_path, sources, arguments=""):
    installed = tmp_path / "ggufscope/bin/ggufscope"
    installed.parent.mkdir(parents=True)
    installed.write_text(f'#!/bin/sh\nexec {shlex.join(command_line())} "$@"\n')
    installed.chmod(0o755)
    runner = {"GITHUB_OUTPUT": tmp_path / "output", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    inputs = {"SOURCES": sources, "STRICT": "true", "ARGUMENTS": arguments}
    return subprocess.run(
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
        cwd=tmp_path,
    )


@for_bash
@pytest.mark.parametrize(
    ("model", "arguments", "code"),
    [("tiny-t5", "", 0), ("broken-llama", "", 1), ("tiny-t5", " --max-size\n1 KiB\n", 1)],
)
def test_the_action(tmp_path, model, arguments, code):
    source = shutil.copy(ROOT / f"fixtures/{model}.gguf", tmp_path / "a $(model).gguf")
    done = run_action(tmp_path, f"{source}\n", arguments)
    assert (done.returncode, "::error" in done.stdout) == (code, bool(code)), done.stderr
    assert ("FAILED" in (tmp_path / "summary").read_text()) == bool(code)
    reports = Path((tmp_path / "output").read_text().strip().removeprefix("reports="))
    promised = re.findall(r"check\.\w+", ACTION["outputs"]["reports"]["description"])
    assert all((reports / name).stat().st_size for name in promised)


@for_bash
def test_the_action_expands_globs_and_fails_on_one_that_matches_nothing(tmp_path):
    names = ["out/a b.gguf", "out/deep/er/c.gguf", "m[1].gguf", "m1.gguf"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "fixtures/tiny-t5.gguf", tmp_path / name)
    done = run_action(tmp_path, " out/**/*.gguf \r\n\nm[1].gguf\nnone/*.gguf\n")
    [report] = tmp_path.glob("ggufscope-reports.*/check.json")
    verdicts = {model["source"]: model["ok"] for model in json.loads(report.read_bytes())["models"]}
    assert verdicts == dict.fromkeys(names[:3], True) | {"none/*.gguf": False}
    assert done.returncode == 2


def test_the_hook():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    files = [path for path in (ROOT / "fixtures").iterdir() if re.search(hook["files"], path.name)]
    result = cli(*hook["entry"].split()[1:], *files)
    assert result.code == 1 and result.out.count(": FAILED") == 1
