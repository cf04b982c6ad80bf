import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.builder import f32, i32, u32
from tests.support.checkpoints import decoder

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
junk = st.sampled_from([0, -1, 1, 3, 0.5, 2**62, 10**400, 1e-320, np.nan, None, "x", [1], {}, True])
settings = st.dictionaries(st.sampled_from(NAMES), junk, max_size=5)


@given(settings, settings, st.sampled_from(["llama3", "yarn", "longrope", "linear", 7]))
def test_any_config_gives_a_report(tmp_path, top, rope, kind):
    pair = decoder()
    pair.config |= top | {"rope_scaling": rope | {"rope_type": kind}}
    result = pair.diff(tmp_path, "--json", "--match", "rope|0.attn_k")
    assert result.code == (not result.json["ok"])
