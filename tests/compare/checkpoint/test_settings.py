import random
from copy import copy
from dataclasses import is_dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.architectures import all_specs
from ggufscope.architectures.converting.common import conversion_for
from ggufscope.architectures.converting.options import Option
from ggufscope.architectures.formula import Formula
from tests.support.builder import Type, array, f32, i32, strings, u32
from tests.support.checkpoints import TOKENS, Pair, decoder

YARN = {"factor": 4.0, "original_max_position_embeddings": 32}
YARN_KEYS = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": f32(4),
    "rope.scaling.original_context_length": u32(32),
}


def newer(pair, **parameters):
    pair.config["rope_parameters"] = {"rope_theta": pair.config.pop("rope_theta"), **parameters}


def older(pair, rope_type, **parameters):
    pair.config["rope_scaling"] = {"type": rope_type, **parameters}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("rope.freq_base", f32(10000)),
        ("rope.freq_base", None),
        ("rope.freq_base", u32(500000)),
        ("attention.layer_norm_rms_epsilon", f32(1e-6)),
        ("attention.layer_norm_rms_epsilon", None),
        ("attention.head_count_kv", None),
        ("feed_forward_length", u32(65)),
        ("context_length", i32(128)),
        ("block_count", u32(3)),
        ("rope.dimension_count", u32(4)),
        ("rope.scaling.factor", f32(2)),
    ],
)
def test_one_wrong_key_fails_alone(tmp_path, key, value):
    pair = decoder()
    pair.keys = {k: v for k, v in (pair.keys | {key: value}).items() if v is not None}
    assert list(pair.failures(tmp_path)) == [f"llama.{key}"]
    assert f"llama.{key}" in pair.diff(tmp_path).out
    assert pair.failures(tmp_path, "--ignore", key) == {}


@pytest.mark.parametrize("spelling", [older, newer])
def test_rope_in_both_spellings(tmp_path, spelling):
    pair = decoder()
    spelling(pair, rope_type="yarn", **YARN)
    assert set(pair.failures(tmp_path)) == {f"llama.{key}" for key in YARN_KEYS}
    pair.keys |= YARN_KEYS
    assert pair.failures(tmp_path) == {}
    pair.keys["rope.freq_base"] = f32(1e4)
    assert pair.failures(tmp_path)["llama.rope.freq_base"]["expected"] == 5e5


def test_numbers_in_quotes_are_numbers_and_other_text_is_named(tmp_path):
    pair = decoder()
    clean = pair.diff(tmp_path, "--json").json["config"]
    pair.config = {k: str(v) if type(v) in (int, float) else v for k, v in pair.config.items()}
    assert pair.diff(tmp_path, "--json").json["config"] == clean
    pair.config["rms_norm_eps"] = "0,00001"
    result = pair.diff(tmp_path)
    assert result.code == 1
    assert 'rms_norm_eps is the text "0,00001"' in result.out


def test_whole_numbers_with_a_point_are_compared(tmp_path):
    pair = decoder()
    clean = pair.diff(tmp_path, "--json").json["config"]
    assert "llama.rope.dimension_count" in [setting["key"] for setting in clean]
    pair.config = {name: float(value) for name, value in pair.config.items()}
    assert pair.diff(tmp_path, "--json").json["config"] == clean


def test_rope_scaling_wins_over_rope_parameters(tmp_path):
    pair = decoder()
    newer(pair, rope_type="default")
    older(pair, "yarn", **YARN)
    assert set(pair.failures(tmp_path)) == {f"llama.{key}" for key in YARN_KEYS}
    pair.keys |= YARN_KEYS
    assert pair.failures(tmp_path) == {}
    assert "Copy rope_theta into rope_scaling" in pair.said(tmp_path)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("expert_gating_func", u32(1)),
        ("expert_gating_func", None),
        ("expert_weights_scale", f32(1)),
        ("expert_weights_scale", None),
        ("expert_weights_norm", None),
    ],
)
def test_expert_routing(tmp_path, key, value):
    config = {"scoring_func": "sigmoid", "routed_scaling_factor": 2.5, "norm_topk_prob": True}
    keys = {"expert_gating_func": u32(2), "expert_weights_scale": f32(2.5)}
    keys |= {"expert_weights_norm": True, "block_count": u32(2), "expert_count": u32(4)}
    keys["attention.head_count_kv"] = u32(1)
    pair = Pair("deepseek2", config, keys | {"tokenizer.ggml.tokens": strings("ab")})
    assert pair.faults(tmp_path, TOKENS) == {}
    pair.keys = {k: v for k, v in (pair.keys | {key: value}).items() if v is not None}
    assert pair.faults(tmp_path, TOKENS) == {f"deepseek2.{key}": "differs"}


