"""`check` against the real llama.cpp, the real converter and real models."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.loader.builds import CURRENT, build_named, builds
from tests.loader.files import ModelFile
from tests.loader.judging import try_on
from tests.loader.oddities import oddities
from tests.loader.sample import Sample
from tests.support import convert_tiny
from tests.support.findings import check, faults
from tests.support.llama import run_llama
from tests.support.stock_models import NOT_RUN, STOCK_MODELS
from tests.support.tiny import RECIPES, build_tiny, write_tiny


@pytest.mark.parametrize("name", RECIPES)
def test_every_tiny_model_passes(name, path):
    assert faults(write_tiny(name, path)) == []


@pytest.mark.llama
@pytest.mark.parametrize("name", RECIPES)
def test_the_older_build_runs_a_tiny_model_unless_a_note_says_otherwise(name, path):
    rules = [finding.rule for finding in check(write_tiny(name, path)).findings]
    verdict = run_llama(path)
    assert verdict.sound == ("needs-newer-build" not in rules), verdict.log


@pytest.mark.llama
@pytest.mark.current
def test_odd_files_get_the_same_verdict():
    """Unlike the loader's samples, the tiny models have four kinds of vocabulary."""
    trials = []
    for name in RECIPES:
        tiny = build_tiny(name)
        model = ModelFile(tiny.keys, {n: values.shape[::-1] for n, values in tiny.tensors.items()})
        judges = [build for build in builds() if build.ask(model, "run").ok]
        assert build_named(CURRENT) in judges, name
        changed = oddities(model, random.Random(name), rounds=3)
        trials += [try_on(judges, Sample(name), mutant) for mutant in changed]
    assert [str(t) for t in trials if t.disagreement] == []
    assert 0.1 < sum(trial.runs[CURRENT] for trial in trials) / len(trials) < 0.9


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


@pytest.mark.models
def test_real_models_pass(models):
    paths = sorted((models / "gguf").rglob("*.gguf"))
    assert paths
    assert {path.name: found for path in paths if (found := faults(path))} == {}
