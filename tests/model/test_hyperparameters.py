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
    sizes = read(path)
    assert (sizes[keys.HEADS].origin, sizes[keys.HEADS].value) == ("stored", 4)
    assert (sizes[keys.KEY_LENGTH].origin, sizes[keys.KEY_LENGTH].value) == ("defaulted", 32)


def test_the_spec_sets_the_default(path):
    assert read(path, "gemma2")[keys.WINDOW_PERIOD].value == 2
    assert read(path, "gemma3", keys={"rope.freq_base": 1e6})[keys.ROPE_BASE_SWA].value == 10000


def test_an_array_gives_a_value_for_each_block_and_passes_on_as_a_default(path):
    sizes = read(path, keys={"attention.head_count": [4, 8], KV: None})
    assert [sizes.integer(keys.KV_HEADS, layer) for layer in sizes.layers] == [4, 8]


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        (keys.WIDTH, None, "missing"),
        (keys.WIDTH, np.int32(128), "type"),
        (keys.BLOCKS, 4_000_000_000, "range"),
        (keys.KV_HEADS, [2], "length"),
        (keys.KV_HEADS, [2, -1], "range"),
        (keys.KV_HEADS, ["2", "2"], "type"),
    ],
)
def test_an_invalid_key_has_no_value(key, value, fault, path):
    found = read(path, keys={key.name: value})[key]
    assert (found.origin, found.fault, found.value) == ("invalid", fault, None)
    assert found.problem.startswith(f"llama.{key.name}")


def test_what_depends_on_an_invalid_key_is_unknown(path):
    sizes = read(path, keys={"embedding_length": "wide", "block_count": 513})
    assert sizes.integer(keys.KEY_LENGTH) is sizes.layers is None


def test_formulas_know_their_block(path):
    sizes = read(path, "openelm", keys={"ratios": [4, 0, 9]})
    assert [sizes.evaluate(2 * keys.HEADS, layer) for layer in sizes.layers] == [4, 8]
    assert sizes.evaluate(keys.HEADS.at(0), 1) == 2
    assert sizes.evaluate((keys.HEADS * LAYER).summed(keys.BLOCKS)) == 4
    assert sizes.by_first_entry([keys.HEADS]).evaluate(keys.HEADS, 1) == 2
    assert sizes.evaluate(Dim("ffn_up.weight", 1), 1, "blk") == 96
    assert sizes.evaluate(Has("token_embd.weight", whole=True), 1, "blk") is True
    ratios = Key("ratios", form=Form.LIST)
    assert [sizes.evaluate(f) for f in (ratios.length, ratios.at(2), ratios.at(3))] == [3, 9, 0]


LOGGED = {
    "n_head_kv": keys.KV_HEADS,
    "n_embd_head_k": keys.KEY_LENGTH,
    "n_embd_head_v": keys.VALUE_LENGTH,
    "n_rot": keys.ROPE_DIMS,
    "n_ff": keys.FEED_FORWARD,
    "n_expert": keys.EXPERTS,
    "n_ctx_orig_yarn": keys.ROPE_ORIGINAL_CONTEXT,
    "freq_base_train": keys.ROPE_BASE,
}


@pytest.mark.llama
@pytest.mark.parametrize("name", sorted(set(RECIPES) - {"openelm"}))
def test_values_are_those_that_llama_cpp_logs(name, path):
    sizes = read(path, name)
    logged = dict(re.findall(r"print_info: (\w+) += (\S+)", run_llama(path).log))
    assert {n: sizes[key].value for n, key in LOGGED.items()} == {
        n: float(logged[n]) for n in LOGGED
    }
