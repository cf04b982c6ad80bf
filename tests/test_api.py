"""The public library, which later releases must keep."""

import inspect

import gguf
import numpy as np
import pytest

import ggufscope
from fixtures.build import quantized_llama
from tests.support.builder import llama

PROMISED = {
    "open": "source groups",
    "check": "source strict data select ignore expect max_size",
    "find": "source",
    "rotate": "vector positions mode n_dims n_ctx_orig freq_base freq_scale ext_factor attn_factor "
    "beta_fast beta_slow sections freq_factors xpos_base xpos_down",
}


def test_every_public_name_resolves_and_is_documented():
    for name in set(ggufscope.__all__) - {"__version__"}:
        assert getattr(ggufscope, name).__doc__
    with pytest.raises(AttributeError):
        ggufscope.Model  # noqa: B018


@pytest.mark.parametrize("name", PROMISED)
def test_arguments_keep_their_names(name):
    assert set(inspect.signature(getattr(ggufscope, name)).parameters) >= {*PROMISED[name].split()}


def test_values_and_statistics_agree_with_gguf(path):
    stock = gguf.GGUFReader(quantized_llama().write(path)).tensors[0]
    expected = gguf.dequantize(stock.data, stock.tensor_type)
    with ggufscope.open(path) as model:
        np.testing.assert_array_equal(model.values(stock.name), expected)
        rows = np.array([84, 1, 84])
        np.testing.assert_array_equal(model.values(stock.name, rows=rows), expected[rows])
        assert model.statistics(stock.name).std == pytest.approx(expected.std(dtype=np.float64))
        with pytest.raises(ggufscope.GGUFScopeError, match=r"Did you mean token_embd\.weight"):
            model.values("token_embed.weight")


def test_groups_take_patterns(path):
    model = ggufscope.open(llama().write(path), groups={"Norms": "_norm"})
    assert {group.title: len(group.tensors) for group in model.groups} == {
        "Base": 2,
        "Norms": 3,
        "Block 0": 7,
    }


def test_find_names_a_set_once(tmp_path, path):
    first, _ = llama().write_shards(tmp_path, [6, 6])
    assert ggufscope.find(tmp_path) == [str(first)]
    with pytest.raises(ggufscope.GGUFScopeError, match="no such file"):
        ggufscope.check(path)


def test_check_takes_plain_values(path):
    expect = {"llama.block_count": 2, "general.architecture": "llama"}
    result = ggufscope.check(llama().write(path), expect=expect, max_size="1KiB", ignore="merges")
    assert [finding.rule for finding in result.findings] == ["expect", "max-size"]
    assert [skip.rule for skip in result.skipped] == ["merges"]
