"""The RoPE arguments and cache sizes that are reported, against what llama.cpp really does."""

import re
import subprocess
from collections import Counter

import gguf
import pytest

from tests.support.llama import prefix
from tests.support.probe import Seen, probe
from tests.support.running import cli
from tests.support.skeletons import write_skeleton
from tests.support.tiny import RECIPES, write_tiny

YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.attn_factor": 1.5}
YARN |= {"rope.scaling.original_context_length": 1024, "attention.sliding_window": 300}
YARN |= {"rope.scaling.yarn_beta_fast": 20.0, "rope.scaling.yarn_beta_slow": 2.0}
YARN |= {"rope.scaling.yarn_ext_factor": 0.5, "rope.scaling.yarn_attn_factor": 1.25}
YARN |= {"rope.scaling.yarn_log_multiplier": 0.07}
RARE = {"attention.sliding_window": 700, "rope.freq_base_swa": 777.0, "rope.scaling.alpha": 3.0}
RARE |= {"rope.scaling.type": "none", "rope.scaling.factor": 2.0, "attention.max_alibi_bias": 4.0}
RARE |= {"rope.scaling.finetuned": False}
LINEAR = {"rope.scale_linear": 8.0, "rope.freq_base": None, "rope.scaling.yarn_attn_factor": 1.25}
VARIANTS = {"plain": {}, "yarn": YARN, "rare": RARE}

# llama.cpp cannot load these from keys alone; and for the next it cannot build a graph that way.
NO_SKELETON = {"wavtokenizer-dec", "clip", "gptj"}
NO_GRAPH = {"plm", "rwkv6qwen2"}
TINY = {recipe.architecture for recipe in RECIPES.values()}
OTHERS = sorted(set(gguf.MODEL_ARCH_NAMES.values()) - TINY - NO_SKELETON)
PERIODIC = ("llama4", "cohere2", "plamo3", "gemma3n", "modern-bert", "smallthinker", "gemma3")
SPECIAL = [
    ("baichuan", {"block_count": 32}),
    ("baichuan", {"block_count": 40}),
    ("exaone4", {"block_count": 64}),
    ("exaone4", {"block_count": 64} | YARN),
    ("exaone4", {"block_count": 64} | RARE),
    ("grok", LINEAR),
    ("llama4", {"context_length": 32768}),
    ("glm4moe", {"rope.dimension_sections": [6, 5, 5, 0]}),
    ("glm4", {"rope.dimension_sections": [6, 5, 5, 0]}),
    ("hunyuan_vl", {"rope.dimension_sections": [4, 4, 4, 4]}),
    ("qwen35moe", {"nextn_predict_layers": 1, "full_attention_interval": 3}),
    ("deci", {"attention.head_count_kv": [2, 0, 4, 1] * 3}),
    ("openelm", {"attention.head_count_kv": [1, 2, 4] * 4}),
    ("t5", {"decoder_block_count": 3}),
    ("deepseek2", YARN | {"rope.scaling.yarn_log_multiplier": 0.1}),
    ("deepseek2", YARN | {"rope.scaling.yarn_log_multiplier": None}),
    ("llama", YARN | {"rope.scaling.factor": 0.5}),
    ("llama", YARN | {"rope.scaling.original_context_length": 0}),
    *((name, RARE | {"attention.sliding_window_pattern": 5}) for name in PERIODIC),
]
REALS = ("freq_base", "freq_scale", "ext_factor", "attn_factor", "beta_fast", "beta_slow")


def assert_same_rope(report, seen, *, tensors):
    assert seen.ok, seen.log[-500:]
    reported = {
        layer: group
        for group in (report, report["sliding"])
        if group
        for layer in group["layers"] or ()
    }
    assert sorted(reported) == sorted(seen.ropes)
    for layer, used in seen.ropes.items():
        group = reported[layer]
        for name in ("n_dims", "n_ctx_orig", *REALS):
            assert group[name] == pytest.approx(used[name], rel=1e-6), (layer, name)
        assert (group["mode_id"], group["sections"] or [0] * 4) == (used["mode"], used["sections"])
        assert not tensors or group["factor_tensor"] == used["factors"]
    alibi = any(float(bias) for _, bias in seen.marked("attention"))
    assert (report["encoding"] == "alibi") == alibi
    if tensors:
        tables = " ".join(name for name, *_ in seen.marked("table"))
        assert (report["encoding"] == "learned") == ("position_embd" in tables)
        assert (report["encoding"] == "buckets") == ("attn_rel_b" in tables)
    if report["rotates_last"]:
        scale = report["softmax_factor"] / report["head_size"] ** 0.5
        assert float(seen.marked("attention")[-1][0]) == pytest.approx(scale, rel=1e-5)


