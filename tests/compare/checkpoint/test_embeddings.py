"""Pooling, Dense modules and classifier heads."""

import pytest

from tests.support.builder import strings, u32, weights
from tests.support.checkpoints import TOKENS, Pair, decoder

MEAN, CLS = u32(1), u32(2)


def embedder(*modules, pooling=None):
    pair = Pair("bert", keys={"pooling_type": MEAN, "attention.causal": False})
    pair.add("embeddings.word_embeddings.weight", "token_embd.weight", (40, 32))
    pair.files["modules.json"] = [
        {"path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(("Transformer", "Pooling", *modules))
    ]
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}
    pair.files["1_Pooling/config.json"] = pooling or flags
    return pair


@pytest.mark.parametrize("pooling", [None, {"pooling_mode": "mean"}])
def test_pooling(tmp_path, pooling):
    pair = embedder("Normalize", pooling=pooling)
    assert pair.faults(tmp_path) == {}
    pair.keys["pooling_type"] = CLS
    assert pair.faults(tmp_path) == {"bert.pooling_type": "differs"}
    del pair.keys["pooling_type"]
    assert "unless llama.cpp is run with --pooling mean" in pair.said(tmp_path)


def test_pooling_that_llama_cpp_lacks(tmp_path):
    pair = embedder(pooling={"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True})
    assert "mean_tokens and max_tokens, which llama.cpp cannot do" in pair.said(tmp_path)


def test_a_dense_module(tmp_path):
    pair, matrix = embedder("Dense"), weights(32, 16)
    config = {"activation_function": "torch.nn.modules.linear.Identity"}
    pair.files["2_Dense/config.json"] = config
    pair.files["2_Dense/model.safetensors"] = {"linear.weight": matrix}
    assert pair.faults(tmp_path) == {"2_Dense": "differs"}
    assert "lacks this Dense module, so embeddings will differ" in pair.said(tmp_path)
    pair.converted["dense_2.weight"] = matrix
    assert pair.faults(tmp_path) == {}
    pair.converted["dense_2.weight"] = matrix[::-1]
    assert pair.faults(tmp_path) == {"dense_2.weight": "differs"}
    config["activation_function"] = "torch.nn.modules.activation.Tanh"
    assert "does not apply this module's Tanh" in pair.said(tmp_path)


@pytest.mark.parametrize(
    "modules", [[{"type": "Novel", "path": "x"}], [{"type": "Dense", "path": ".."}], {}, [1]]
)
def test_modules_that_are_not_understood(tmp_path, modules):
    pair = embedder()
    pair.files["modules.json"] = modules
    assert list(pair.faults(tmp_path).values()) == ["not-verified"]


def test_a_classifier_needs_its_pooler_and_labels(tmp_path):
    pair = Pair("bert", {"id2label": {"0": "no", "1": "yes"}})
    pair.keys["attention.causal"] = False
    pair.keys["classifier.output_labels"] = strings(["no", "yes"])
    pair.add("classifier.weight", "cls.output.weight", (2, 32))
    pair.add("bert.pooler.dense.weight", "cls.weight", (32, 32))
    assert pair.faults(tmp_path) == {}
    pair.keys["classifier.output_labels"] = strings(["yes", "no"])
    assert pair.faults(tmp_path) == {"bert.classifier.output_labels": "differs"}
    del pair.converted["cls.weight"]
    assert "the GGUF lacks bert.pooler.dense.weight, which the head needs" in pair.said(tmp_path)


def test_a_rerankers_head_is_two_rows_of_its_output(tmp_path):
    pair = decoder("qwen3")
    pair.keys["tokenizer.ggml.tokens"] = strings(["a", "no", "b", "yes"])
    embedding = pair.converted["token_embd.weight"]
    pair.converted["cls.output.weight"] = embedding[[3, 1]]
    assert pair.faults(tmp_path, TOKENS) == {}
    pair.converted["cls.output.weight"] = embedding[[1, 3]]
    assert pair.faults(tmp_path, TOKENS) == {"cls.output.weight": "differs"}


def test_pooling_that_nothing_gives_is_not_verified(tmp_path):
    pair = decoder("qwen3")
    pair.keys["pooling_type"] = u32(1)
    assert pair.faults(tmp_path) == {"qwen3.pooling_type": "not-verified"}
