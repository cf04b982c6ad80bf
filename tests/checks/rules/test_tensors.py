"""Which tensors a model has, and their dims and types."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Storage

from tests.support import builder
from tests.support.findings import case, check, faults, only_fault
from tests.support.tiny import Tiny, build_tiny, quantized, write_tiny
from tests.support.vocabularies import sentencepiece


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def in_both_blocks(part, value):
    return {f"blk.{layer}.{part}": value for layer in (0, 1)}


SPM = sentencepiece()
ONE_MORE_TOKEN = {
    "tokenizer.ggml.tokens": [*SPM["tokenizer.ggml.tokens"], "<pad>"],
    "tokenizer.ggml.scores": [0.0] * 260,
    "tokenizer.ggml.token_type": [*SPM["tokenizer.ggml.token_type"], 3],
}
CASES = [
    case(
        "fused",
        "phi3",
        "error missing-tensor",
        "1 tensor",
        "blk.1.attn_qkv.weight",
        tensors={"blk.1.attn_qkv.weight": None},
    ),
    case(
        "one",
        "llama",
        "error missing-tensor",
        "blk.1.ffn_down.weight",
        tensors={"blk.1.ffn_down.weight": None},
    ),
    case(
        "folded",
        "llama",
        "error missing-tensor",
        "3 tensors",
        "output_norm.weight, blk.{0-1}.ffn_up.weight",
        tensors=in_both_blocks("ffn_up.weight", None) | {"output_norm.weight": None},
    ),
    case(
        "untied output",
        "olmo2",
        "error missing-tensor",
        "output.weight",
        tensors={"output.weight": None},
    ),
    case(
        "first buckets", "t5", "error missing-tensor", tensors={"enc.blk.0.attn_rel_b.weight": None}
    ),
    case(
        "one bias",
        "qwen2",
        "error uneven-blocks",
        "blk.1.attn_q.bias",
        tensors={"blk.1.attn_q.bias": None},
        runs=True,
    ),
    case(
        "no gates",
        "llama-moe",
        "error uneven-blocks",
        "computes something else",
        "blk.{0-1}.ffn_gate_exps.weight",
        tensors=in_both_blocks("ffn_gate_exps.weight", None),
        runs=True,
    ),
    case(
        "buffer",
        "llama",
        "error surplus-tensor",
        "blk.{0-1}.attn_rot_embd",
        "buffer",
        tensors=in_both_blocks("attn_rot_embd.weight", ones(4)),
    ),
    case(
        "vision",
        "llama",
        "error surplus-tensor",
        "v.patch_embd",
        "vision",
        tensors={"v.patch_embd.weight": ones(4)},
    ),
    case(
        "unmapped",
        "llama",
        "error surplus-tensor",
        "own names",
        tensors={"lm_head.weight": ones(4)},
    ),
    case(
        "tied by design",
        "gemma",
        "error surplus-tensor",
        "output.weight",
        tensors={"output.weight": ones(259, 128)},
    ),
    case(
        "stray block",
        "llama",
        "error surplus-tensor",
        "blk.2",
        tensors={"blk.2.attn_norm.weight": ones(128)},
    ),
    case(
        "unused factors",
        "llama",
        "error surplus-tensor",
        "rope.scaling.type",
        tensors={f"rope_factors_{kind}.weight": ones(16) for kind in ("long", "short")},
    ),
    case(
        "transposed",
        "llama",
        "error tensor-shape",
        "[128, 96], not [96, 128]",
        "transposed",
        "feed_forward_length = 96",
        tensors=in_both_blocks("ffn_down.weight", ones(96, 128)),
    ),
    case(
        "transposed Conv1D",
        "gpt2",
        "error tensor-shape",
        "transposed",
        tensors={"blk.0.attn_qkv.weight": ones(128, 384)},
    ),
    case(
        "factors",
        "llama-3",
        "error tensor-shape",
        "[64], not [32]",
        tensors={"rope_freqs.weight": ones(64)},
    ),
    case(
        "added token",
        "llama",
        "error vocabulary-size",
        "260 tokens",
        "token_embd.weight has 259",
        "output.weight has 259",
        "vocab_size is 259",
        '259 "<pad>"',
        keys=ONE_MORE_TOKEN | {"vocab_size": 259},
    ),
    case(
        "added token alone",
        "llama",
        "error vocabulary-size",
        keys={"tokenizer.ggml.tokens": ONE_MORE_TOKEN["tokenizer.ggml.tokens"]},
    ),
    case(
        "padded output",
        "llama",
        "error vocabulary-size",
        "has 320",
        tensors={"output.weight": ones(320, 128)},
    ),
    case("stale size", "llama", "warning vocabulary-size", "300", keys={"vocab_size": 300}),
    case(
        "half norms",
        "llama",
        "error tensor-type",
        "F16",
        "blk.{0-1}.attn_norm",
        tensors=in_both_blocks("attn_norm.weight", ones(128, dtype=np.float16)),
    ),
    case(
        "quantized bias",
        "gpt2",
        "error tensor-type",
        "Q8_0",
        tensors={"output_norm.bias": quantized(ones(128), Storage.Q8_0)},
    ),
    case(
        "integer matrix",
        "llama",
        "error tensor-type",
        "I8",
        tensors={"blk.0.attn_q.weight": ones(128, 128, dtype=np.int8)},
    ),
]


@pytest.mark.parametrize("fault", CASES, ids=str)
def test_one_fault_gives_one_finding(fault, path):
    fault.assert_found(path)


@pytest.mark.llama
@pytest.mark.parametrize("fault", CASES, ids=str)
def test_the_severity_is_what_llama_cpp_does(fault, path):
    fault.assert_loader_agrees(path)


def test_a_tied_output_is_only_a_note(path):
    result = check(write_tiny("llama", path, tensors={"output.weight": None}))
    assert result.ok
    assert [finding.rule for finding in result.findings] == ["tied-output"]


def test_without_any_tensor_or_tokens_every_missing_tensor_is_listed(path):
    model = builder.llama()
    names = set(model.tensors) - {"output.weight"}
    model.tensors.clear()
    del model.keys["tokenizer.ggml.tokens"]
    missing = next(f for f in faults(model.write(path)) if f.rule == "missing-tensor")
    assert set(missing.tensors) == names


def test_trailing_ones_in_dims_do_not_count(path):
    assert faults(write_tiny("llama", path, tensors={"output_norm.weight": ones(1, 1, 128)})) == []


def test_a_draft_file_with_only_the_prediction_block_passes(path):
    model = build_tiny("qwen35-mtp")
    trunk = tuple(f"blk.{layer}." for layer in range(4))
    model.tensors = {name: t for name, t in model.tensors.items() if not name.startswith(trunk)}
    assert faults(model.write(path)) == []


def without_spec(**changes):
    """Llama's tensors, under a name that llama.cpp does not have."""
    model = build_tiny("llama", sizes={"block_count": 4}, **changes)
    keys = {key.replace("llama.", "novel."): value for key, value in model.keys.items()}
    return Tiny(keys | {"general.architecture": "novel"}, model.tensors)


