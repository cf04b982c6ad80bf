"""The values of hyperparameters."""

import re

import numpy as np
import pytest

from tests.support import builder
from tests.support.findings import case, check, faults
from tests.support.tiny import RMS, build_tiny, write_tiny

HEADS, KV = "attention.head_count", "attention.head_count_kv"
CASES = [
    case("pooling", "bert", "error key-value", "pooling_type = 5", keys={"pooling_type": 5}),
    case(
        "too many blocks",
        "llama",
        "error block-count",
        "declares 3 blocks",
        "has 2",
        keys={"block_count": 3},
    ),
    case(
        "too few blocks", "llama", "error block-count", "declares 1 block", keys={"block_count": 1}
    ),
    case(
        "billions of blocks",
        "llama",
        "error block-count",
        "4,000,000,000",
        keys={"block_count": 4_000_000_000},
    ),
    case(
        "decoder blocks",
        "t5",
        "error block-count",
        "decoder_block_count",
        keys={"decoder_block_count": 1},
    ),
    case("lite by its depth", "deepseek2-lite", "error block-count", keys={"block_count": 30}),
    case("uneven groups", "llama", "error head-count", "multiple", "= 3", "fit", keys={KV: 3}),
    case("uneven groups throughout", "llama", "error head-count", "multiple", sizes={KV: 3}),
    case("no heads", "qwen2", "error head-count", "head_count = 4", keys={HEADS: None}),
    case(
        "recurrent marks",
        "llama",
        "error head-count",
        "[0, 0, 2, 0]",
        sizes={"block_count": 4},
        keys={KV: [0, 0, 2, 0]},
    ),
    case(
        "wide heads",
        "qwen2",
        "error head-count",
        "as wide as",
        sizes={"attention.key_length": 64, "attention.value_length": 64},
    ),
    case(
        "more used than exist",
        "llama-moe",
        "error expert-count",
        "expert_used_count = 5",
        keys={"expert_used_count": 5},
    ),
    case("none used", "qwen3moe", "error expert-count", keys={"expert_used_count": None}),
    case(
        "partial rotation",
        "llama",
        "error rope-dimension",
        "= 16",
        "= 32",
        keys={"rope.dimension_count": 16},
    ),
    case("odd rotation", "glm4", "error rope-dimension", "even", keys={"rope.dimension_count": 15}),
    case(
        "wide rotation", "phi3", "error rope-dimension", "wider", keys={"rope.dimension_count": 64}
    ),
    case("negative epsilon", "llama", "error key-value", "-1e-05", keys={RMS: -1e-5}),
    case("huge epsilon", "llama", "warning key-value", "= 1", keys={RMS: 1.0}),
    case("no context", "llama", "warning key-value", "context_length", keys={"context_length": 0}),
    case(
        "no sliding block",
        "gemma3",
        "error key-value",
        "sliding window",
        keys={"attention.sliding_window_pattern": 1},
    ),
    case(
        "width",
        "llama",
        "error size-mismatch",
        "embedding_length is 256",
        "fit 128",
        keys={"embedding_length": 256},
    ),
    case(
        "feed-forward",
        "llama",
        "error size-mismatch",
        "fit 96",
        "[128, 96], not [128, 97]",
        keys={"feed_forward_length": 97},
    ),
    case(
        "defaulted groups", "llama", "error size-mismatch", "is missing", "fit 2", keys={KV: None}
    ),
    case("head count", "llama", "error size-mismatch", "head_count is 8", "fit 4", keys={HEADS: 8}),
    case(
        "dense blocks",
        "deepseek2",
        "error size-mismatch",
        "fit 1",
        keys={"leading_dense_block_count": 0},
    ),
    case(
        "interval",
        "qwen35-mtp",
        "error size-mismatch",
        "fit 4",
        keys={"full_attention_interval": 2},
    ),
    case(
        "rope factors",
        "phi3-longrope",
        "error size-mismatch",
        "fit 32",
        keys={"rope.dimension_count": 16},
    ),
]


@pytest.mark.parametrize("fault", CASES, ids=str)
def test_one_fault_gives_one_finding(fault, path):
    fault.assert_found(path)


@pytest.mark.llama
@pytest.mark.parametrize("fault", CASES, ids=str)
def test_the_severity_is_what_llama_cpp_does(fault, path):
    fault.assert_loader_agrees(path)


def test_a_key_that_is_unset_is_not_shown(path):
    [finding] = faults(write_tiny("qwen35", path, keys={"full_attention_interval": 1}))
    assert "full_attention_interval = 1" in finding.message
    assert "recurrent_layers" not in finding.message


def test_a_file_of_prediction_blocks_alone_is_sound(path):
    model = build_tiny("qwen35-mtp")
    trunk = [name for name in model.tensors if re.match(r"blk\.[0-3]\.", name)]
    write_tiny("qwen35-mtp", path, tensors=dict.fromkeys(trunk))
    assert [(f.severity, f.rule) for f in check(path, ignore=("tied-output",)).findings] == [
        ("note", "missing-tensor")
    ]


def test_a_trunk_that_llama_cpp_takes_for_absent_is_reported(path):
    norms = dict.fromkeys(f"blk.{block}.attn_norm.weight" for block in range(4))
    [finding] = faults(write_tiny("qwen35-mtp", path, tensors=norms))
    assert (finding.severity, finding.tensors) == ("error", tuple(norms))


def test_only_the_older_build_wants_a_prediction_block_that_is_never_run(path):
    model = builder.llama()
    model.keys |= {
        "llama.block_count": builder.u32(2),
        "llama.nextn_predict_layers": builder.u32(1),
    }
    result = check(model.write(path))
    assert result.ok and "needs-newer-build" in [finding.rule for finding in result.findings]


def test_independent_faults_are_all_named_at_once(path):
    write_tiny(
        "llama",
        path,
        keys={"block_count": 3, KV: 4, RMS: None, "feed_forward_length": 128},
        tensors={"blk.0.attn_norm.weight": None, "output_norm.weight": np.ones(128, np.float16)},
    )
    assert sorted(finding.rule for finding in faults(path)) == [
        "block-count",
        "missing-key",
        "missing-tensor",
        "size-mismatch",
        "size-mismatch",
        "tensor-type",
    ]


def test_an_unspecified_pooling_type_passes(path):
    assert faults(write_tiny("bert", path, keys={"pooling_type": 2**32 - 1})) == []
