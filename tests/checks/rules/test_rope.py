import math

import numpy as np
import pytest

from ggufscope.checks.pipeline import check_model
from ggufscope.checks.settings import Settings
from ggufscope.model.model import Model
from tests.loader.recording import write_keys
from tests.support.findings import case, check, faults
from tests.support.running import process
from tests.support.tiny import RECIPES, Tiny, write_tiny

RULES = ("rope-base", "rope-scaling", "rope-sections", "rope-factors")
TYPE, FACTOR = "rope.scaling.type", "rope.scaling.factor"
ORIGINAL, SECTIONS = "rope.scaling.original_context_length", "rope.dimension_sections"
YARN = {TYPE: "yarn", FACTOR: 4.0, ORIGINAL: 64}
FREQS, LONG, SHORT = "rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"


def factors(count, *first):
    return np.array([*first, *[1] * (count - len(first))], np.float32)


def keyed(name, model, finding, keys, *words, **more):
    return case(name, model, finding, *words, keys=keys, **more)


BASE, SCALING = "rope-base", "rope-scaling"
CASES = [
    keyed("zero base", "llama", f"error {BASE}", {"rope.freq_base": 0.0}, "freq_base is 0"),
    keyed("negative base", "gemma3", f"error {BASE}", {"rope.freq_base": -5.0}, "is -5"),
    keyed("NaN base", "gemma2", f"error {BASE}", {"rope.freq_base": math.nan}, "is nan"),
    keyed("sliding base", "gemma3", f"error {BASE}", {"rope.freq_base_swa": 0.0}, "base_swa"),
    keyed(
        "infinite base", "llama", f"error {BASE}", {"rope.freq_base": math.inf}, "is inf", runs=True
    ),
    keyed("base of 1", "llama", f"error {BASE}", {"rope.freq_base": 1.0}, "is 1;", runs=True),
    keyed("YaRN, no base", "llama", f"warning {BASE}", YARN | {"rope.freq_base": None}, "10000"),
    keyed("base as u32", "llama", "error key-type", {"rope.freq_base": 10000}),
    keyed("unknown type", "llama", f"error {SCALING}", {TYPE: "llama3"}, '"llama3"', "yarn"),
    keyed("unknown type, no RoPE", "gpt2", f"error {SCALING}", {TYPE: "su"}, '"su"'),
    keyed("negative factor", "llama", f"error {SCALING}", YARN | {FACTOR: -4.0}, "is -4"),
    keyed("NaN factor", "llama", f"error {SCALING}", {FACTOR: math.nan}, "is nan"),
    keyed("inverted factor", "llama", f"error {SCALING}", {FACTOR: 0.25}, "inverted", runs=True),
    keyed("YaRN, no factor", "llama", f"warning {SCALING}", YARN | {FACTOR: None}, "absent"),
    keyed("YaRN, no original", "llama", f"warning {SCALING}", YARN | {ORIGINAL: None}, "= 256"),
    keyed("YaRN, no type", "llama", f"warning {SCALING}", YARN | {TYPE: None}, "linearly"),
    keyed("factor, type none", "llama", f"warning {SCALING}", {TYPE: "none", FACTOR: 2.0}, "= 2"),
    keyed("two factors", "llama", f"warning {SCALING}", {FACTOR: 2.0, "rope.scale_linear": 4.0}),
    keyed(
        "the factor as ext_factor",
        "llama",
        f"warning {SCALING}",
        YARN | {FACTOR: 64.0, "rope.scaling.yarn_ext_factor": 64.0},
        "yarn_ext_factor is 64",
        "uses 1",
    ),
    keyed(
        "zero magnitude", "llama", f"error {SCALING}", {"rope.scaling.attn_factor": 0.0}, runs=True
    ),
    keyed("NaN magnitude", "llama", f"error {SCALING}", {"rope.scaling.attn_factor": math.nan}),
    keyed("LongRoPE, no original", "phi3-longrope", f"warning {SCALING}", {ORIGINAL: None}),
    keyed("3 sections", "qwen35", "error rope-sections", {SECTIONS: [6, 5, 5]}, "not 4", "Ollama"),
    keyed("5 sections", "glm4", "error rope-sections", {SECTIONS: [2, 2, 2, 1, 1]}, "5 entries"),
    keyed("no sections", "qwen2vl", "error missing-key", {SECTIONS: None}),
    keyed("zero sections", "qwen2vl", "error rope-sections", {SECTIONS: [0, 0, 0, 0]}),
    keyed("few pairs", "qwen2vl", "warning rope-sections", {SECTIONS: [4, 4, 4, 0]}, "12, not 16"),
    keyed("dims for pairs", "qwen2vl", "warning rope-sections", {SECTIONS: [8, 12, 12, 0]}, "32"),
    keyed("beyond the head", "qwen2vl", "error rope-sections", {SECTIONS: [16, 24, 24, 0]}, "64"),
    keyed("odd dims", "qwen35", "error rope-dimension", {"rope.dimension_count": 31}),
    keyed("narrow dims", "qwen2vl", "error rope-dimension", {"rope.dimension_count": 16}),
    case(
        "zero factor", "llama-3", "error rope-factors", "pair 1", tensors={FREQS: factors(32, 1, 0)}
    ),
    case("NaN in factors", "llama-3", "error non-finite", tensors={FREQS: factors(32, math.nan)}),
    case("few factors", "llama-3", "error tensor-shape", FREQS, tensors={FREQS: factors(16)}),
    case(
        "no short", "phi3-longrope", "error rope-factors", SHORT, tensors={SHORT: None}, runs=True
    ),
    case("no long", "phi3-longrope", "error rope-factors", LONG, tensors={LONG: None}, runs=True),
    keyed(
        "LongRoPE, no factors", "llama", "error rope-factors", {TYPE: "longrope"}, LONG, runs=True
    ),
]


