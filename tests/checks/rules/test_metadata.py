"""Keys: presence, types, arrays and the architecture's name."""

import numpy as np
import pytest

from tests.support import builder
from tests.support.findings import case, check, faults, only_fault
from tests.support.running import cli
from tests.support.tiny import RMS, Tiny, build_tiny, write_tiny

KV = "attention.head_count_kv"
CASES = [
    case("no epsilon", "llama", "error missing-key", f"llama.{RMS}", keys={RMS: None}),
    case(
        "several keys",
        "llama",
        "error missing-key",
        "3 keys",
        "context_length",
        "tokenizer.ggml.model",
        keys={RMS: None, "context_length": None, "tokenizer.ggml.model": None},
    ),
    case(
        "no width",
        "llama",
        "error missing-key",
        "embedding_length",
        keys={"embedding_length": None},
    ),
    case("no block count", "t5", "error missing-key", "t5.block_count", keys={"block_count": None}),
    case(
        "no architecture",
        "llama",
        "error missing-key",
        "general.architecture",
        keys={"general.architecture": None},
    ),
    case(
        "no sections",
        "qwen3vl",
        "error missing-key",
        "dimension_sections",
        keys={"rope.dimension_sections": None},
    ),
    case("unread epsilon", "qwen2vl", "warning missing-key", RMS, keys={RMS: None}),
    case(
        "no size without tokens",
        "llama",
        "error missing-key",
        "llama.vocab_size",
        keys={"tokenizer.ggml.model": "none"},
    ),
    case(
        "signed count",
        "llama",
        "error key-type",
        "llama.block_count is i32, not u32",
        keys={"block_count": np.int32(2)},
    ),
    case(
        "optional key",
        "llama",
        "error key-type",
        "is f64, not f32",
        keys={"rope.freq_base": np.float64(1e4)},
    ),
    case("array for scalar", "llama", "error key-type", "i32[2]", keys={"context_length": [1, 2]}),
    case("wide array", "llama", "error key-type", "i64[2]", keys={KV: np.array([2, 2], np.int64)}),
    case(
        "signed id",
        "llama",
        "error key-type",
        "bos_token_id is i32",
        keys={"tokenizer.ggml.bos_token_id": np.int32(1)},
    ),
    case(
        "charsmap",
        "t5",
        "error key-type",
        "i32[3], not an array of u8",
        keys={"tokenizer.ggml.precompiled_charsmap": [0, 180, 2]},
    ),
    case(
        "unread charsmap",
        "llama",
        "warning key-type",
        "i32[3]",
        keys={"tokenizer.ggml.precompiled_charsmap": [0, 180, 2]},
    ),
    case("short array", "llama", "error per-layer-array", "3 entries, not 2", keys={KV: [2, 2, 2]}),
    case("varying cache", "llama", "error per-layer-array", "[2, 1]", keys={KV: [2, 1]}),
    case(
        "varying width",
        "llama",
        "warning per-layer-array",
        "[96, 64]",
        keys={"feed_forward_length": [96, 64]},
    ),
    case(
        "other prefix",
        "llama",
        "error architecture",
        "mistral",
        "llama.",
        keys={"general.architecture": "mistral"},
    ),
]


@pytest.mark.parametrize("fault", CASES, ids=str)
def test_one_fault_gives_one_finding(fault, path):
    fault.assert_found(path)


@pytest.mark.llama
@pytest.mark.parametrize("fault", CASES, ids=str)
def test_the_severity_is_what_llama_cpp_does(fault, path):
    fault.assert_loader_agrees(path)


def renamed(model, architecture):
    old = model.keys["general.architecture"]
    keys = {key.replace(f"{old}.", f"{architecture}."): value for key, value in model.keys.items()}
    return Tiny(keys | {"general.architecture": architecture}, model.tensors)


def test_an_array_with_one_value_for_every_block_is_fine(path):
    assert faults(write_tiny("llama", path, keys={KV: [2, 2]})) == []


def test_per_layer_heads_are_judged_block_by_block(path):
    def growing(heads):
        return build_tiny("openelm", sizes={KV: heads}).write(path)

    assert faults(growing([2, 1])) == []
    only_fault(growing([1, 3]), "head-count", "error", "blocks 1")
    build_tiny("openelm", keys={KV: [1, 2, 2]}).write(path)
    only_fault(path, "per-layer-array", "error", "3 entries, not 2")


def test_an_unknown_architecture_is_a_warning_and_the_rest_is_listed_as_skipped(path):
    renamed(build_tiny("llama"), "llama9").write(path)
    assert "llama" in only_fault(path, "architecture", "warning", "llama9").hint
    assert {"tensor-shape", "surplus-tensor"} <= {skip.rule for skip in check(path).skipped}


