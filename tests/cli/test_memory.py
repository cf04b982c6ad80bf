import gguf
import numpy as np
import pytest
from gguf import GGUFValueType as Type

from tests.loader.recording import write_keys
from tests.support import builder
from tests.support.running import cli, process
from tests.support.tiny import RECIPES, write_tiny

MIB = 2**20
SMOLLM2 = {"block_count": 30, "embedding_length": 576, "attention.head_count": 9}
SMOLLM2 |= {"context_length": 8192, "attention.head_count_kv": 3}
GEMMA3_27B = {"block_count": 62, "attention.head_count_kv": 16, "attention.sliding_window": 1024}
GEMMA3_27B |= {"attention.key_length": 128, "attention.value_length": 128}


def memory(path, *flags):
    result = cli("memory", path, *flags, "--json")
    assert result.code == 0, result.err
    return result.json


def test_smollm2_reference(path):
    write_keys("llama", path, SMOLLM2)
    assert memory(path)["kv_cache_bytes"] == 180 * MIB
    assert memory(path, "--sequences", 4)["kv_cache_bytes"] == 720 * MIB
    text = cli("memory", path, "--context", 8192, "--cache-type", "Q8_0").out
    assert "95.62 MiB" in text
    assert "without compute buffers" in text


@pytest.mark.models
def test_real_smollm2(models):
    path = models / "gguf/SmolLM2-135M-Instruct-Q4_K_M.gguf"
    report = memory(path, "--context", 8192)
    assert report["kv_cache_bytes"] == 180 * MIB
    assert report["weights_bytes"] == sum(t.n_bytes for t in gguf.GGUFReader(path).tensors)


def test_gemma3_slides_without_a_stored_pattern(path):
    report = memory(write_keys("gemma3", path, GEMMA3_27B), "--context", 32768)
    sizes = {part["kind"]: (len(part["layers"]), part["bytes"]) for part in report["caches"]}
    assert sizes == {"full": (10, 2560 * MIB), "sliding": (52, 624 * MIB)}


def test_context_is_rounded_up_to_256_cells(path):
    builder.llama().write(path)
    assert [memory(path, "--context", n)["kv_cache_bytes"] for n in (1, 256, 257)] == [
        64 * cells for cells in (256, 256, 512)
    ]


def test_head_counts_are_taken_block_by_block(path):
    file = builder.llama(4)
    file.keys["llama.attention.head_count_kv"] = builder.array(Type.INT32, [0, 0, 2, 0])
    report = memory(file.write(path), "--context", 1024)
    assert (report["kv_cache_bytes"], report["caches"][0]["layers"]) == (64 * 1024, [2])


def test_a_window_that_llama_cpp_ignores_is_said_to_be_ignored(path):
    file = builder.llama()
    file.keys["llama.attention.sliding_window"] = builder.u32(16)
    report = memory(file.write(path), "--context", 4096)
    assert report["kv_cache_bytes"] == 64 * 4096
    assert any("sliding_window" in line for line in report["assumptions"])


@pytest.mark.parametrize("name", RECIPES)
def test_weights_are_exact_and_every_format_prints(name, path):
    report = memory(write_tiny(name, path))
    assert report["weights_bytes"] == sum(t.n_bytes for t in gguf.GGUFReader(path).tensors)
    assert report["total_bytes"] == report["weights_bytes"] + report["kv_cache_bytes"]
    assert "Total" in cli("memory", path, "--markdown").out


def test_routed_experts_are_counted_apart_from_shared_ones(path):
    report = memory(write_tiny("qwen2moe", path))
    routed = 2 * 3 * 4 * 128 * 32  # blocks, matrices, experts, and one matrix
    assert report["experts"] == {
        "count": 4,
        "used": 2,
        "bytes": 4 * routed,
        "parameters": routed,
        "active_parameters": report["parameters"] - routed // 2,
    }
    assert "with 2 of 4 experts" in cli("memory", path).out


