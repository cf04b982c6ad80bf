"""`check --expect`: present, at least, at most and one of, beside the plain KEY=VALUE."""

from pathlib import Path

import pytest
from gguf import GGUFValueType

import ggufscope
from tests.support.builder import array, f32, llama, u32
from tests.support.running import cli


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = llama()
    model.keys |= {"n": u32(8192), "eps": f32(1e-5), "nan": f32(float("nan")), "flag": True}
    model.keys |= {"licence": "mit", "end": "<|end|>", "odd": ">=5", "bar": "a|b"}
    model.keys |= {"sizes": array(GGUFValueType.UINT32, [2, 8]), "general.file_type": u32(15)}
    model.keys |= {"x.in": "a", "x.present": False, "said": "x in y"}
    model.write(Path("m.gguf"))


def check(*flags):
    return cli("check", "m.gguf", "--select=expect", *flags)


@pytest.mark.parametrize(
    ("met", "unmet", "words"),
    [
        ("n>=8k", "n>=8,193", "n is 8192, expected at least 8,193"),
        ("n <= 8192", "n <= 4k", "expected at most 4k"),
        ("eps>=1e-5", "eps>=1.1e-5", "at least"),
        ("eps<=1e-5", "nan<=1e9", "at most"),
        ("sizes>=2", "sizes>=3", "at least 3"),
        ("n>=0", "none>=0", "none is absent, expected at least 0"),
        ("licence present", "none present", "none is absent"),
        ("none absent", "licence absent", "expected it to be absent"),
        ("licence in apache-2.0 | mit", "licence in mi|t", "expected one of mi, t"),
        ("n in 4,096|8k", "n in 4096", "one of 4096"),
        ("general.file_type in Q8_0|q4_k_m", "general.file_type in Q8_0|F16", "15 (Q4_K_M)"),
        ('end in ["<|end|>", "a=b"]', 'end in ["end"]', "one of end"),
        # Whatever follows a plain equals sign is the value, as it always was.
        ("odd=>=5", "licence=*", "expected *"),
        ("bar=a|b", "licence=mit|bsd", "expected mit|bsd"),
        ("said = x in y", "licence = present", "expected present"),
    ],
)
def test_each_form(met, unmet, words):
    assert check("--expect", met).code == 0
    result = check("--expect", met, "--expect", unmet)
    assert result.code == 1 and words in result.out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("n", "in quotes"),  # what a shell leaves of n>=8k
        ("n>8", "in quotes"),
        ("n!=1", "in quotes"),
        ("n>=many", "a number"),
        ("n>=nan", "a number"),
        ("licence>=1", "needs a number"),
        ("flag<=1", "needs a number"),
        ("licence in mit,bsd", "A|B"),
        ("end in <|end|>", "A|B"),
        ("licence in [mit]", "A|B"),
        ("n in 8192|many", "cannot be 'many'"),
    ],
)
def test_what_is_refused(text, words):
    assert words in check("--expect", text).refusal


def test_the_settings_file_and_the_library():
    table = {"n >=": "4k", "n<=": 4096, "licence in": ["mit", "bsd"], "none present": False}
    toml = '[expect]\n"n >=" = "4k"\n"n<=" = 4096\n"licence in" = ["mit", "bsd"]\n'
    toml += '"none present" = false\nx = { in = "a", present = false }'
    for settings in (toml, 'expect = ["n>=4k", "n<=4096", "licence in mit|bsd"]'):
        Path("ggufscope.toml").write_text(settings)
        [finding] = check("--json").json["models"][0]["findings"]
        assert finding["message"] == "n is 8192, expected at most 4096"
        assert check("--expect", "n<=8k").code == 0
    for expect in (table, ["n<=4096", "licence present"], "n<=4096"):
        [found] = ggufscope.check("m.gguf", select=["expect"], expect=expect).findings
        assert found.fingerprint == finding["fingerprint"]
