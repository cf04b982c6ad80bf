"""RoPE arguments and cache sizes against the real llama.cpp, in cases that are not recorded."""

import re
import subprocess
from collections import Counter
from dataclasses import replace

import pytest

from tests.loader import facts
from tests.loader.builds import CURRENT, Run, build_named
from tests.loader.layout import lay_out_to_run
from tests.loader.sample import SECTIONS, samples_named
from tests.support.llama import prefix
from tests.support.running import cli
from tests.support.tiny import RECIPES, write_tiny

YARN = facts.SETTINGS["yarn"][0]
UNSCALED = {"rope.scaling.type": "none", "rope.scaling.factor": 2.0}
UNSCALED |= {"attention.sliding_window": 700, "rope.freq_base_swa": 777.0}
LINEAR = {"rope.scale_linear": 8.0, "rope.freq_base": None, "rope.scaling.yarn_attn_factor": 1.25}
PERIODIC = ("llama4", "cohere2", "plamo3", "gemma3n", "modern-bert", "smallthinker", "gemma3")
PERIOD = {"block_count": 12, "attention.sliding_window_pattern": 5}
SPECIAL = [
    ("baichuan", {"block_count": 32}),
    ("baichuan", {"block_count": 40}),
    ("exaone4", {"block_count": 64}),
    ("exaone4", {"block_count": 64} | YARN),
    ("exaone4", {"block_count": 64} | UNSCALED),
    ("grok", LINEAR),
    ("glm4moe", SECTIONS),
    ("glm4", SECTIONS),
    ("hunyuan_vl", {"rope.dimension_sections": [3, 3, 3, 3]}),
    ("qwen35/mtp", {"full_attention_interval": 3}),
    ("t5", {"decoder_block_count": 3}),
    ("deepseek2", YARN | {"rope.scaling.yarn_log_multiplier": 0.1}),
    ("deepseek2", YARN | {"rope.scaling.yarn_log_multiplier": None}),
    ("llama", YARN | {"rope.scaling.factor": 0.5}),
    ("llama", YARN | {"rope.scaling.original_context_length": 0}),
    *((name, UNSCALED | PERIOD) for name in PERIODIC),
]


def measured(path, run=facts.PLAIN):
    return build_named(CURRENT).ask_about(path, "measure", run)


def assert_same(path, run=facts.PLAIN):
    answer = measured(path, run)
    assert answer.ok, answer.reason
    found = facts.facts_in(answer)
    assert [line for each in facts.COMPARISONS.values() for line in each(path, found, run)] == []


def write_sample(name, path, keys):
    """Laid out by the loader for these keys, all of which it gets, read or not."""
    build, sample = build_named(CURRENT), samples_named(name)[0]
    layout = lay_out_to_run(build, replace(sample, keys=sample.keys | keys))
    return facts.overlay(layout.model, keys).write(path, weights=True)


@pytest.mark.current
@pytest.mark.parametrize(("name", "keys"), SPECIAL)
def test_special_sizes_and_keys(name, keys, path):
    assert_same(write_sample(name, path, keys))


@pytest.mark.current
@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(
    ("keys", "run"),
    [(YARN, Run(1000)), (LINEAR, Run(32768, 1, "q8_0")), (UNSCALED, Run(3000, 3, "q8_0"))],
    ids=["yarn", "linear", "unscaled"],
)
def test_tiny_models_with_long_and_quantized_caches(name, keys, run, path):
    if name == "olmo2":  # both of its blocks would slide, and llama.cpp needs one that does not
        keys = keys | {"attention.sliding_window": None}
    if "bert" in name or name == "t5":  # an encoder aborts unless a batch has every sequence
        run = run._replace(sequences=1)
    assert_same(write_tiny(name, path, keys=keys), run)


@pytest.mark.current
def test_text_stands_at_0_on_the_extra_axis(path):
    assert measured(write_tiny("qwen3vl", path)).marked("positions")[0] == [*"012" * 3, *"000"]
    assert "these pairs stand still: 31" in cli("rope", path).out


@pytest.mark.current
@pytest.mark.parametrize("name", ["phi3", "llama"])
@pytest.mark.parametrize("context", [200, 256, 257, 300, 512, 513])
@pytest.mark.parametrize("original", [300, 512])
def test_longrope_switches_where_llama_cpp_does(name, context, original, path):
    sizes = {"rope.scaling.type": "longrope", "rope.scaling.original_context_length": original}
    extras = ("rope_factors_long.weight", "rope_factors_short.weight")
    assert_same(write_tiny(name, path, sizes=sizes, extras=extras), Run(context))


@pytest.mark.current
@pytest.mark.parametrize("cache_type", ["f32", "bf16", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"])
def test_other_cache_types(cache_type, path):
    assert_same(write_tiny("gemma3", path), Run(16384, 1, cache_type))


@pytest.mark.current
@pytest.mark.parametrize(("name", "width"), [("grok", 192), ("llama", 288)])
def test_a_cache_type_that_llama_cpp_refuses_is_declined(name, width, path):
    assert measured(write_sample(name, path, {"embedding_length": width})).ok
    assert not measured(path, Run(256, 1, "q8_0")).ok
    assert "refuses" in cli("memory", path, "--cache-type", "q8_0", "--json").json["declined"]


@pytest.mark.llama
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("gemma3", ("--context", 20000)),
        ("gemma3", ("--context", 5000, "--sequences", 3, "--cache-type", "q8_0")),
        ("qwen35", ("--context", 5000, "--sequences", 2)),
    ],
)
def test_the_stated_command_line_gives_the_stated_cache(name, flags, path):
    report = cli("memory", write_tiny(name, path), *flags, "--json").json
    stated = re.search(r"runs with (.*) and its other defaults", report["assumptions"][0])[1]
    command = [prefix() / "bin/llama-completion", "-m", path, *stated.split()]
    command += ["-p", "a", "-n", "1", "-t", "1", "-v", "-no-cnv", "--fit", "off"]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    # llama.cpp logs one line for its full cache, one for the sliding one and one for states.
    line = r"size = *([0-9.]+) MiB \( *\d+ cells, *[1-9]\d* layers"
    logged = re.findall(line, done.stderr.decode(errors="replace"))
    sizes = Counter()
    for part in report["caches"]:
        sizes[part["kind"]] += part["bytes"]
    assert report["kv_cache_bytes"] == sizes.total()
    assert sorted(f"{size / 2**20:.2f}" for size in sizes.values()) == sorted(logged)