def test_what_llama_cpp_cannot_do_differs(tmp_path):
    pair = decoder("qwen3moe")
    pair.config["norm_topk_prob"] = False
    assert pair.faults(tmp_path) == {"norm_topk_prob": "differs"}
    assert "config.json has false, and llama.cpp runs qwen3moe with true" in pair.said(tmp_path)


def test_an_array_is_compared_block_by_block(tmp_path):
    kinds = ["conv", "conv", "full_attention", "conv"]
    pair = Pair("lfm2", {"layer_types": kinds, "num_key_value_heads": 1}, {"block_count": u32(4)})
    pair.keys["attention.head_count_kv"] = array(Type.INT32, [0, 0, 1, 0])
    assert pair.faults(tmp_path) == {}
    pair.keys["attention.head_count_kv"] = array(Type.INT32, [0, 0, 1, 1])
    assert pair.failures(tmp_path)["lfm2.attention.head_count_kv"]["note"] == "in block 3"


def test_mamba_has_no_feed_forward_length(tmp_path):
    config = {"hidden_size": 32, "intermediate_size": 64, "expand": 2}
    keys = {"block_count": u32(2), "embedding_length": u32(32), "feed_forward_length": u32(0)}
    pair = Pair("mamba", config, keys | {"ssm.inner_size": u32(64)})
    assert pair.faults(tmp_path) == {}
    pair.keys["ssm.inner_size"] = u32(32)
    assert pair.faults(tmp_path) == {"mamba.ssm.inner_size": "differs"}


