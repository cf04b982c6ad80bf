"""`memory` with the flags for a GPU. The MiB are those that llama-fit-params b9222 printed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.loader.files import ModelFile
from tests.support.running import cli
from tests.support.tiny import write_tiny

MIB = 2**20


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """SmolLM2-135M's shapes, with a tied output."""
    keys = {"context_length": 131072, "block_count": 30, "embedding_length": 576}
    keys |= {"attention.head_count": 9, "attention.head_count_kv": 3, "feed_forward_length": 1536}
    block = {"attn_norm": (576,), "ffn_norm": (576,), "attn_q": (576, 576), "attn_k": (576, 192)}
    block |= {"attn_v": (576, 192), "attn_output": (576, 576), "ffn_gate": (576, 1536)}
    block |= {"ffn_up": (576, 1536), "ffn_down": (1536, 576)}
    tensors = {"token_embd.weight": (576, 49152), "output_norm.weight": (576,)}
    tensors |= {f"blk.{n}.{role}.weight": dims for n in range(30) for role, dims in block.items()}
    types = {name: "Q6_K" if "down" in name else "Q8_0" for name in tensors if "norm" not in name}
    named = {"general.architecture": "llama"} | {f"llama.{k}": v for k, v in keys.items()}
    return ModelFile(named, tensors, types).write(tmp_path_factory.mktemp("gpu") / "model.gguf")


