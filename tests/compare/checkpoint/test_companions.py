"""A LoRA against its PEFT folder, and a projector against its vision tower."""

import numpy as np
import pytest

from tests.support.builder import Type, array, f32, u32
from tests.support.checkpoints import HEADS, KV_HEADS, Pair, decoder, permute

RANK = 4


def lora():
    keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": f32(16)}
    pair = Pair("llama", None, keys, files={"adapter_config.json": {"r": RANK, "lora_alpha": 16}})
    for source, role, rows, transform in (
        ("q_proj", "attn_q", 32, lambda b: permute(b, HEADS)),
        ("k_proj", "attn_k", 16, lambda b: permute(b, KV_HEADS)),
        ("v_proj", "attn_v", 16, np.copy),
    ):
        stem, name = f"base_model.model.model.layers.1.self_attn.{source}", f"blk.1.{role}.weight"
        pair.add(f"{stem}.lora_A.weight", f"{name}.lora_a", (RANK, 32))
        pair.add(f"{stem}.lora_B.weight", f"{name}.lora_b", (rows, RANK), transform)
    stem, name = "base_model.model.model.embed_tokens", "token_embd.weight"
    pair.add(f"{stem}.lora_embedding_A", f"{name}.lora_a", (RANK, 40), np.transpose)
    pair.add(f"{stem}.lora_embedding_B", f"{name}.lora_b", (32, RANK))
    pair.add(f"{stem}.base_layer.weight", None, (40, 32))
    return pair


def test_a_lora_matches_with_or_without_its_bases_config(tmp_path):
    pair = lora()
    assert pair.faults(tmp_path) == {}
    assert "permuted for heads of 8" in pair.said(tmp_path)
    assert pair.diff(tmp_path, "--no-values").code == 0
    pair.config = decoder().config
    assert pair.faults(tmp_path) == {}


@pytest.mark.parametrize("name", lora().converted)
def test_a_fault_in_one_factor_is_found_there_alone(tmp_path, name):
    pair = lora()
    pair.converted[name] = pair.converted[name][::-1]
    assert pair.faults(tmp_path) == {name: "differs"}
    del pair.converted[name]
    assert pair.faults(tmp_path) == {name: "differs"}


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"lora_alpha": 32}, "adapter.lora.alpha"),
        ({"use_rslora": True}, "adapter.lora.alpha"),
        ({"alpha_pattern": {"q_proj": 8}}, "alpha_pattern"),
    ],
)
def test_a_loras_scale(tmp_path, change, name):
    pair = lora()
    pair.files["adapter_config.json"] |= change
    assert pair.faults(tmp_path) == {name: "differs"}


def test_a_lora_and_a_whole_model_are_not_compared(tmp_path):
    adapter, model = lora(), decoder()
    adapter.source, model.source = model.source, adapter.source
    assert "Name the adapter's PEFT folder" in adapter.diff(tmp_path).refusal
    assert "that the LoRA was merged into" in model.diff(tmp_path).refusal


def projector():
    keys = {"general.type": "mmproj", "projector_type": "gemma3", "vision.patch_size": u32(14)}
    keys["vision.image_mean"] = array(Type.FLOAT32, [0.5, 0.4, 0.3])
    pair = Pair("clip", {"vision_config": {"patch_size": 14}}, keys)
    pair.files["preprocessor_config.json"] = {"image_mean": [0.5, 0.4, 0.3]}
    tower = "vision_tower.vision_model.encoder.layers.0."
    pair.add(f"{tower}self_attn.q_proj.weight", "v.blk.0.attn_q.weight", (16, 16))
    pair.add(f"{tower}mlp.fc1.weight", "v.blk.0.ffn_up.weight", (32, 16))
    pair.add(f"{tower}mlp.fc2.weight", "v.blk.0.ffn_down.weight", (16, 32))
    norm = "multi_modal_projector.mm_soft_emb_norm.weight"
    pair.add(norm, "mm.soft_emb_norm.weight", (16,), lambda values: values + 1)
    pair.add("language_model.model.norm.weight", None, (32,))
    return pair


def test_a_projector(tmp_path):
    pair = projector()
    assert pair.faults(tmp_path) == {}
    pair.converted["mm.soft_emb_norm.weight"] -= 1
    pair.files["preprocessor_config.json"]["image_mean"][2] = 0.5
    pair.config["vision_config"]["patch_size"] = 16
    wrong = ("mm.soft_emb_norm.weight", "clip.vision.image_mean", "clip.vision.patch_size")
    assert pair.faults(tmp_path) == dict.fromkeys(wrong, "differs")
    pair.keys["projector_type"] = "novel"
    assert pair.faults(tmp_path) == dict.fromkeys((*wrong, "conversion"), "not-verified")


def test_an_older_projector_has_up_and_down_exchanged(tmp_path):
    pair, up, down = projector(), "v.blk.0.ffn_up.weight", "v.blk.0.ffn_down.weight"
    pair.converted[up], pair.converted[down] = pair.converted[down], pair.converted[up]
    assert pair.faults(tmp_path) == {}
