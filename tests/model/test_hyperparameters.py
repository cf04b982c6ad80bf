"""Stored, defaulted and invalid hyperparameters."""

import re

import numpy as np
import pytest

from ggufscope.architectures import keys
from ggufscope.architectures.formula import LAYER, Dim, Has
from ggufscope.architectures.keys import Form, Key
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Model
from tests.support.llama import run_llama
from tests.support.tiny import RECIPES, write_tiny

KV = "attention.head_count_kv"


def read(path, name="llama", **changes):
    with Model.open(write_tiny(name, path, **changes)) as model:
        return Hyperparameters(model)


def test_a_value_knows_where_it_came_from(path):
    hparams = read(path)
    assert (hparams[keys.HEAD_COUNT].origin, hparams[keys.HEAD_COUNT].value) == ("stored", 4)
    assert (hparams[keys.KEY_LENGTH].origin, hparams[keys.KEY_LENGTH].value) == ("defaulted", 32)


def test_the_spec_sets_the_default(path):
    assert read(path, "gemma2")[keys.SLIDING_WINDOW_PATTERN].value == 2
    assert (
        read(path, "gemma3", keys={"rope.freq_base": 1e6})[keys.ROPE_FREQ_BASE_SWA].value == 10000
    )


def test_an_array_gives_a_value_for_each_block_and_passes_on_as_a_default(path):
    hparams = read(path, keys={"attention.head_count": [4, 8], KV: None})
    assert [hparams.integer(keys.HEAD_COUNT_KV, layer) for layer in hparams.layers] == [4, 8]


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        (keys.EMBEDDING_LENGTH, None, "missing"),
        (keys.EMBEDDING_LENGTH, np.int32(128), "type"),
        (keys.BLOCK_COUNT, 4_000_000_000, "range"),
        (keys.HEAD_COUNT_KV, [2], "length"),
        (keys.HEAD_COUNT_KV, [2, -1], "range"),
        (keys.HEAD_COUNT_KV, ["2", "2"], "type"),
    ],
)
def test_an_invalid_key_has_no_value(key, value, fault, path):
    found = read(path, keys={key.name: value})[key]
    assert (found.origin, found.fault, found.value) == ("invalid", fault, None)
    assert found.problem.startswith(f"llama.{key.name}")


def test_what_depends_on_an_invalid_key_is_unknown(path):
    hparams = read(path, keys={"embedding_length": "wide", "block_count": 513})
    assert hparams.integer(keys.KEY_LENGTH) is hparams.layers is None


def test_formulas_know_their_block(path):
    hparams = read(path, "openelm", keys={"ratios": [4, 0, 9]})
    assert [hparams.evaluate(2 * keys.HEAD_COUNT, layer) for layer in hparams.layers] == [4, 8]
    assert hparams.evaluate(keys.HEAD_COUNT.at(0), 1) == 2
    assert hparams.evaluate((keys.HEAD_COUNT * LAYER).summed(keys.BLOCK_COUNT)) == 4
    assert hparams.by_first_entry([keys.HEAD_COUNT]).evaluate(keys.HEAD_COUNT, 1) == 2
    assert hparams.evaluate(Dim("ffn_up.weight", 1), 1, "blk") == 96
    assert hparams.evaluate(Has("token_embd.weight", whole=True), 1, "blk") is True
    ratios = Key("ratios", form=Form.LIST)
    assert [hparams.evaluate(f) for f in (ratios.length, ratios.at(2), ratios.at(3))] == [3, 9, 0]


LOGGED = {
    "n_head_kv": keys.HEAD_COUNT_KV,
    "n_embd_head_k": keys.KEY_LENGTH,
    "n_embd_head_v": keys.VALUE_LENGTH,
    "n_rot": keys.ROPE_DIMENSION_COUNT,
    "n_ff": keys.FEED_FORWARD_LENGTH,
    "n_expert": keys.EXPERT_COUNT,
    "n_ctx_orig_yarn": keys.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH,
    "freq_base_train": keys.ROPE_FREQ_BASE,
}


@pytest.mark.llama
@pytest.mark.parametrize("name", sorted(set(RECIPES) - {"openelm"}))
def test_values_are_those_that_llama_cpp_logs(name, path):
    hparams = read(path, name)
    logged = dict(re.findall(r"print_info: (\w+) += (\S+)", run_llama(path).log))
    assert {n: hparams[key].value for n, key in LOGGED.items()} == {
        n: float(logged[n]) for n in LOGGED
    }
