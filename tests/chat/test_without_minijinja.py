"""minijinja has no wheel for Windows on ARM."""

import sys

from tests.support.running import cli
from tests.support.schemas import ROOT

MODEL = ROOT / "fixtures/tiny-llama-F16.gguf"


def test_a_template_that_cannot_be_run_is_not_verified_unless_waived(monkeypatch):
    monkeypatch.setitem(sys.modules, "minijinja", None)
    result = cli("check", MODEL, "--json")
    assert (result.code, result.json["verdict"]) == (1, "not-verified")
    assert "minijinja is not installed" in result.out
    assert cli("check", MODEL, "--no-render").code == 0
    assert cli("template", MODEL).code == 1