def test_sliding_windows_and_the_blocks_that_have_them(tmp_path):
    pair = decoder("gemma2")
    pair.config |= {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
    assert pair.faults(tmp_path) == {"gemma2.attention.sliding_window": "differs"}
    pair.keys["attention.sliding_window"] = u32(16)
    assert pair.faults(tmp_path) == {}
    pair.config["layer_types"].reverse()
    [found] = pair.failures(tmp_path).values()
    assert (found["value"], found["expected"]) == ("block 0", "block 1")


def test_a_key_that_llama_cpp_does_not_read_is_noted(tmp_path):
    pair = decoder()
    pair.keys["novel_scale"] = f32(2)
    assert pair.faults(tmp_path) == {}
    assert "compared with llama.novel_scale." in pair.said(tmp_path)


def test_a_rope_type_that_is_unknown_or_that_llama_cpp_lacks(tmp_path):
    pair = decoder()
    older(pair, "dynamic", factor=2.0)
    assert pair.faults(tmp_path) == {}
    assert "dynamic RoPE scaling, and llama.cpp has none" in pair.said(tmp_path)
    older(pair, "novel", **YARN)
    pair.keys |= YARN_KEYS
    assert pair.faults(tmp_path) == {"rope_scaling.type": "not-verified"}


def test_an_old_config_with_no_base_means_transformers_default(tmp_path):
    pair = decoder()
    pair.config["model_type"] = "llama"
    del pair.config["rope_theta"]
    assert pair.failures(tmp_path)["llama.rope.freq_base"]["expected"] == 10000


def test_llama3_factors_are_worked_out_from_the_config(tmp_path):
    pair = decoder()
    older(pair, "llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
    assert pair.failures(tmp_path)["rope_freqs.weight"]["status"] == "only-b"
    # The wavelengths are 6, 167, 4443 and 118143; the third lies between 8192 / 4 and 8192.
    smooth = (8192 / 4442.883 - 1) / 3
    pair.converted["rope_freqs.weight"] = np.array([1, 1, 1 / ((1 - smooth) / 8 + smooth), 8])
    assert pair.failures(tmp_path) == {}
    pair.converted["rope_freqs.weight"][3] = 32
    assert list(pair.failures(tmp_path)) == ["rope_freqs.weight"]


def test_longrope_factors_and_magnitude(tmp_path):
    pair = decoder("phi3")
    older(pair, "su", long_factor=[2, 3, 4, 5], short_factor=[1, 1, 1, 1.5])
    pair.config["original_max_position_embeddings"] = 32
    pair.converted["rope_factors_long.weight"] = np.array([2, 3, 4, 5])
    pair.converted["rope_factors_short.weight"] = np.array([1, 1, 1, 1.5])
    pair.keys["rope.scaling.original_context_length"] = u32(32)
    assert list(pair.failures(tmp_path)) == ["phi3.rope.scaling.attn_factor"]
    pair.keys["rope.scaling.attn_factor"] = f32((1 + 2 / 5) ** 0.5)
    assert pair.failures(tmp_path) == {}


NAMES = [*decoder().config, *YARN, "head_dim", "partial_rotary_factor", "long_factor"]
NAMES += ["model_type", "pad_token_id", "text_config", "low_freq_factor", "high_freq_factor"]
JUNK = [0, -1, 1, 3, 0.5, 2**62, 10**400, 1e-320, np.nan, None, "x", [1], {}, True]
junk = st.sampled_from(JUNK)
settings = st.dictionaries(st.sampled_from(NAMES), junk, max_size=5)


@given(settings, settings, st.sampled_from(["llama3", "yarn", "longrope", "linear", 7]))
def test_any_config_gives_a_report(tmp_path, top, rope, kind):
    pair = decoder()
    pair.config |= top | {"rope_scaling": rope | {"rope_type": kind}}
    result = pair.diff(tmp_path, "--json", "--match", "rope|0.attn_k")
    assert result.code == (not result.json["ok"])


KNOWN = {name for name, spec in all_specs().items() if spec.conversion}


def options_of(architecture):
    """Every setting that its conversion reads."""
    found = set()

    def visit(thing):
        if isinstance(thing, Formula):
            found.update(v.name for v in thing.variables() if isinstance(v, Option))
        elif isinstance(thing, tuple) or is_dataclass(thing):
            for inner in thing if isinstance(thing, tuple) else vars(thing).values():
                visit(inner)

    visit(conversion_for(architecture))
    return sorted(found)


@pytest.mark.parametrize("architecture", sorted(KNOWN))
def test_any_settings_of_any_conversion_give_a_verdict(tmp_path, architecture):
    pair = decoder(architecture)
    for source in ("linear_attn.in_proj_qkvz", "mamba.in_proj", "query_key_value", "kv_b_proj"):
        pair.add(f"model.layers.0.{source}.weight", None, (24, 32))
    chance = random.Random(architecture)
    for name in options_of(architecture):
        *outer, last = name.replace("rope.", "rope_scaling.").split(".")
        place = pair.config
        for step in outer:
            if not isinstance(place.get(step), dict) or not place[step]:
                place[step] = {}
            place = place[step]
        place[last] = copy(chance.choice([*JUNK, *[2, 4, 8] * 4]))
    assert set(pair.faults(tmp_path).values()) <= {"differs", "not-verified"}


@pytest.mark.parametrize("named", ["granite", "smollm3", "seed_oss", "ernie4_5"])
def test_a_model_that_was_passed_off_as_a_llama_is_not_verified(tmp_path, named):
    pair = decoder()
    pair.config |= {"model_type": named, "architectures": ["LlamaForCausalLM"]}
    assert pair.faults(tmp_path)["model_type"] == "not-verified"
    assert f"describes a {named} model, and the GGUF is llama" in pair.said(tmp_path)


@pytest.mark.parametrize("named", ["llama", "mistral", "mixtral", "qwen2", "my_own"])
def test_other_model_types_may_be_llamas(tmp_path, named):
    pair = decoder()
    pair.config["model_type"] = named
    assert "model_type" not in pair.faults(tmp_path)


def test_settings_under_an_unknown_name_are_not_verified(tmp_path):
    pair = decoder()
    pair.config = {"model_type": "my_own", "decoder_config": pair.config}
    assert pair.faults(tmp_path) == {"config.json": "not-verified"}


@pytest.mark.parametrize(
    ("key", "value"), [("attention.causal", False), ("rope.scaling.attn_factor", f32(2))]
)
def test_a_key_that_the_config_never_asked_for(tmp_path, key, value):
    pair = decoder()
    pair.config["architectures"] = ["LlamaForCausalLM"]
    pair.keys[key] = value
    assert list(pair.failures(tmp_path)) == [f"llama.{key}"]


@pytest.mark.parametrize(
    ("architecture", "key", "config"),
    [
        ("kimi-linear", "expert_weights_scale", {"routed_scaling_factor": 2.446}),
        ("kimi-linear", "leading_dense_block_count", {"first_k_dense_replace": 1}),
        ("lfm2moe", "leading_dense_block_count", {"num_dense_layers": 1}),
        ("ernie4_5-moe", "leading_dense_block_count", {"moe_layer_start_index": 1}),
        ("cohere2moe", "expert_weights_norm", {"norm_topk_prob": True}),
        ("qwen3vl", "n_deepstack_layers", {"vision_config": {"deepstack_visual_indexes": [0]}}),
        *(
            (
                name,
                "rope.scaling.yarn_log_multiplier",
                {"rope_scaling": {"type": "yarn", "mscale_all_dim": 0.707, **YARN}},
            )
            for name in ("deepseek2", "mistral3")
        ),
    ],
)
def test_a_lost_key_whose_default_is_another_value(tmp_path, architecture, key, config):
    pair = decoder(architecture)
    pair.config |= config
    assert pair.faults(tmp_path)[f"{architecture}.{key}"] == "differs"


def test_a_head_size_that_follows_from_the_config_is_compared(tmp_path):
    pair = decoder()
    pair.keys["attention.key_length"] = u32(8)
    assert "key_length" not in pair.said(tmp_path)
    pair.keys["attention.key_length"] = u32(16)
    assert pair.faults(tmp_path)["llama.attention.key_length"] == "differs"