def assert_same_cache(report, seen):
    """llama.cpp logs one line for its full cache, one for the sliding one and one for states."""
    sizes = Counter()
    for part in report["caches"]:
        sizes[part["kind"]] += part["bytes"]
    assert report["kv_cache_bytes"] == sizes.total()
    logged = [f"{size:.2f}" for size, _, _ in seen.caches]
    assert [f"{size / 2**20:.2f}" for size in sorted(sizes.values())] == logged


@pytest.mark.llama
@pytest.mark.parametrize("variant", [*VARIANTS, "linear"])
@pytest.mark.parametrize("name", RECIPES)
def test_rope_of_tiny_models(name, variant, path):
    keys = VARIANTS.get(variant, LINEAR)
    if name == "olmo2":  # both of its blocks would slide, and llama.cpp needs one that does not
        keys = keys | {"attention.sliding_window": None}
    write_tiny(name, path, keys=keys)
    assert_same_rope(cli("rope", path, "--json").json, probe(path), tensors=True)


@pytest.mark.llama
def test_text_stands_at_0_on_the_extra_axis(path):
    seen = probe(write_tiny("qwen3vl", path))
    assert seen.marked("positions")[0] == [*"01", *"01", *"01", *"00"]
    assert "these pairs stand still: 31" in cli("rope", path).out


@pytest.mark.llama
@pytest.mark.parametrize("name", ["phi3", "llama"])
@pytest.mark.parametrize("context", [200, 256, 257, 300, 512, 513])
@pytest.mark.parametrize("original", [300, 512])
def test_longrope_switches_where_llama_cpp_does(name, context, original, path):
    sizes = {"rope.scaling.type": "longrope", "rope.scaling.original_context_length": original}
    extras = ("rope_factors_long.weight", "rope_factors_short.weight")
    write_tiny(name, path, sizes=sizes, extras=extras)
    report = cli("rope", path, "--context", context, "--json").json
    assert_same_rope(report, probe(path, context=context), tensors=True)


@pytest.mark.llama
@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
@pytest.mark.parametrize(("context", "sequences"), [(1000, 1), (32768, 1), (3000, 3)])
@pytest.mark.parametrize("name", RECIPES)
def test_cache_of_tiny_models(name, context, sequences, cache_type, path):
    write_tiny(name, path)
    flags = "--context", context, "--sequences", sequences, "--cache-type", cache_type
    options = {"cache_type": cache_type, "sequences": sequences, "run": False}
    seen = probe(path, context=context * sequences, **options)
    assert seen.ok or seen.caches  # T5 cannot run several sequences, but gets as far as its cache
    assert_same_cache(cli("memory", path, *flags, "--json").json, seen)


@pytest.mark.llama
@pytest.mark.parametrize("cache_type", ["f32", "bf16", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"])
def test_other_cache_types(cache_type, path):
    write_tiny("gemma3", path)
    report = cli("memory", path, "--context", 16384, "--cache-type", cache_type, "--json").json
    assert_same_cache(report, probe(path, context=16384, cache_type=cache_type, run=False))


@pytest.mark.llama
@pytest.mark.parametrize(("name", "keys"), [("grok", {}), ("llama", {"embedding_length": 192})])
def test_a_cache_type_that_llama_cpp_refuses_is_declined(name, keys, path):
    write_skeleton(name, path, keys)
    assert probe(path, run=False).ok
    assert not probe(path, cache_type="q8_0", run=False).ok
    assert "refuses" in cli("memory", path, "--cache-type", "q8_0", "--json").json["declined"]


@pytest.mark.llama
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        *(pytest.param(n, VARIANTS[v], id=f"{n}-{v}") for n in OTHERS for v in VARIANTS),
        *SPECIAL,
    ],
)
def test_architectures_built_from_keys_alone(name, keys, path):
    if name == "deepseek2-ocr":  # llama.cpp asserts that its base is 10000
        keys = keys | {"rope.freq_base": 10000.0}
    write_skeleton(name, path, keys)
    seen, report = probe(path), cli("rope", path, "--json").json
    memory = cli("memory", path, "--json").json
    if name == "glm-dsa":  # only the current build has its indexer
        indexers = [part for part in memory["caches"] if part["kind"] == "indexer"]
        memory["caches"] = [part for part in memory["caches"] if part not in indexers]
        memory["kv_cache_bytes"] -= sum(part["bytes"] for part in indexers)
    assert_same_cache(memory, seen)
    if name in NO_GRAPH:
        assert seen.marked("pairing") == [
            [str(-1 if report["mode"] is None else report["mode_id"])]
        ]
    else:
        assert_same_rope(report, seen, tensors=False)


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
    assert_same_cache(report, Seen(True, done.stderr.decode(errors="replace")))