def test_states_and_encoders_do_not_grow(path):
    write_tiny("mamba", path)
    state = 2 * 4 * (3 * 256 + 32 * 256)
    assert {memory(path, "--context", n)["kv_cache_bytes"] for n in (9, 10**6)} == {state}
    assert memory(path, "--fit", "1GB")["fit"]["memory_context"] is None
    assert memory(write_tiny("bert", path))["kv_cache_bytes"] == 0


def test_not_fitting_is_a_negative_answer(path):
    result = cli("memory", write_tiny("llama", path), "--fit", "1KiB")
    assert (result.code, "Nothing fits" in result.out) == (1, True)
    result = cli("memory", path, "--fit", "8MiB", "--context", 10**6)
    assert (result.code, "1,000,000 does not fit" in result.out) == (1, True)


@pytest.mark.parametrize(
    ("architecture", "keys", "words"),
    [
        ("novel", {}, "layout of architecture novel is not known"),
        ("clip", {}, "not a language model"),
        ("llama", {"block_count": None}, "llama.block_count is missing"),
        ("llama", {"block_count": 4_000_000_000}, "llama.cpp allows 512"),
        ("llama", {"block_count": 0}, "llama.block_count is 0"),
        ("llama", {"attention.head_count_kv": [2, 2]}, "head_count_kv has 2 entries"),
        ("llama", {"attention.head_count": np.int64(4)}, "head_count is i64"),
        ("llama", {"attention.head_count_kv": 0}, "no block any key/value heads"),
        ("llama", {"embedding_length": 0}, "heads no size"),
        ("llama", {"context_length": None}, "--context is needed"),
        ("qwen35", {"full_attention_interval": 0}, "full_attention_interval is 0"),
        ("mamba", {"ssm.state_size": None}, "ssm.state_size is missing"),
    ],
)
def test_what_is_not_known_is_declined(architecture, keys, words, path):
    result = cli("memory", write_keys(architecture, path, keys), "--json")
    assert (result.code, result.json["kv_cache_bytes"]) == (0, None)
    assert words in result.json["declined"]
    assert words in result.err


def test_fit_needs_a_known_layout_and_all_the_weights(tmp_path, path):
    assert "no weights" in cli("memory", write_keys("llama", path), "--fit", "1GB").refusal
    assert "--fit" in cli("memory", write_keys("novel", path), "--fit", "1GB").refusal
    first, second = builder.llama().write_shards(tmp_path, [6, 6])
    whole = memory(second)
    second.unlink()
    assert (whole["weights_exact"], memory(first)["weights_exact"]) == (True, False)
    assert "shards are missing" in cli("memory", first, "--fit", "1GB").refusal


@pytest.mark.parametrize(
    "flags",
    [
        ("--context", 0),
        ("--context", 10**30),
        ("--context", "many"),
        ("--sequences", 257),
        ("--cache-type", "q4_k"),
        ("--fit", "8G"),
    ],
)
def test_a_bad_flag_is_named(flags, path):
    assert flags[0] in cli("memory", builder.llama().write(path), *flags).refusal


def test_a_cut_file_gets_its_sizes_but_is_not_said_to_fit(path):
    path.write_bytes(builder.llama().write(path).read_bytes()[:-9])
    assert "incomplete" in cli("memory", path).out.splitlines()[2]
    codes = [cli("memory", path, *f.split()).code for f in ("", "--fit 1GiB", "--vram 1GiB")]
    assert codes == [0, 1, 1]


def test_a_matrix_with_no_dims_does_not_stop_the_estimate(path):
    file = builder.llama()
    file.tensors["blk.0.ffn_down.weight"] = builder.hole([])
    assert memory(file.write(path))["compute_bytes"] > 0


def test_reads_a_pipe(path):
    data = builder.llama().write(path).read_bytes()
    assert process("memory", "-", "--json", input=data).json["kv_cache_bytes"] == 64 * 256
