"""The download of a checkpoint on the Hub, for a run."""

import hashlib
from contextlib import ExitStack
from dataclasses import replace

import pytest

from ggufscope.compare.checkpoint.files import open_either
from ggufscope.compare.run.folder import local_folder
from ggufscope.errors import SourceError
from tests.support.places import hub, server  # noqa: F401
from tests.support.runnable import write_checkpoint

pytestmark = pytest.mark.usefixtures("hub")


@pytest.fixture
def files(tmp_path):
    return {file.name: file.read_bytes() for file in write_checkpoint(tmp_path / "ck").iterdir()}


@pytest.mark.parametrize(("inner", "with_code"), [("", False), ("small/", True)])
def test_only_what_a_run_needs_is_downloaded(hub, files, inner, with_code, capsys):  # noqa: F811
    code, unused = {"own.py": b"pass"}, {"pytorch_model.bin": b"old", "model.gguf": b"GGUF"}
    repo = hub.create("owner/repo", {"README.md": b"another revision"})
    repo.push({inner + name: data for name, data in (files | code | unused).items()}, "v1")
    weights = files["model.safetensors"]
    # The real Hub's redirect has these, and a download needs them.
    linked = {"X-Linked-Etag": hashlib.sha256(weights).hexdigest(), "X-Linked-Size": len(weights)}
    hub.always = lambda a: replace(a, headers=a.headers | linked) if a.status == 302 else a
    with ExitStack() as stack:
        checkpoint = open_either(f"hf://owner/repo@v1/{inner}".rstrip("/"), stack)
        folder = local_folder(checkpoint, with_code)
    expected = files | code if with_code else files
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == expected
    assert not capsys.readouterr().err


def test_a_download_that_fails_gets_one_line(hub, files):  # noqa: F811
    hub.create("owner/repo", files)  # its redirect lacks what a download needs
    with ExitStack() as stack:
        checkpoint = open_either("hf://owner/repo", stack)
        with pytest.raises(SourceError, match="the download for --run failed"):
            local_folder(checkpoint, with_code=False)