SUSPICIONS = {
    "block-count": {"keys": {"block_count": 5}},
    "key-type": {"keys": {"context_length": np.uint64(64)}},
    "expert-count": {"keys": {"expert_used_count": 2}},
    "head-count": {"keys": {"attention.head_count_kv": 3}},
    "uneven-blocks": {"tensors": {"blk.2.ffn_down.weight": ones(96, 128)}},
}


def test_an_unknown_architecture_says_what_was_skipped(path):
    result = check(without_spec().write(path), ignore=["architecture"])
    assert result.ok
    assert any(s.rule == "tensor-shape" and "novel" in s.reason for s in result.skipped)


@pytest.mark.parametrize("rule", SUSPICIONS)
def test_a_fault_of_an_unknown_architecture_is_a_warning(rule, path):
    found = faults(without_spec(**SUSPICIONS[rule]).write(path), ignore=["architecture"])
    assert [(finding.rule, finding.severity) for finding in found] == [(rule, "warning")]


def test_a_missing_tensor_keeps_its_name_in_a_model_with_a_prediction_block(path):
    model = build_tiny("qwen35-mtp")
    del model.tensors["blk.0.ffn_up.weight"]
    only_fault(model.write(path), "missing-tensor", "error", "blk.0.ffn_up.weight")


def test_an_extra_axis_is_a_wrong_shape(path):
    name = "blk.0.attn_q.weight"
    values = build_tiny("llama").tensors[name]
    write_tiny("llama", path, tensors={name: np.stack([values, values])})
    only_fault(path, "tensor-shape", "error", name)
