import math

import numpy as np
import pytest
from gguf import GGUFValueType as Type
from hypothesis import given, settings
from hypothesis import strategies as st

from ggufscope.describe.rope.rotation import rotate
from tests.loader.recording import write_keys
from tests.support import builder
from tests.support.running import cli, process
from tests.support.tiny import RECIPES, build_tiny, write_tiny

YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
YARN |= {"rope.scaling.original_context_length": 64}
ONES = ",".join(["1"] * 32)


def rope(*arguments):
    result = cli("rope", *arguments, "--json")
    assert result.code == 0, result.err
    return result.json


def origins(report):
    return {name: entry["origin"] for name, entry in report["origins"].items()}


def test_xpos_reference_vectors():
    flags = "--rotate", "2,2,2,2", "--positions", "1,8", "--xpos-base", 512
    assert cli("rope", *flags).out == "-0.6009 2.7568 1.9782 2.0182\n-2.2257 1.6550 1.8212 2.1386\n"
    keys = [[-0.6038, 2.7703, 1.9816, 2.0216], [-2.3146, 1.7211, 1.8465, 2.1684]]
    np.testing.assert_allclose(rope(*flags, "--xpos-down")["rotated"], keys, atol=1e-4)
    assert "-2.2257 1.6550" in cli("rope", *flags, "--markdown").out


def test_defaults_without_a_file():
    report = rope("--rotate", "-1,0,1,0", "--positions", "-3")
    assert (report["mode"], report["freq_base"], report["n_dims"]) == ("normal", 10000, 4)
    assert report["frequencies"] == pytest.approx([1, 0.01])
    assert report["rotated"][0][:2] == pytest.approx([-math.cos(3), math.sin(3)])


def test_arguments_are_marked_stored_or_defaulted(path):
    report = rope(write_tiny("qwen2", path, keys=YARN))
    assert (report["mode"], report["mode_id"], report["function"]) == ("neox", 2, "ggml_rope_ext")
    assert (report["n_dims"], report["freq_scale"], report["ext_factor"]) == (32, 0.25, 1)
    assert report["magnitude"] == pytest.approx(1 + 0.1 * math.log(4))
    stored = {name for name, origin in origins(report).items() if origin == "stored"}
    assert stored == {"n_ctx_orig", "freq_base", "freq_scale", "ext_factor"}
    assert "correction dims 0 and 5" in cli("rope", path).out


def test_every_parameter_has_a_flag_that_overrides_the_file(path):
    given = {"mode": "imrope", "n_dims": 6, "n_ctx_orig": 99, "freq_base": 77, "freq_scale": 0.5}
    given |= {"ext_factor": 0.5, "attn_factor": 2, "beta_fast": 9, "beta_slow": 2}
    given |= {"sections": [1, 1, 1, 0], "freq_factors": [1, 2, 3]}
    flags = [f"--{n.replace('_', '-')}={str(v).strip('[]')}" for n, v in given.items()]
    report = rope(write_tiny("llama-3", path), *flags, "--rotate", ONES, "--positions", "4:5:6,2")
    assert {name: report[name] for name in given} == given
    assert set(origins(report).values()) == {"flag"}
    assert report["positions"] == [[4, 5, 6, 4], [2, 2, 2, 2]]
    np.testing.assert_allclose(report["rotated"], rotate(np.ones(32), [(4, 5, 6), 2], **given))


def test_llama_3_factors_divide_the_frequencies(path):
    factors = np.linspace(1, 8, 32, dtype=np.float32)
    write_tiny("llama-3", path, tensors={"rope_freqs.weight": factors})
    plain = 10000.0 ** (-np.arange(32) / 32)
    assert rope(path)["frequencies"] == pytest.approx(plain / factors)
    assert rope(path, "--freq-factors", "none")["frequencies"] == pytest.approx(plain)
    piped = process("rope", "-", "--json", input=path.read_bytes()).json
    assert piped["frequencies"] == pytest.approx(plain / factors)


def test_factors_of_a_big_endian_file(path):
    file = builder.llama()
    file.order = ">"
    file.tensors["rope_freqs.weight"] = builder.Blob([4], 0, np.arange(1, 5, dtype=">f4").tobytes())
    assert rope(file.write(path))["freq_factors"] == [1, 2, 3, 4]


def test_factors_that_were_cut_off_are_said_to_be_unread(path):
    file = builder.llama()
    file.tensors["rope_freqs.weight"] = builder.blob(np.ones(4))
    path.write_bytes(file.header())
    for report in rope(path), process("rope", "-", "--json", input=file.header()).json:
        assert (report["freq_base"], report["frequencies"]) == (10000, [])
        assert "rope_freqs.weight was not read" in report["obstacles"][0]
    assert "was not read" in cli("rope", path, "--rotate", ONES, "--positions", 1).refusal


