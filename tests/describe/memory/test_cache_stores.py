"""Caches beside the keys and values. The sizes are those that llama.cpp allocates."""

import pytest

from ggufscope.describe.memory.cache import plan_cache
from ggufscope.model.hyperparameters import UnknownValueError
from ggufscope.model.model import Model
from tests.loader.recording import write_keys
from tests.support.running import cli

V4 = {"block_count": 5, "attention.head_count_kv": 1, "attention.sliding_window": 300}
V4 |= {"attention.key_length": 64, "attention.indexer.key_length": 128}
V4 |= {"attention.compress_ratios": [0, 4, 128, 4, 0]}
SHARING = {
    "block_count": 4,
    "nextn_predict_layers": None,
    "attention.head_count_kv": 1,
    "attention.indexer.key_length": 64,
}
SHARING |= {"attention.key_length": 48, "attention.indexer.types": [True, False, True, False]}


def plan(path, cache_type="f16"):
    with Model.open(str(path)) as model:
        return plan_cache(model, cache_type, 1)


def test_compressed_caches_and_their_states_are_counted_block_by_block(path):
    window = 1024 * 128
    fine = window + 512 * (128 + 256) + 2 * 8 * (512 + 1024)
    coarse = window + 256 * 128 + 2 * 128 * 256
    cache = plan(write_keys("deepseek4", path, V4))
    assert cache.block_bytes(2048) == dict(enumerate([window, fine, coarse, fine, window]))
    assert cache.bytes(2048) == 1_196_032


def test_only_blocks_with_an_indexer_of_their_own_keep_its_keys(path):
    report = cli("memory", write_keys("glm-dsa", path, SHARING), "--context", 2048, "--json")
    parts = [(part["kind"], part["layers"], part["bytes"]) for part in report.json["caches"]]
    assert parts == [("latent", [0, 1, 2, 3], 786_432), ("indexer", [0, 2], 524_288)]


def test_an_indexer_without_a_size_is_declined(path):
    write_keys("glm-dsa", path, SHARING | {"attention.indexer.key_length": 0})
    with pytest.raises(UnknownValueError, match="gives its indexer cache no size"):
        plan(path)
