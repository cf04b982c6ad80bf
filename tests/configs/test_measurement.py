"""`diff`, with no run, agrees with the logits on checkpoints that have one field changed."""

import json
import os

import pytest

from tests.configs import recording
from tests.configs.__main__ import CLASSES, measure, with_torch
from tests.configs.judging import BUILDS, faults
from tests.support.builder import Type, array, f32, u32
from tests.support.checkpoints import Pair
from tests.support.convert_tiny import stock_conversions


def typed(value):
    if isinstance(value, list):
        return array({bool: Type.BOOL, int: Type.INT32, float: Type.FLOAT32}[type(value[0])], value)
    return {int: u32, float: f32}.get(type(value), lambda same: same)(value)


@pytest.mark.parametrize("model", recording.read(), ids=lambda model: model["model"])
def test_recorded_verdicts(tmp_path, model):
    for run in ("agrees", "disagrees"):
        for config, keys in model[run]:
            stored = {k: typed(v) for k, v in recording.apply(model["keys"], keys).items()}
            pair = Pair(model["architecture"], recording.apply(model["config"], config), stored)
            gguf, checkpoint = pair.write(tmp_path)
            gguf.replace(checkpoint / gguf.name)
            found = faults(checkpoint)
            assert bool(found) == (run == "disagrees"), (config, found)


@pytest.mark.converter
@pytest.mark.llama
@pytest.mark.skipif(not all(map(os.environ.get, BUILDS)), reason="needs both builds of llama.cpp")
def test_a_few_models_afresh(tmp_path):
    counts = measure(tmp_path, 3, 1.0, ["gpt2", "bloom", "mistral"])
    assert counts["disagrees", "differs"] >= 5
    assert not counts["disagrees", "matches"] + counts["does not run", "matches"]
    assert counts["agrees", "matches"] >= 0.95 * sum(
        n for (r, _), n in counts.items() if r == "agrees"
    )


@pytest.mark.converter
@pytest.mark.models
def test_the_table_of_config_classes_is_that_of_transformers(models, tmp_path):
    made = with_torch("classes", stock_conversions(models, tmp_path))
    assert json.loads(made) == json.loads(CLASSES.read_bytes())