def test_longrope_follows_the_context(path):
    write_tiny("phi3-longrope", path, keys={"rope.scaling.original_context_length": 4096})
    chosen = [rope(path, "--context", n)["factor_tensor"] for n in (4096, 4097)]
    assert chosen == ["rope_factors_short.weight", "rope_factors_long.weight"]


def test_sliding_blocks_have_their_own_base(path):
    write_tiny("gemma3", path, keys={"rope.freq_base": 1e6, "rope.scaling.factor": 8.0})
    report, shown = rope(path), ("freq_base", "freq_scale", "layers")
    assert [report[name] for name in shown] == [1e6, 0.125, [5]]
    assert [report["sliding"][name] for name in shown] == [1e4, 1, [0, 1, 2, 3, 4]]
    rotated = rope(path, "--sliding", "--rotate", ONES, "--positions", 9)["rotated"]
    np.testing.assert_allclose(rotated, rotate(np.ones(32), [9], mode="neox"))


def test_only_blocks_with_heads_rotate(path):
    file = builder.llama(4)
    file.keys["llama.attention.head_count_kv"] = builder.array(Type.INT32, [0, 0, 2, 0])
    report = rope(file.write(path))
    assert (report["layers"], report["unrotated_layers"]) == ([2], [0, 1, 3])


@pytest.mark.parametrize(("mode", "axes"), [("mrope", "tttthhww"), ("imrope", "thwthwte")])
def test_axis_of_each_pair(mode, axes):
    report = rope("--n-dims", 16, "--mode", mode, "--sections", "4,2,2")
    assert "".join(pair["axis"][0] for pair in report["pairs"]) == axes


@pytest.mark.parametrize("name", ["qwen2vl", "qwen35"])
def test_mrope_of_a_file_is_neox_for_equal_positions(name, path):
    flags = write_tiny(name, path), "--rotate", ONES, "--positions"
    assert rope(*flags, "7:7:7")["rotated"] == rope(*flags, 7, "--mode", "neox")["rotated"]
    assert rope(*flags, "7:7:7")["rotated"] != rope(*flags, "7:7:8")["rotated"]


def test_uneven_sections_are_refused_with_both_numbers(path):
    flags = "--rotate", ONES, "--positions", 1
    refusal = cli("rope", *flags, "--mode", "mrope", "--sections", "4,4,4").refusal
    assert "--sections totals 12, not 16" in refusal
    write_tiny("qwen2vl", path, keys={"rope.dimension_sections": [4, 4, 4, 0]})
    assert "totals 12, not 16" in cli("rope", path, *flags).refusal
    assert "totals 12, not 16" in rope(path)["obstacles"][0]


def test_three_sections_are_explained_and_marked_invalid(path):
    report = rope(write_tiny("qwen35", path, keys={"rope.dimension_sections": [6, 5, 5]}))
    assert (report["sections"], origins(report)["sections"]) == ([6, 5, 5, 0], "invalid")
    assert len(report["frequencies"]) == 16


@pytest.mark.parametrize(
    ("architecture", "encoding", "words"),
    [
        ("t5", "buckets", "14 buckets"),
        ("gpt2", "learned", "learned positions"),
        ("bert", "learned", "learned positions"),
        ("bloom", "alibi", "ALiBi"),
        ("mamba", "none", "recurrent"),
        ("clip", "unknown", "not a language model"),
    ],
)
def test_models_without_rope_say_what_they_use(architecture, encoding, words, path):
    report = rope(write_keys(architecture, path))
    assert (report["encoding"], report["mode"], report["frequencies"]) == (encoding, None, [])
    assert words in cli("rope", path).out
    assert "needs RoPE" in cli("rope", path, "--rotate", "1,1", "--positions", 1).refusal


def test_an_unknown_architecture_says_what_cannot_be_known(path):
    report = rope(write_keys("novel", path))
    assert (report["encoding"], report["mode"], report["freq_base"]) == ("unknown", None, 50000)
    assert "cannot be told" in cli("rope", path).out
    flags = "--rotate", ONES, "--positions", 1
    assert "--mode" in cli("rope", path, *flags).refusal
    assert len(rope(path, *flags, "--mode", "neox")["rotated"]) == 1
    assert rope(write_keys("novel", path, {"rope.freq_base": None}))["freq_base"] is None


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"rope.freq_base": 10000}, "llama.rope.freq_base is u32, not f32"),
        ({"rope.freq_base": -1.0}, "(rope.freq_base) is -1"),
        ({"rope.scaling.type": "llama3"}, "'llama3', not one of"),
        ({"rope.dimension_count": 4_000_000_000}, "4,000,000,000"),
    ],
)
def test_a_bad_key_is_shown_and_nothing_is_made_up(keys, words, path):
    report = rope(write_tiny("llama", path, keys=keys))
    assert (words in report["obstacles"][0], report["frequencies"]) == (True, [])
    assert words in cli("rope", path).out


