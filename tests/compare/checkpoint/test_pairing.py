"""The converter's transforms, on pairs made here and on the real models."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ggufscope.architectures import all_specs
from ggufscope.architectures.conversion import Part
from ggufscope.architectures.converting.common import conversion_for
from tests.support.builder import Quant, Type, array, f32, strings, u32
from tests.support.checkpoints import TOKENS, Pair, decoder
from tests.support.running import cli
from tests.support.schemas import ROOT


@pytest.mark.parametrize(
    "architecture", ["llama", "qwen2", "qwen3", "qwen3moe", "gemma", "gemma2", "gemma3", "phi3"]
)
def test_a_sound_decoder_passes(tmp_path, architecture):
    assert decoder(architecture).failures(tmp_path) == {}


@pytest.mark.parametrize("kind", ["F32", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "MXFP4"])
def test_each_storage_type_passes(tmp_path, kind):
    pair = decoder()
    pair.type = Quant[kind]
    assert pair.failures(tmp_path) == {}


def test_gpt2_matrices_are_transposed_and_its_masks_dropped(tmp_path):
    pair = Pair("gpt2")
    pair.add("wte.weight", "token_embd.weight", (40, 32))
    pair.converted["output.weight"] = pair.converted["token_embd.weight"]
    pair.add("h.0.attn.c_attn.weight", "blk.0.attn_qkv.weight", (32, 96), np.transpose)
    pair.add("h.0.attn.c_attn.bias", "blk.0.attn_qkv.bias", (96,))
    square = pair.add("h.0.attn.c_proj.weight", "blk.0.attn_output.weight", (32, 32), np.transpose)
    pair.add("h.0.attn.bias", None, (1, 1, 4, 4))
    assert pair.failures(tmp_path) == {}
    assert list(pair.diff(tmp_path, "--json").json["dropped"]) == ["h.0.attn.bias"]
    pair.converted["blk.0.attn_output.weight"] = square
    assert pair.failures(tmp_path)["blk.0.attn_output.weight"]["cause"] == "transposed"


def test_bert_and_roberta(tmp_path):
    pair = Pair("bert", {"model_type": "roberta", "pad_token_id": 1, "max_position_embeddings": 10})
    pair.keys["context_length"] = u32(8)
    positions = "roberta.embeddings.position_embeddings.weight"
    pair.add(positions, "position_embd.weight", (10, 32), lambda values: values[2:])
    pair.add("bert.embeddings.LayerNorm.gamma", "token_embd_norm.weight", (32,))
    pair.add("embeddings.token_type_embeddings.weight", "token_types.weight", (1, 32), np.squeeze)
    pair.add("bert.pooler.dense.weight", None, (32, 32))
    pair.add("cls.predictions.bias", None, (40,))
    faults = pair.faults(tmp_path)  # it lacks the keys for which transformers has defaults
    assert [name for name in faults if name.endswith((".weight", ".bias", "context_length"))] == []


def test_t5_keeps_one_of_its_tied_embeddings(tmp_path):
    pair = Pair("t5")
    shared = pair.add("shared.weight", "token_embd.weight", (40, 32))
    pair.source |= {"encoder.embed_tokens.weight": shared, "lm_head.weight": shared}
    gate = "encoder.block.0.layer.1.DenseReluDense.wi_0.weight"
    pair.add(gate, "enc.blk.0.ffn_gate.weight", (64, 32))
    assert pair.failures(tmp_path) == {}
    pair.source["lm_head.weight"] = shared * 2
    assert pair.failures(tmp_path)["output.weight"]["status"] == "only-b"


def test_gemma3_is_trimmed_to_its_tokenizer_and_its_vision_tower_dropped(tmp_path):
    pair = decoder("gemma3")
    pair.source = {f"language_model.{name}": values for name, values in pair.source.items()}
    pair.config = {"text_config": pair.config}
    pair.add("vision_tower.vision_model.post_layernorm.weight", None, (8,))
    pair.keys["tokenizer.ggml.tokens"] = strings(map(str, range(36)))
    pair.converted["token_embd.weight"] = pair.converted["token_embd.weight"][:36]
    assert pair.failures(tmp_path, "--ignore", TOKENS) == {}


@pytest.mark.parametrize(
    ("architecture", "source"),
    [("llama", "block_sparse_moe.experts.{}.w3"), ("qwen2moe", "mlp.experts.{}.up_proj")],
)
def test_experts_are_stacked_in_numeric_order(tmp_path, architecture, source):
    pair, name = decoder(architecture), "blk.0.ffn_up_exps.weight"
    sources = [f"model.layers.0.{source.format(n)}.weight" for n in range(11)]
    pair.converted[name] = np.stack([pair.add(each, None, (4, 32)) for each in sources])
    assert pair.failures(tmp_path) == {}
    pair.converted[name] = np.stack([pair.source[each] for each in sorted(sources)])
    assert list(pair.failures(tmp_path)) == [name]
    del pair.source[sources[4]]
    pair.converted[name] = pair.converted[name][:10]
    assert "incomplete" in pair.failures(tmp_path)[name]["reason"]


def test_gate_and_up_may_be_fused_on_either_side(tmp_path):
    pair = decoder("qwen3moe")
    fused = pair.add("model.layers.0.mlp.experts.gate_up_proj", None, (3, 8, 32))
    pair.converted["blk.0.ffn_gate_exps.weight"] = fused[:, :4]
    pair.converted["blk.0.ffn_up_exps.weight"] = fused[:, 4:]
    pair.converted["blk.1.ffn_gate_up_exps.weight"] = fused
    for n, expert in enumerate(fused):
        pair.source[f"model.layers.1.mlp.experts.{n}.gate_proj.weight"] = expert[:4]
        pair.source[f"model.layers.1.mlp.experts.{n}.up_proj.weight"] = expert[4:]
    assert pair.failures(tmp_path) == {}


def test_tensors_with_no_counterpart_are_listed(tmp_path):
    pair = decoder()
    del pair.converted["blk.1.ffn_up.weight"], pair.source["model.norm.weight"]
    pair.add("model.mystery.weight", None, (4,))
    assert {name: found["status"] for name, found in pair.failures(tmp_path).items()} == {
        "blk.1.ffn_up.weight": "only-b",
        "model.mystery.weight": "only-b",
        "output_norm.weight": "only-a",
    }
    assert "model.layers.1.mlp.up_proj.weight" in pair.diff(tmp_path).out


def test_an_architecture_whose_transforms_are_unknown_is_not_judged(tmp_path):
    pair = decoder("grok")
    assert pair.faults(tmp_path) == {"conversion": "not-verified"}
    assert pair.diff(tmp_path, "--ignore", "^conversion$").code == 0
    pair.converted["output_norm.weight"] += 1
    [found] = pair.failures(tmp_path).values()
    assert (found["status"], found["cause"]) == ("unverified", "off-by-one")
    assert "transforms for grok are not known" in pair.said(tmp_path)
    pair.architecture = "novel"
    del pair.converted["blk.1.ffn_up.weight"]
    pair.keys["block_count"] = u32(3)
    assert pair.diff(tmp_path, "--json").json["verdict"] == "not-verified"


def test_a_conversion_that_was_only_read_finds_no_difference(tmp_path):
    pair = decoder("hunyuan-moe")
    assert pair.faults(tmp_path) == {}
    pair.converted["output_norm.weight"] += 1
    assert pair.faults(tmp_path) == {"output_norm.weight": "not-verified"}


def test_every_conversion_can_be_built():
    for name in all_specs():
        assert all(isinstance(part, Part) for part in conversion_for(name).in_order())


@pytest.mark.parametrize(
    "nesting", ["llm_config", "lm_config", "language_config", "thinker_config"]
)
def test_a_text_model_nested_beside_its_vision_parts(tmp_path, nesting):
    pair = decoder("qwen2")
    inner, prefix = pair.config, "language_model."
    if nesting == "thinker_config":
        inner, prefix = {"text_config": inner}, "thinker."
    pair.config = {nesting: inner, "hidden_size": 7}
    pair.source = {prefix + name: values for name, values in pair.source.items()}
    pair.add("mlp1.1.weight", None, (4, 4))
    report = pair.diff(tmp_path, "--json").json
    assert (report["ok"], report["dropped"]) == (True, {"mlp1.1.weight": "for a projector"})
    pair.keys["rope.freq_base"] = f32(1e4)
    assert pair.faults(tmp_path) == {"qwen2.rope.freq_base": "differs"}


def test_qwen35_norms_decay_and_value_heads(tmp_path):
    sizes = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    pair = Pair("qwen35", sizes, {"ssm.group_count": u32(2), "ssm.time_step_rank": u32(4)})
    block, tiled = "model.layers.0.", [0, 2, 1, 3]
    pair.add(f"{block}input_layernorm.weight", "blk.0.attn_norm.weight", (32,), lambda v: v + 1)
    pair.add(f"{block}linear_attn.norm.weight", "blk.0.ssm_norm.weight", (8,))
    pair.add(f"{block}linear_attn.A_log", "blk.0.ssm_a", (4,), lambda v: -np.exp(v[tiled]))
    bias = pair.add(f"{block}linear_attn.dt_bias", "blk.0.ssm_dt.bias", (4,), lambda v: v[tiled])
    assert pair.faults(tmp_path) == {}
    pair.converted["blk.0.ssm_dt.bias"] = bias
    assert pair.faults(tmp_path) == {"blk.0.ssm_dt.bias": "differs"}


def test_gpt_oss_sinks_and_interleaved_experts(tmp_path):
    pair, block = Pair("gpt-oss"), "model.layers.0."
    pair.add(f"{block}self_attn.sinks", "blk.0.attn_sinks.weight", (4,))
    pair.add(f"{block}mlp.experts.down_proj_bias", "blk.0.ffn_down_exps.bias", (3, 32))
    biases = pair.add(f"{block}mlp.experts.gate_up_proj_bias", None, (3, 16))
    matrices = pair.add(f"{block}mlp.experts.gate_up_proj", None, (3, 32, 16))
    for first, role in enumerate(("gate", "up")):
        pair.converted[f"blk.0.ffn_{role}_exps.bias"] = biases[:, first::2]
        pair.converted[f"blk.0.ffn_{role}_exps.weight"] = matrices[..., first::2].swapaxes(1, 2)
    assert pair.faults(tmp_path) == {}
    pair.converted["blk.0.ffn_up_exps.bias"] = biases[:, 8:]
    assert pair.faults(tmp_path) == {"blk.0.ffn_up_exps.bias": "differs"}


def test_tensors_that_become_a_key(tmp_path):
    pair = decoder("apertus")
    values = [pair.add(f"model.layers.{n}.mlp.act_fn.alpha_p", None, (1,))[0] for n in range(2)]
    pair.keys["xielu.alpha_p"] = array(Type.FLOAT32, values)
    assert pair.faults(tmp_path) == {}
    pair.keys["xielu.alpha_p"] = array(Type.FLOAT32, values[::-1])
    assert pair.faults(tmp_path) == {"xielu.alpha_p": "differs"}


@pytest.mark.models
def test_every_real_model_passes_against_its_checkpoint(models):
    pairs = [
        (path, folder)
        for folder in (models / "hf").iterdir()
        for path in (models / "gguf").rglob(f"{folder.name}*.gguf")
        if "-of-" not in path.name or "-00001-" in path.name
    ]
    assert len(pairs) >= 8
    assert [path.name for path, folder in pairs if cli("diff", path, folder).code] == []


@pytest.mark.models
@pytest.mark.hub
def test_a_checkpoint_on_the_hub(models):
    report = cli(
        "diff", models / "gguf/t5-small-Q8_0.gguf", "hf://google-t5/t5-small", "--json"
    ).json
    assert report["ok"] and len(report["tensors"]) == 132 and report["config"]


@pytest.mark.models
@pytest.mark.llama
@pytest.mark.parametrize("kind", ["Q4_0", "Q5_1", "Q2_K"])
def test_gpt2_with_its_outliers_passes_when_quantized(models, path, kind):
    quantize = Path(os.environ["GGUFSCOPE_LLAMA_CPP"], "bin", "llama-quantize")
    command = [quantize, models / "gguf/gpt2-F16.gguf", path, kind]
    subprocess.run(command, check=True, capture_output=True)
    assert cli("diff", path, models / "hf/gpt2").code == 0


def test_the_manual_lists_the_known_conversions():
    page = (ROOT / "docs/diff.md").read_text(encoding="utf-8")
    table = page.split("### Architectures")[1].split("## ")[0]
    rows = re.findall(r"(?m)^\| .* \| (.*) \|$", re.sub(r" \(.*?\)", "", table))
    listed = {name: row is not rows[-1] for row in rows[1:] for name in row.split(", ")}
    found = {name: conversion_for(name) for name in {*all_specs(), *listed}}
    assert listed == {name: c.tried for name, c in found.items() if c is not conversion_for(None)}