def shares(*arguments):
    report = cli("memory", *arguments, "--json").json
    return [[size // MIB for size in report[side].values()] for side in ("gpu", "host")]


@pytest.mark.parametrize(
    ("flags", "gpu", "host"),
    [
        ("-ngl 0 --context 4096", [0, 0, 3], [130, 90, 111]),
        ("-ngl 10 --context 64k", [59, 432, 97], [99, 1008, 201]),
        ("-ngl all --context 4096", [130, 90, 97], [28, 0, 10]),
        ("--gpu-layers 999 --context 64k", [130, 1440, 196], [28, 0, 130]),
        ("--flash-attn OFF --context 8k", [130, 180, 163], [28, 0, 19]),
        ("-ngl 30 --context 4k --ubatch 2048", [126, 87, 388], [32, 3, 85]),
    ],
)
def test_each_side(small, flags, gpu, host):
    for ours, theirs in zip(shares(small, *flags.split()), (gpu, host), strict=True):
        assert ours[:2] == theirs[:2]
        assert ours[2] == pytest.approx(theirs[2], rel=0.15, abs=8)


def test_the_released_fields_do_not_depend_on_the_gpu(small):
    plain = cli("memory", small, "--fit", "1GiB", "--json").json
    shared = cli("memory", small, "--fit", "1GiB", "-ngl", "7", "--json").json
    same = ("weights_bytes", "kv_cache_bytes", "total_bytes", "fit")
    assert [plain[name] for name in same] == [shared[name] for name in same]
    assert (plain["gpu"], plain["host"]) == (None, None)


@given(st.integers(200, 600))
def test_the_advice_is_the_most_that_fits(small, mib):
    report = cli("memory", small, "--vram", f"{mib}MiB", "--context", "8k", "--json").json
    room = mib * MIB - report["vram"]["margin_bytes"]
    assert sum(report["gpu"].values()) <= room
    layers = int(report["arguments"][report["arguments"].index("-ngl") + 1])
    more = cli("memory", small, "-ngl", layers + 1, "--context", "8k", "--json").json
    assert layers == 31 or sum(more["gpu"].values()) > room


@given(st.integers(200, 2000), st.integers(1, 3))
def test_fit_is_the_longest_context_at_which_vram_takes_every_layer(small, mib, sequences):
    def ask(*flags):
        return cli("memory", small, *flags, "--sequences", sequences, "--json").json

    longest = ask("--fit", f"{mib}MiB")["fit"]["context"]
    advice = ask("--vram", f"{mib}MiB", "--context", longest or 256)["vram"]
    assert longest <= advice["whole_context"]
    if longest:
        assert sum(ask("-ngl", 0, "--context", longest)["host"].values()) <= mib * MIB
    on_gpu = sum(ask("-ngl", "all", "--context", longest + 1)["gpu"].values())
    on_host = sum(ask("-ngl", 0, "--context", longest + 1)["host"].values())
    assert on_gpu > mib * MIB - advice["margin_bytes"] or on_host > mib * MIB


def test_fit_counts_the_compute_buffer(small):
    """llama-fit-params gives 130 MiB of weights, 90 of cache and 97 of compute at 4,096."""
    assert cli("memory", small, "--fit", "300MiB", "--context", 4096).code == 1
    assert cli("memory", small, "--fit", "370MiB", "--context", 4096).code == 0


def test_fit_stops_at_the_trained_context(small):
    fit = cli("memory", small, "--fit", "16GiB", "--json").json["fit"]
    assert fit["context"] == 131072 < fit["memory_context"]
    assert "Memory alone allows" in cli("memory", small, "--fit", "16GiB").out


def test_vram_leads_with_plain_words(small):
    def lead(*flags):
        return cli("memory", small, "--vram", *flags).out.splitlines()[2]

    assert lead("364MiB", "--context", "8k").endswith(
        "it fits whole up to 4,096 tokens; at 8,192, 21 of 31 layers."
    )
    assert lead("24GiB").endswith("it fits whole up to 131,072 tokens.")
    assert "does not fit whole; at 4,096 tokens, " in lead("200MiB", "--context", "4k")


def test_experts_can_stay_on_the_host(path):
    write_tiny("qwen3moe", path)
    whole = cli("memory", path, "-ngl", "all", "--json").json
    apart = cli("memory", path, "--n-cpu-moe", "99", "--json").json
    moved = whole["gpu"]["weights_bytes"] - apart["gpu"]["weights_bytes"]
    assert moved == whole["experts"]["bytes"] > 0


def test_a_gpu_that_holds_no_layer(small):
    result = cli("memory", small, "--vram", "20MiB")
    assert (result.code, "No layer fits" in result.out) == (1, True)


def test_a_projector_goes_on_the_gpu(small, path):
    keys = {"general.architecture": "clip", "general.type": "mmproj"}
    ModelFile(keys, {"mm.0.weight": (1024, 1024)}).write(path)
    without, with_it = shares(small, "-ngl", 0), shares(small, "-ngl", 0, "--mmproj", path)
    assert (with_it[0][0] - without[0][0], with_it[1]) == (4, without[1])
    assert "not a projector" in cli("memory", small, "--mmproj", small).refusal


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--vram 8GiB -ngl 3", "--vram chooses"),
        ("--vram 8G", "not a size"),
        ("-ngl many", "not a number of layers"),
        ("--flash-attn off --cache-type q8_0", "without flash attention"),
    ],
)
def test_refusals(small, flags, words):
    assert words in cli("memory", small, *flags.split()).refusal


@pytest.mark.parametrize(("loops", "code"), [(1, 0), (2, 2)])
def test_a_looped_model_is_not_shared_by_guess(loops, code, path):
    keys = {"context_length": 64, "block_count": 2, "embedding_length": 32, "num_loops": loops}
    keys |= {"attention.head_count": 2, "feed_forward_length": 64}
    named = {"general.architecture": "nanbeige"} | {f"nanbeige.{k}": v for k, v in keys.items()}
    result = cli("memory", ModelFile(named, {"token_embd.weight": (32, 8)}).write(path), "-ngl", 1)
    assert (result.code, "every pass" in result.err) == (code, loops > 1)
    assert cli("memory", path, "--fit", "1GiB").code == 0


@pytest.mark.parametrize("size", ["8", "8192", "7.5"])
def test_a_gpu_with_no_unit_is_not_taken_for_a_few_bytes(small, size):
    assert "8GiB" in cli("memory", small, "--vram", size).refusal
