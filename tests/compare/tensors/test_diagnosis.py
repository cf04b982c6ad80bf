"""One planted mistake fails that tensor alone, and is named."""

import numpy as np
import pytest

from ggufscope.compare.tensors import transforms
from ggufscope.values import data
from tests.support.builder import Quant, weights
from tests.support.checkpoints import HEADS, KV_HEADS, decoder, permute

Q, K, OUT, UP, NORM = (
    f"blk.1.{role}.weight" for role in ("attn_q", "attn_k", "attn_output", "ffn_up", "attn_norm")
)
SOURCE_Q, SOURCE_K = (f"model.layers.1.self_attn.{x}_proj.weight" for x in "qk")


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(data, "PIECE", 256)
    monkeypatch.setattr(data, "SPAN", 768)
    monkeypatch.setattr(transforms, "_TRANSPOSED_SPAN", 768)


MISTAKES = [
    ("llama", OUT, lambda v, _: v.T, "transposed"),
    ("llama", UP, lambda v, _: v.T, "transposed"),
    ("llama", UP, lambda v, _: v.T.reshape(v.shape), "transposed"),
    ("llama", UP, lambda v, _: v.reshape(32, 64), "reshaped"),
    ("llama", Q, lambda _, p: p.source[SOURCE_Q], "not-permuted"),
    ("llama", K, lambda _, p: p.source[SOURCE_K], "not-permuted"),
    ("llama", K, lambda v, _: permute(v, KV_HEADS), "permuted-twice"),
    ("llama", K, lambda _, p: permute(p.source[SOURCE_K], HEADS), "wrong-head-count"),
    ("qwen2", Q, lambda v, _: permute(v, HEADS), "permuted"),
    ("llama", NORM, lambda v, _: v + 1, "off-by-one"),
    ("gemma", NORM, lambda v, _: v - 1, "off-by-one"),
    ("llama", UP, lambda v, _: v * 2, "scaled"),
    ("llama", UP, lambda v, _: v * -0.02, "scaled"),
    ("llama", NORM, lambda v, _: v * 1.01, "scaled"),
    ("llama", UP, lambda _, p: p.converted["blk.0.ffn_up.weight"], "swapped"),
    ("llama", NORM, lambda v, _: v.astype(np.float16), "rounded"),
    ("llama", UP, lambda v, _: v * 0, "zeros"),
    ("llama", NORM, lambda v, _: np.where(v == v.max(), np.nan, v), "non-finite"),
    ("llama", UP, lambda v, _: weights(32, 64, seed=99), "unknown"),
    ("llama", UP, lambda v, _: v[:-1], "unknown"),
]


@pytest.mark.parametrize("kind", [Quant.F16, Quant.Q4_0], ids=lambda kind: kind.name)
@pytest.mark.parametrize(("architecture", "name", "mistake", "cause"), MISTAKES)
def test_planted_mistake(tmp_path, architecture, name, mistake, cause, kind):
    pair = decoder(architecture)
    pair.type = kind
    pair.converted[name] = mistake(pair.converted[name], pair)
    assert {n: t["cause"] for n, t in pair.failures(tmp_path).items()} == {name: cause}


def test_a_swap_names_each_partner(tmp_path):
    pair = decoder()
    pair.converted[Q], pair.converted[OUT] = pair.converted[OUT], pair.converted[Q]
    found = {name: tensor["diagnosis"] for name, tensor in pair.failures(tmp_path).items()}
    assert found == {Q: f"swapped with {OUT}", OUT: f"swapped with {Q}"}


@pytest.mark.parametrize("limit", [np.inf, 65504])
def test_f16_overflow(tmp_path, limit):
    pair = decoder()
    source = pair.source["model.layers.1.mlp.up_proj.weight"]
    source[5, 5] = -1e5
    pair.converted[UP] = np.clip(source, -limit, limit)
    assert {n: t["cause"] for n, t in pair.failures(tmp_path).items()} == {UP: "f16-overflow"}
    pair.type, pair.converted[UP] = Quant.BF16, source
    assert pair.failures(tmp_path) == {}


def test_a_cause_that_explains_only_part_is_not_given(tmp_path):
    pair = decoder()
    pair.converted[UP][:-1] *= 2
    assert pair.failures(tmp_path)[UP]["cause"] == "unknown"


def test_one_wrong_value_cannot_hide_in_a_large_float_tensor(tmp_path):
    pair = decoder()
    pair.add("lm_head.weight", "output.weight", (2000, 32))
    pair.converted["output.weight"][7, 7] += 0.002
    found = pair.failures(tmp_path)["output.weight"]
    assert found["relative_error"] < found["tolerance"]
    assert pair.failures(tmp_path, "--tolerance", 0.001) == {}


def test_underflow_is_explained_but_not_the_loss_of_everything(tmp_path):
    pair = decoder()
    for scale, failed in ((1e-5, []), (1e-9, ["output.weight"])):
        values = weights(32, 40) * np.float32(scale)
        pair.source["lm_head.weight"] = pair.converted["output.weight"] = values
        assert list(pair.failures(tmp_path)) == failed


def test_nan_that_the_source_has_too_passes_with_a_note(tmp_path):
    pair = decoder()
    pair.source["model.norm.weight"][3] = pair.converted["output_norm.weight"][3] = np.nan
    result = pair.diff(tmp_path)
    assert result.code == 0 and "the same NaN or infinite values in 1 tensor" in result.out


def test_the_wrong_checkpoint_gives_one_line_of_diagnosis(tmp_path):
    pair = decoder()
    pair.source = {name: weights(*v.shape[::-1], seed=99) for name, v in pair.source.items()}
    assert "- 14 tensors differ with no known cause." in pair.diff(tmp_path).out


def test_the_report_names_the_tensor_its_cause_and_its_source(tmp_path):
    pair = decoder()
    pair.converted[Q] = pair.source[SOURCE_Q]
    line = f"{Q}: rows not permuted for RoPE. It should be {SOURCE_Q}, rope-permuted."
    assert line in pair.diff(tmp_path).out
    assert line in pair.diff(tmp_path, "--markdown", "--full").out.replace("`", "")


def test_one_mistake_in_every_layer_is_one_line(tmp_path):
    pair = decoder()
    for layer in (0, 1):
        source = f"model.layers.{layer}.self_attn.q_proj.weight"
        pair.converted[f"blk.{layer}.attn_q.weight"] = pair.source[source]
    text = pair.diff(tmp_path).out
    assert text.count("not permuted") == 1
    assert "blk.{0-1}.attn_q.weight: rows not permuted" in text
