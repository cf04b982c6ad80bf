"""Every setting and tensor of a checkpoint is compared, known to be harmless, or named."""

from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.compare.checkpoint.files import open_either
from ggufscope.compare.diff import diff
from tests.support.builder import Type, strings, u32
from tests.support.checkpoints import Pair, decoder


def items(pair, folder):
    with ExitStack() as closing:
        found = diff(*(open_either(str(path), closing) for path in pair.write(folder)))
        return {item.name: item for item in found.settings if not item.ok}


def edits(pair, folder):
    found = items(pair, folder).values()
    return {edit.key: (edit.type, edit.value) for item in found for edit in item.edits}


def llama(**config):
    pair = decoder()
    pair.config |= {"model_type": "llama", "attention_bias": True} | config
    return pair


@pytest.mark.parametrize(
    ("architecture", "name", "right", "wrong"),
    [
        ("gpt2", "activation_function", "gelu_pytorch_tanh", "relu"),
        ("gpt2", "scale_attn_weights", True, False),
        ("bloom", "apply_residual_connection_post_layernorm", False, True),
        ("llama", "hidden_act", "swish", "gelu"),
        ("olmoe", "clip_qkv", None, 8.0),
        ("mamba2", "time_step_limit", [0.0, {"__float__": "Infinity"}], [0.0, 0.3]),
    ],
)
def test_a_setting_that_llama_cpp_fixes(tmp_path, architecture, name, right, wrong):
    pair = Pair(architecture, {name: right})
    assert name not in pair.faults(tmp_path)
    pair.config[name] = wrong
    assert pair.faults(tmp_path)[name] == "differs"


def test_a_window_that_llama_cpp_lacks_differs_until_the_context_is_cut(tmp_path):
    pair = llama(model_type="mistral", sliding_window=8)
    assert pair.faults(tmp_path) == {"sliding_window": "differs"}
    assert "differs from token 8 on. Set llama.context_length to 8" in pair.said(tmp_path)
    pair.keys["context_length"] = u32(8)
    assert pair.faults(tmp_path) == {}


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "mistral", "sliding_window": 128},
        {"model_type": "mistral", "sliding_window": None},
        {"sliding_window": 8, "use_sliding_window": False},
        {"rope_scaling": {"type": "dynamic", "factor": 2.0}},
        {"partial_rotary_factor": 0.5},
        {"unsloth_fixed": True, "unsloth_version": "2025.8.9", "_name_or_path": "x", "novel": None},
        {"use_cache": False, "pretraining_tp": 2, "attention_dropout": 0.1, "num_beams": 4},
        {"vision_config": {"novel": 1}, "image_token_index": 7, "transformers.js_config": {"a": 1}},
    ],
)
def test_harmless_settings_match(tmp_path, config):
    assert llama(**config).faults(tmp_path) == {}


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"logit_boost": 2}, "logit_boost"),
        ({"use_novel_gate": False}, "use_novel_gate"),
        ({"text_config": {"logit_boost": 2}}, "logit_boost"),
        ({"rope_parameters": {"rope_type": "default", "twist": 2}}, "rope_parameters.twist"),
        ({"attn_config": {"twist": 2}}, "attn_config.twist"),
        ({"n_head": 8}, "n_head"),  # and num_attention_heads is 4
    ],
)
def test_an_unknown_setting_is_named(tmp_path, config, name):
    pair = llama(**config)
    assert pair.faults(tmp_path) == {name: "not-verified"}
    assert pair.diff(tmp_path).code == 1
    assert pair.diff(tmp_path, "--ignore", name).code == 0


@given(
    st.from_regex(r"zz[a-z]{1,8}", fullmatch=True), st.sampled_from([0, 1.5, "x", [1], {"a": 1}])
)
def test_no_unknown_setting_matches(tmp_path, name, value):
    assert llama(**{name: value}).faults(tmp_path) == {name: "not-verified"}


def test_many_unknown_settings_are_counted(tmp_path):
    found = items(llama(**{f"novel_{n}": n for n in range(1000)}), tmp_path)
    assert (len(found), found["config.json"].message) == (51, "it has 950 more unknown settings")


def test_the_generation_and_pooling_configs(tmp_path):
    pair = llama()
    pair.files["generation_config.json"] = {"num_beams": 2, "_from_model_config": True, "twist": 1}
    pair.files["modules.json"] = [{"path": "1_Pooling", "type": "models.Pooling"}]
    pooling = {"pooling_mode": "mean", "word_embedding_dimension": 32, "include_prompt": False}
    pair.files["1_Pooling/config.json"] = pooling | {"damping": 2}
    assert edits(pair, tmp_path) == {"llama.pooling_type": (Type.UINT32, 1)}
    pair.keys["pooling_type"] = u32(1)
    verdicts = {"twist": "not-verified", "damping": "not-verified", "include_prompt": "differs"}
    assert pair.faults(tmp_path) == verdicts