@pytest.mark.parametrize("planted", CASES, ids=str)
def test_one_fault_gives_one_finding(planted, path):
    planted.assert_found(path)


@pytest.mark.llama
@pytest.mark.parametrize("planted", CASES, ids=str)
def test_an_error_is_what_llama_cpp_cannot_run(planted, path):
    planted.assert_loader_agrees(path)


@pytest.mark.parametrize("name", RECIPES)
def test_tiny_models_pass(name, path):
    result = check(write_tiny(name, path), select=RULES)
    assert sorted(result.passed + result.not_applicable) == sorted(RULES)


def test_a_model_without_rope_passes_none_of_them(path):
    assert not check(write_tiny("gpt2", path), select=RULES).passed


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("qwen3", {"keys": YARN | {"rope.scaling.yarn_beta_fast": 32.0}}),
        ("olmo2", {"keys": YARN | {"rope.scaling.yarn_attn_factor": 1.1386}}),
        ("deepseek2", {"keys": YARN | {"rope.scaling.yarn_log_multiplier": 0.0707}}),
        ("gemma3", {"keys": {TYPE: "linear", FACTOR: 8.0}}),
        ("llama", {"keys": {TYPE: "none", FACTOR: 1.0}}),
        ("mamba", {"keys": {"rope.freq_base": 0.0}}),
        ("llama-3", {"tensors": {FREQS: factors(32, 1, 1e30)}}),
    ],
)
def test_what_real_converters_write_passes(name, changes, path):
    assert check(write_tiny(name, path, **changes), select=RULES).findings == ()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"rope.freq_base": None}, "uses 10000"),
        (
            YARN | {"rope.scaling.yarn_beta_fast": 8.0},
            "ignores it for this architecture and uses 32",
        ),
        (YARN | {ORIGINAL: 4096}, "more than llama.context_length"),
    ],
)
def test_notes_show_the_default_that_applies(keys, words, path):
    [finding] = check(write_tiny("llama", path, keys=keys), select=RULES).findings
    assert (finding.severity, words in finding.message) == ("note", True)


def test_a_negative_factor_is_an_error_although_it_runs(path):
    [finding] = faults(write_tiny("phi3-longrope", path, tensors={LONG: factors(16, -2)}))
    assert (finding.severity, finding.tensors) == ("error", (LONG,))


@pytest.mark.parametrize(
    ("architecture", "keys", "severity", "words"),
    [
        ("qwen3vlmoe", {SECTIONS: [6, 5, 5]}, "error", "Ollama"),
        ("grok", YARN | {"rope.scaling.yarn_beta_slow": 64.0}, "warning", "first larger"),
        ("novel", {"rope.freq_base": 0.0}, "warning", "is 0"),
        ("novel", {TYPE: "su"}, "warning", "su"),
    ],
)
def test_other_architectures(architecture, keys, severity, words, path):
    [finding] = check(write_keys(architecture, path, keys), select=RULES).findings
    assert (finding.severity, words in finding.message) == (severity, True)


def test_factor_length_without_a_spec(path):
    keys = {"block_count": 1, "embedding_length": 64, "attention.head_count": 2}
    named = {f"novel.{name}": v for name, v in (keys | {"rope.freq_base": 1e6}).items()}
    named["tokenizer.ggml.model"] = "none"
    Tiny({"general.architecture": "novel"} | named, {FREQS: factors(8)}).write(path)
    [finding] = check(path, select=RULES).findings
    assert "is [8], not [16]" in finding.message


@pytest.mark.parametrize(
    ("data", "remote", "read"), [(None, True, True), (False, False, False), (True, True, True)]
)
def test_factor_values_are_read_unless_data_is_waived(data, remote, read, path):
    write_tiny("llama-3", path, tensors={FREQS: factors(32, 0)})
    with Model.open(path) as model:
        model.source.remote = remote
        result = check_model(model, Settings(data=data, select=RULES))
    skipped = [skip for skip in result.skipped if skip.rule in RULES]
    assert (len(result.findings), len(skipped)) == (read, not read)


def test_both_factor_tensors_are_read_from_a_pipe(path):
    write_tiny("phi3-longrope", path, tensors={LONG: factors(16, 0), SHORT: factors(16, 0)})
    result = process("check", "-", "--select", "rope-factors", "--json", input=path.read_bytes())
    assert len(result.json["models"][0]["findings"]) == 2


@pytest.mark.models
def test_real_models_pass(models):
    paths = sorted(models.glob("gguf/*.gguf"))
    assert paths
    assert [faults(path, select=RULES) for path in paths] == [[]] * len(paths)