def test_a_mistyped_key_does_not_hide_the_faults_that_depend_on_it(path):
    changes = {"keys": {"block_count": np.int32(2)}, "tensors": {"blk.1.ffn_up.weight": None}}
    found = faults(write_tiny("llama", path, **changes))
    assert {finding.rule for finding in found} == {"key-type", "missing-tensor"}


def test_a_vocabulary_alone_passes_with_a_note(path):
    result = check(Tiny(build_tiny("llama").keys).write(path))
    assert result.ok
    assert [finding.rule for finding in result.findings] == ["vocabulary-only"]


@pytest.mark.parametrize("keys", [{}, {"general.architecture": "wan"}])
def test_a_diffusion_model_is_not_checked_against_llama_cpp(keys, path):
    tensors = {"patch_embedding.weight": np.ones((2, 2, 1, 2, 2), np.float32)}
    result = check(Tiny(keys, tensors).write(path))
    assert result.ok
    assert "missing-tensor" in {skip.rule for skip in result.skipped}


def test_a_first_shard_without_tensors_passes(tmp_path):
    assert faults(builder.llama().write_shards(tmp_path, [0, 12])[0]) == []


def test_a_merged_file_passes(path):
    keys = {"split.no": np.uint16(0), "split.count": np.uint16(0)}
    assert (
        faults(write_tiny("llama", path, keys=keys | {"split.tensors.count": np.int32(21)})) == []
    )


@pytest.mark.parametrize("lost", [0, 1])
def test_a_lost_shard_does_not_cascade(lost, tmp_path):
    paths = builder.llama(2).write_shards(tmp_path, [7, 7, 7])
    paths[lost].unlink()
    only_fault(paths[2], "missing-shard", "error")


@pytest.mark.parametrize(
    ("name", "file_type", "code"),
    [
        ("m-Q4_K_M.gguf", 15, 1),
        ("m.gguf", 15, 1),
        ("m-F16.gguf", 1, 1),
        ("m.gguf", 1, 0),  # convert_hf_to_gguf.py --vocab-only stores its --outtype
        ("m-vocab-Q8_0.gguf", 7, 0),
    ],
)
def test_a_file_without_tensors_fails_if_it_promises_weights(name, file_type, code, tmp_path):
    keys = build_tiny("llama").keys | {"general.file_type": file_type}
    assert cli("check", "--strict", Tiny(keys).write(tmp_path / name)).code == code


@pytest.mark.parametrize(
    ("rule", "key", "name", "nearest"),
    [
        ("architecture", "general.architecture", "lama", "llama"),
        ("tokenizer-model", "tokenizer.ggml.model", "lama", "llama"),
        ("pre-tokenizer", "tokenizer.ggml.pre", "qwem2", "qwen2"),
    ],
)
def test_a_name_that_no_llama_cpp_loads_is_not_verified(rule, key, name, nearest, path):
    tiny = build_tiny("llama-3")
    keys = tiny.keys | {key: name}
    keys = {k.replace("llama.", keys["general.architecture"] + "."): v for k, v in keys.items()}
    result = cli("check", "--json", Tiny(keys, tiny.tensors).write(path))
    [hint] = [f["hint"] for f in result.json["models"][0]["findings"] if f["rule"] == rule]
    assert result.code == 1
    assert f"is {nearest}." in hint and "--llama-cpp" in hint and f"--ignore {rule}" in hint
    assert cli("check", path, "--ignore", rule).code == 0


@pytest.mark.parametrize(
    "keys",
    [
        {"general.architecture": "whisper"},
        {"general.architecture": "whisper", "whisper.encoder.block_count": 4},
        {"general.architecture": "parakeet", "parakeet.block_count": 4},
        {"general.architecture": "bart", "tokenizer.ggml.model": "bart-bpe"},
    ],
    ids=str,
)
def test_a_model_for_another_runtime_passes(keys, path):
    tensors = {"encoder.layers.0.fc1.weight": np.ones((4, 4), np.float32)}
    result = check(Tiny(keys, tensors).write(path))
    assert result.ok and [f.severity for f in result.findings] == ["note"]


@pytest.mark.parametrize("absent", ["lama.block_count", "tokenizer.ggml.model", "blk."])
def test_two_of_llama_cpps_conventions_mark_a_file_as_meant_for_it(absent, path):
    tiny = build_tiny("llama")
    keys = {k.replace("llama.", "lama."): v for k, v in tiny.keys.items()}
    keys["general.architecture"] = "lama"
    parts = ({k: v for k, v in d.items() if not k.startswith(absent)} for d in (keys, tiny.tensors))
    assert check(Tiny(*parts).write(path), select=("architecture",)).verdict == "not-verified"
