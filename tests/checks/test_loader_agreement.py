"""`check` against the real llama.cpp, the real converter and real models."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import convert_tiny, mutants
from tests.support.findings import check, faults
from tests.support.llama import run_llama
from tests.support.stock_models import NOT_RUN, STOCK_MODELS
from tests.support.tiny import RECIPES, build_tiny, write_tiny

SAMPLE = 2 * len(RECIPES) * len(mutants.MUTATIONS)


@pytest.mark.parametrize("name", RECIPES)
def test_every_tiny_model_passes(name, path):
    assert faults(write_tiny(name, path)) == []


@pytest.mark.llama
@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
@pytest.mark.parametrize("name", RECIPES)
def test_llama_cpp_runs_every_tiny_model(name, cache_type, path):
    verdict = run_llama(write_tiny(name, path), cache_type=cache_type)
    assert verdict.sound, verdict.log


@pytest.mark.llama
def test_mutants_get_the_same_verdict(tmp_path):
    trials = list(mutants.trials(seed=0, count=SAMPLE, folder=tmp_path))
    assert [str(trial) for trial in trials if trial.false_alarm] == []
    missed = [trial for trial in trials if trial.missed]
    assert len(missed) <= SAMPLE * (1 - mutants.AGREEMENT_NEEDED), "\n".join(map(str, missed))
    assert 0.1 < sum(trial.verdict.sound for trial in trials) / SAMPLE < 0.9


HOSTILE = st.sampled_from(
    [
        None,
        0,
        1,
        513,
        2**32 - 1,
        np.int32(-1),
        np.uint64(2**63),
        np.nan,
        "",
        True,
        [0],
        [-1, 2],
        ["a"],
    ]
)


@settings(max_examples=30)
@given(st.sampled_from(["llama-moe", "qwen35", "deepseek2", "t5", "bert"]), st.data())
def test_hostile_values_give_findings_of_bounded_size(path, name, data):
    keys = data.draw(
        st.dictionaries(st.sampled_from(list(build_tiny(name).keys)), HOSTILE, max_size=4)
    )
    result = check(write_tiny(name, path, keys=keys), data=False)
    assert all(0 < len(finding.message) < 4000 and finding.hint for finding in result.findings)


@pytest.fixture(scope="module")
def converted(models, tmp_path_factory):
    return convert_tiny.stock_conversions(models, tmp_path_factory.mktemp("converted"))


@pytest.mark.converter
@pytest.mark.models
@pytest.mark.llama
def test_the_converters_output_runs_and_passes(converted):
    for name in STOCK_MODELS.keys() - NOT_RUN:
        assert faults(converted / name / "model.gguf") == [], name
        assert run_llama(converted / name / "model.gguf").sound, name
    for path in converted.glob("*/mmproj.gguf"):
        assert faults(path) == [], path


@pytest.mark.models
def test_real_models_pass(models):
    paths = sorted((models / "gguf").rglob("*.gguf"))
    assert paths
    assert {path.name: found for path in paths if (found := faults(path))} == {}
