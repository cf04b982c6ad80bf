"""What a PEFT folder may hold beyond plain pairs of factors, and what `diff` says of each."""

import pytest
from gguf import GGUFValueType

import ggufscope
from ggufscope.model.edits import Edit
from tests.compare.checkpoint.test_companions import RANK, lora
from tests.support.builder import Type, array, f32
from tests.support.checkpoints import Pair, decoder

ALPHA, INVOCATION = "adapter.lora.alpha", "adapter.alora.invocation_tokens"
LAYER = "base_model.model.model.layers.1."


def configured(**settings):
    pair = lora()
    pair.files["adapter_config.json"] |= settings
    return pair


def edits(pair, folder):
    return [edit for item in ggufscope.diff(*pair.write(folder)).failures for edit in item.edits]


@pytest.mark.parametrize(
    ("name", "value", "verdict"),
    [
        ("init_lora_weights", "pissa_niter_4", "differs"),
        ("init_lora_weights", "OLoRA", "differs"),
        ("init_lora_weights", "gaussian", None),
        ("init_lora_weights", "tomorrow", "not-verified"),
        ("use_dora", True, "differs"),
        ("use_dora", False, None),
        ("layer_replication", [[0, 2], [1, 2]], "differs"),
        ("peft_type", "ADALORA", "differs"),
        ("lora_dropout", 0.1, None),
        ("use_tomorrow", True, "not-verified"),
        ("tomorrow_config", None, None),
    ],
)
def test_each_key_is_accounted_for(tmp_path, name, value, verdict):
    assert configured(**{name: value}).faults(tmp_path) == ({name: verdict} if verdict else {})


def test_trained_norms_differ_although_the_gguf_has_them(tmp_path):
    pair = lora()
    pair.add(f"{LAYER}input_layernorm.weight", "blk.1.attn_norm.weight", (32,))
    assert pair.faults(tmp_path) == {"modules_to_save": "differs"}


@pytest.mark.parametrize(("part", "cause"), [("base_layer", "bias"), ("lora_B", "lora_bias")])
def test_trained_biases(tmp_path, part, cause):
    pair = lora()
    pair.add(f"{LAYER}self_attn.v_proj.{part}.bias", None, (16,))
    assert pair.faults(tmp_path)[cause] == "differs"


def test_invocation_tokens_are_compared_both_ways(tmp_path):
    pair = configured(alora_invocation_tokens=[5, 7])
    assert edits(pair, tmp_path) == [Edit.set(INVOCATION, GGUFValueType.UINT32, [5, 7])]
    pair.keys[INVOCATION] = array(Type.UINT32, [5, 7])
    assert pair.faults(tmp_path) == {}
    pair.files["adapter_config.json"]["alora_invocation_tokens"] = None
    assert edits(pair, tmp_path) == [Edit.remove(INVOCATION)]


def test_rslora_goes_by_each_modules_own_rank(tmp_path):
    pair = configured(use_rslora=True, r=9, rank_pattern={".*_proj|embed_tokens": RANK})
    pair.keys[ALPHA] = f32(16 * 3)
    assert edits(pair, tmp_path) == [Edit.set(ALPHA, GGUFValueType.FLOAT32, 16.0 * 2)]
    pair.keys[ALPHA] = f32(16 * 2)
    assert pair.faults(tmp_path) == {}


@pytest.mark.parametrize(
    "settings", [{"r": 8}, {"alpha_pattern": {"(.*)*x": 2}}, {"rank_pattern": {"(": 2}}]
)
def test_a_scale_that_cannot_be_worked_out(tmp_path, settings):
    assert configured(**settings).faults(tmp_path) == {ALPHA: "not-verified"}


def one_pair(architecture, module, target):
    pair = Pair(architecture, None, lora().keys, files=lora().files)
    pair.add(f"base_model.model.{module}.lora_A.weight", target and f"{target}.lora_a", (RANK, 32))
    pair.add(f"base_model.model.{module}.lora_B.weight", target and f"{target}.lora_b", (96, RANK))
    return pair


def test_a_gemma_lora_that_lost_its_head(tmp_path):
    assert set(one_pair("gemma2", "lm_head", None).faults(tmp_path).values()) == {"differs"}


def test_a_matrix_whose_lora_llama_cpp_skips(tmp_path):
    pair = one_pair("deepseek2", "model.layers.0.self_attn.q_b_proj", "blk.0.attn_q_b.weight")
    assert pair.faults(tmp_path) == {"target_modules": "differs"}


def test_the_factors_of_a_conv1d_are_not_transposed(tmp_path):
    pair = one_pair("gpt2", "transformer.h.0.attn.c_attn", "blk.0.attn_qkv.weight")
    assert pair.faults(tmp_path) == {}


def test_a_lora_of_a_tied_embedding(tmp_path):
    pair = lora()
    pair.config = decoder().config | {"tie_word_embeddings": True}
    assert pair.faults(tmp_path) == {"target_modules": "differs"}
