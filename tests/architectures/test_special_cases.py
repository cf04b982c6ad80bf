"""Keys whose verdict differs between similar architectures, and that few mutants reach."""

from dataclasses import replace

import pytest

from tests.loader import recording
from tests.loader.builds import CURRENT, knowing
from tests.loader.judging import findings_for
from tests.loader.layout import verdict
from tests.loader.sample import samples_named

RANK_POOLING_RUNS = {
    "clef": True,
    "vllm-decision2": True,
    "lfm2/decision": False,
    "modern-bert/decision": False,
}


def with_rank_pooling(name):
    model = recording.recorded()[name].model
    return replace(model, keys=model.keys | {f"{model.architecture}.pooling_type": 4})


def errors(model):
    return [f.message for f in findings_for(model, {CURRENT: False}) if f.severity == "error"]


@pytest.mark.llama
@pytest.mark.current
@pytest.mark.parametrize(("name", "runs"), RANK_POOLING_RUNS.items())
def test_the_loader_on_a_decision_model_with_rank_pooling(name, runs):
    sample = samples_named(name)[0]
    assert verdict(knowing(sample.architecture)[0], sample, with_rank_pooling(name)).ok == runs


@pytest.mark.parametrize("name", [name for name, runs in RANK_POOLING_RUNS.items() if not runs])
def test_rank_pooling_is_an_error_where_the_loader_aborts(name):
    (message,) = errors(with_rank_pooling(name))
    assert "rank pooling" in message


def test_deepseek2_needs_an_unrotated_part_in_each_head():
    model = recording.recorded()["deepseek2/unabsorbed"].model
    model = replace(model, keys=model.keys | {"deepseek2.rope.dimension_count": 28})
    assert any("part of each head unrotated" in message for message in errors(model))


@pytest.mark.parametrize("name", [name for name, runs in RANK_POOLING_RUNS.items() if runs])
def test_a_model_that_outputs_scores_needs_no_ranking_head(name):
    assert errors(with_rank_pooling(name)) == []