def test_keys_without_effect_are_listed(path):
    write_tiny("llama", path, keys=YARN | {"rope.scaling.yarn_beta_fast": 8.0})
    report = rope(path)
    assert (report["beta_fast"], report["ignored"]) == (32, ["llama.rope.scaling.yarn_beta_fast"])


@pytest.mark.parametrize("name", RECIPES)
def test_every_tiny_model_is_explained(name, path):
    report = rope(write_tiny(name, path))
    assert (report["encoding"] != "unknown", report["obstacles"]) == (True, [])
    assert report["ignored"] == []
    assert ("Wavelength" in cli("rope", path, "--markdown").out) == (report["encoding"] == "rope")


def test_the_plot_fits_a_terminal_and_survives_a_stopped_pair():
    factors = ",".join(["1"] * 200 + ["1e30"] * 56)
    text = cli("rope", "--n-dims", 512, "--freq-factors", factors, terminal=True).out
    plot = [line for line in text.splitlines() if line[8:9] == "|"]
    assert "^" * 14 in plot[0]
    assert sum(line.count("*") for line in plot) == 50
    assert max(map(len, plot)) <= 80


@pytest.mark.parametrize(
    "flags",
    [
        ("--rotate", "1,x"),
        ("--rotate", "1,nan"),
        ("--rotate", "1,2,3"),
        ("--rotate", ""),
        ("--positions", "1.5"),
        ("--positions", "1:2:3"),
        ("--positions", 10**30),
        ("--context", -1),
        ("--mode", "gptj"),
        ("--n-dims", 3),
        ("--n-dims", 10**400),
        ("--n-ctx-orig", -1),
        ("--freq-base", 0),
        ("--freq-scale", "inf"),
        ("--attn-factor", "nan"),
        ("--sections", "1,1,0"),
        ("--freq-factors", "1,0"),
        ("--xpos-base", 0),
        ("--xpos-down",),
    ],
    ids=lambda flags: str(flags)[:30],
)
def test_a_bad_flag_is_named(flags):
    assert flags[0] in cli("rope", "--rotate", "1,1,1,1", "--positions", 1, *flags).refusal


def test_mla_takes_only_the_rotated_end_of_a_head(path):
    flags = write_tiny("deepseek2", path), "--positions", 3, "--rotate"
    np.testing.assert_allclose(rope(*flags, ONES)["rotated"], rotate(np.ones(32), [3]))
    assert "only the last 32" in cli("rope", *flags, f"{ONES},{ONES}").refusal


def test_flags_that_have_no_effect_are_said_to(path):
    assert "--freq-base" in cli("rope", write_tiny("gpt2", path), "--freq-base", 5).err


def test_a_missing_flag_is_named(path):
    assert "--sections" in cli("rope", write_tiny("llama", path), "--mode", "mrope").refusal
    assert "SOURCE" in cli("rope").refusal
    assert "--positions" in cli("rope", "--rotate", "1,1").refusal
    assert "--n-ctx-orig" in cli("rope", "--n-dims", 4, "--ext-factor", 1).refusal
    assert "--sections" in cli("rope", "--n-dims", 4, "--mode", "mrope").refusal


_REAL_KEYS = ("freq_base", "freq_base_swa", "scaling.factor", "scaling.attn_factor")
_REAL_KEYS += ("scaling.alpha", "scaling.yarn_log_multiplier", "scaling.yarn_ext_factor")
_REAL_KEYS += ("scaling.yarn_beta_fast", "scaling.yarn_beta_slow")
_COUNT_KEYS = ("rope.dimension_count", "rope.scaling.original_context_length", "context_length")
_COUNT_KEYS += ("attention.head_count", "attention.key_length", "attention.sliding_window")
HOSTILE = st.dictionaries(
    st.sampled_from([f"rope.{name}" for name in _REAL_KEYS]), st.floats(width=32) | st.just("x")
) | st.dictionaries(st.sampled_from(_COUNT_KEYS), st.sampled_from([0, 1, 2, 3, 2**32 - 1, -1.0]))


@pytest.mark.filterwarnings("error")
@settings(max_examples=30)
@given(st.sampled_from(["gemma3", "grok", "deepseek2", "hunyuan_vl", "qwen35", "novel"]), HOSTILE)
def test_hostile_keys_still_give_reports(path, architecture, keys):
    write_keys(architecture, path, YARN | keys)
    assert rope(path)["architecture"] == architecture
    assert (cli("rope", path).code, cli("memory", path).code) == (0, 0)
    assert cli("rope", path, "--rotate", ONES, "--positions", 5).code in (0, 2)


def test_never_writes_over_its_input(path):
    data = build_tiny("llama").write(path).read_bytes()
    assert "input" in cli("rope", path, "--rotate", ONES, "--positions", 1, "-o", path).refusal
    assert path.read_bytes() == data
