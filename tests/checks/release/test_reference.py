"""`check --reference`"""

import pytest

import ggufscope
from tests.support.releases import by_file, faults_by_file, skips, the_fault, trained, write_quants
from tests.support.running import cli
from tests.support.tiny import Tiny, build_tiny


@pytest.fixture
def source(tmp_path):
    return write_quants(tmp_path, "F16 Q8_0 Q5_0")[0]


@pytest.fixture
def stale(tmp_path):
    return write_quants(tmp_path, "Q4_0", trained(build_tiny("llama"), norms=False), "other")[0]


def test_it_finds_other_weights_under_the_same_norms(tmp_path, source, stale):
    found = the_fault([tmp_path, "--reference", source], stale.name, "reference", source.name)
    assert (found["severity"], len(found["tensors"])) == ("error", 16)
    assert not ggufscope.check(stale, reference=source)
    assert ggufscope.check(tmp_path / "m-Q5_0.gguf", reference=source)


def test_siblings_that_fail_it_do_not_outvote_one_that_passes(tmp_path, source):
    write_quants(tmp_path / "quants", "Q8_0 Q5_0", trained(build_tiny("llama")))
    write_quants(tmp_path / "quants", "Q4_0")
    found = faults_by_file(tmp_path / "quants", "--reference", source)
    assert set(found) == {"m-Q8_0.gguf", "m-Q5_0.gguf"}


def test_the_reference_is_not_checked_against_itself(tmp_path, source):
    found = by_file(tmp_path, "--reference", source)
    assert "reference" in found[source.name]["not_applicable"]
    assert "reference" in found["m-Q8_0.gguf"]["passed"]
    assert cli("check", source, "--reference", source).code == 2


def test_a_quant_can_be_the_reference(tmp_path, source, stale):
    the_fault([tmp_path, "--reference", tmp_path / "m-Q8_0.gguf"], stale.name, "reference")


def test_it_runs_whatever_is_selected_until_an_override_takes_it_back(tmp_path, source, stale):
    arguments = [tmp_path, "--reference", source, "--select", "non-finite"]
    the_fault(arguments, stale.name, "reference")
    config = tmp_path / "ggufscope.toml"
    config.write_text('[[overrides]]\nfiles = "*-Q4_0.gguf"\nignore = ["reference"]')
    assert faults_by_file(*arguments, "--config", config) == {}


def test_a_missing_tensor_is_named(tmp_path, source):
    [own] = write_quants(tmp_path, "Q4_0", build_tiny("llama", tensors={"output.weight": None}))
    the_fault([own, "--reference", source], own.name, "reference", "missing", "output.weight")


def test_what_could_not_be_compared_does_not_pass(tmp_path, source):
    source.write_bytes(source.read_bytes()[:-1000])
    arguments = [tmp_path / "m-Q8_0.gguf", "--reference", source]
    assert the_fault(arguments, "m-Q8_0.gguf", "reference")["severity"] == "warning"
    assert "reference" in skips(by_file(*arguments)["m-Q8_0.gguf"])
    result = cli("check", *arguments)
    assert result.code == 1 and "NOT VERIFIED" in result.out
    assert "leave out --reference" in " ".join(result.out.split())


def test_a_quantizer_named_in_the_file_name_passes_no_other_weights(tmp_path, source, stale):
    result = ggufscope.check(stale.rename(tmp_path / "m-gptq-Q4_0.gguf"), reference=source)
    assert result.verdict == "not-verified"


def test_requests_that_cannot_be_met(tmp_path, source, stale):
    def refusal(reference, *more):
        return cli("check", stale, "--reference", reference, *more).refusal

    assert "none are to be read" in refusal(source, "--no-data")
    assert "no such file" in refusal(tmp_path / "absent.gguf")
    assert "needs a model" in refusal(Tiny({"general.type": "imatrix"}).write(tmp_path / "i.gguf"))


@pytest.mark.models
def test_a_checkpoint_as_the_reference(models, tmp_path):
    own, folder = models / "gguf/t5-small-Q4_K_M.gguf", models / "hf/t5-small"
    assert "reference" in by_file(own, "--reference", folder)[own.name]["passed"]
    assert cli("check", own, "--reference", models / "hf/all-MiniLM-L6-v2").code == 1