def test_a_setting_that_is_left_out_has_transformers_default(tmp_path):
    pair = llama()
    del pair.config["rms_norm_eps"]
    key = "llama.attention.layer_norm_rms_epsilon"
    assert edits(pair, tmp_path) == {key: (Type.FLOAT32, 1e-6)}
    pair = llama(model_type="mistral", max_position_embeddings=8192)
    pair.keys["context_length"] = u32(8192)
    assert "window of 4,096 tokens" in items(pair, tmp_path)["sliding_window"].message


def test_a_key_that_nothing_asks_for_differs_and_is_removed(tmp_path):
    pair = llama()
    pair.keys["attention.causal"] = True
    assert pair.faults(tmp_path) == {}
    pair.keys["attention.causal"] = False
    [item] = items(pair, tmp_path).values()
    assert (item.verdict, [edit.action for edit in item.edits]) == ("differs", ["remove"])
    del pair.config["model_type"]  # so its defaults are not known
    assert pair.faults(tmp_path) == {"llama.attention.causal": "not-verified"}


def test_lost_rope_keys_carry_their_values(tmp_path):
    yarn = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 32}
    pair = llama(rope_scaling=yarn | {"attention_factor": 1.5})
    assert edits(pair, tmp_path) == {
        "llama.rope.scaling.type": (Type.STRING, "yarn"),
        "llama.rope.scaling.factor": (Type.FLOAT32, 4),
        "llama.rope.scaling.original_context_length": (Type.UINT32, 32),
        # llama.cpp multiplies by 1 + ln(4) / 10 itself.
        "llama.rope.scaling.attn_factor": (Type.FLOAT32, pytest.approx(1.5 / 1.1386294)),
    }


def test_a_size_carries_no_edit(tmp_path):
    pair = llama(intermediate_size=65)
    assert (list(items(pair, tmp_path)), edits(pair, tmp_path)) == (
        ["llama.feed_forward_length"],
        {},
    )


def test_labels_carry_their_values(tmp_path):
    pair = Pair("bert", {"id2label": {"0": "no", "1": "yes"}}, {"attention.causal": False})
    pair.keys["classifier.output_labels"] = strings(["yes", "no"])
    pair.add("classifier.weight", "cls.output.weight", (2, 32))
    assert edits(pair, tmp_path) == {"bert.classifier.output_labels": (Type.STRING, ("no", "yes"))}


def test_gemmas_head_is_not_needed_only_if_it_is_the_embedding(tmp_path):
    pair = decoder("gemma2")
    pair.source["lm_head.weight"] = pair.source["model.embed_tokens.weight"].copy()
    report = pair.diff(tmp_path, "--json").json
    assert (report["ok"], list(report["dropped"])) == (True, ["lm_head.weight"])
    pair.source["lm_head.weight"][3, 3] += 1
    assert pair.faults(tmp_path) == dict.fromkeys(("lm_head.weight", "output.weight"), "differs")
    assert "No gemma2 file can hold one" in pair.said(tmp_path)


def test_a_tensor_inside_a_block_is_not_taken_for_a_projectors(tmp_path):
    pair = decoder()
    pair.add("multi_modal_projector.linear_1.weight", None, (4, 4))
    pair.add("model.layers.0.mlp.projector.weight", None, (4, 4))
    assert pair.faults(tmp_path) == {"model.layers.0.mlp.projector.weight": "differs"}


def test_a_bias_that_the_config_turns_off(tmp_path):
    assert llama(attention_bias=False).faults(tmp_path) == {"attention_bias": "differs"}


def test_a_faithful_copy_that_llama_cpp_cannot_run(tmp_path):
    pair = llama(architectures=["LlamaForCausalLM"])
    for n in range(2):
        for source, name, shape in (
            ("self_attn.v_proj", "attn_v", (16, 32)),
            ("post_attention_layernorm", "ffn_norm", (32,)),
            ("mlp.gate_proj", "ffn_gate", (64, 32)),
            ("mlp.down_proj", "ffn_down", (32, 64)),
        ):
            pair.add(f"model.layers.{n}.{source}.weight", f"blk.{n}.{name}.weight", shape, np.copy)
    assert pair.faults(tmp_path) == {}
    pair.add("model.layers.0.input_layernorm.bias", "blk.0.attn_norm.bias", (32,))
    assert "it has no place for blk.0.attn_norm.bias" in items(pair, tmp_path)["loader"].message


def test_a_cap_that_the_config_turns_off(tmp_path):
    pair = decoder("gemma2")
    pair.config |= {"model_type": "gemma2", "attn_logit_softcapping": None}
    assert pair.faults(tmp_path)["attn_logit_softcapping"] == "differs"
    assert "final_logit_softcapping" not in pair.faults(tmp_path)


def test_the_scale_of_t5s_logits_is_noted(tmp_path):
    pair = Pair("t5", {"model_type": "t5"})
    assert "multiply the temperature" in pair.said(tmp_path)
    pair.config["tie_word_embeddings"] = False
    assert "multiply the temperature" not in pair.said(tmp_path)


def test_a_tower_that_the_converter_skips_is_named(tmp_path):
    pair = Pair("clip", keys={"general.type": "mmproj", "projector_type": "qwen3vl_merger"})
    pair.add("model.language_model.visual.merger.norm.weight", None, (32,))
    assert "Rename that prefix to model.visual in the checkpoint" in pair.said(tmp_path)
