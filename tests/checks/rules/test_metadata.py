"""Keys: presence, types, arrays and the architecture's name."""

import numpy as np
import pytest

from tests.support import builder
from tests.support.findings import case, check, faults, only_fault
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
def test_a_diffusion_model_is_not_held_to_llama_cpp(keys, path):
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
