"""The built wheel and a git URL, each in a clean environment outside the checkout."""

import json
import shutil
import subprocess
import zipfile

import pytest

from tests.support.schemas import ROOT

pytestmark = pytest.mark.packaging


def run_installed(package, folder, *arguments, numpy="numpy"):
    shutil.copy(ROOT / "fixtures/tiny-t5.gguf", folder)
    command = ["uv", "tool", "run", "--isolated", "--python", "3.11", "--with", numpy]
    return subprocess.check_output(
        [*command, "--from", package, "ggufscope", *arguments], cwd=folder
    )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(["uv", "build", "--wheel", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("numpy", ["numpy<2", "numpy>=2"])
def test_the_wheel_runs_with_only_its_declared_dependencies(wheel, tmp_path, numpy):
    assert "ggufscope/py.typed" in zipfile.ZipFile(wheel).namelist()
    page = run_installed(wheel, tmp_path, "dump", "tiny-t5.gguf", "--html", numpy=numpy)
    assert b"Encoder Blocks" in page
    report = run_installed(wheel, tmp_path, "check", "tiny-t5.gguf", "--json", numpy=numpy)
    assert json.loads(report)["ok"]


def test_a_git_url_runs(tmp_path):
    text = run_installed(f"git+{ROOT.as_uri()}", tmp_path, "dump", "tiny-t5.gguf", "--markdown")
    assert b"(#dec_blk_0)" in text
