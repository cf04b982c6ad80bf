import pytest

import ggufscope
from ggufscope.checks.rule import all_rules
from tests.support.builder import Blob, File, Quant, Type, array, blob, hole, llama, u32, weights
from tests.support.llama import run_llama

CONTAINER = [name for name, rule in all_rules().items() if rule.topic == "container"]
NORM = "blk.0.ffn_norm.weight"
LAST = "blk.0.ffn_down.weight"
LAST_OFFSET = 2 * 32 * 259 * 4 + 3 * 128 + 2 * 4096 + 2 * 2048 + 2 * 8192


def with_last(**changes):
    return lambda model: vars(model.tensors[LAST]).update(changes)


# Each damage, with its rule and some words of its message.
DAMAGE = {
    "duplicate-key": (lambda m: m.more_keys.append(("general.architecture", "x")), "2 times"),
    "empty-key": (lambda m: m.keys.update({"": u32(1)}), "empty name"),
    "nested-array": (
        lambda m: m.keys.update(k=array(Type.ARRAY, [array(Type.UINT32, [1])])),
        "arrays of arrays: k",
    ),
    "invalid-alignment": (lambda m: m.keys.update({"general.alignment": u32(24)}), "u32 24"),
    "duplicate-tensor": (lambda m: m.more_tensors.append((NORM, blob(weights(32)))), NORM),
    "tensor-dims": (with_last(dims=[64, 32, 1, 1, 1]), "5 dimensions"),
    "unknown-type": (with_last(type=31), "Q4_0_4_4"),
    "partial-block": (with_last(type=Quant.Q4_K, data=b"\x01" * 1152), "block of 256"),
    "tensor-overlap": (with_last(offset=LAST_OFFSET - 32), "by 32 bytes"),
    "tensor-offset": (with_last(offset=LAST_OFFSET + 64), "gap of 64 bytes"),
}


def damaged(path, rule):
    model = llama()
    DAMAGE[rule][0](model)
    return model.write(path)


@pytest.mark.parametrize("rule", DAMAGE)
def test_one_cause_gives_one_finding(path, rule):
    [finding] = ggufscope.check(damaged(path, rule)).findings
    assert (finding.rule, finding.severity) == (rule, "error")
    assert DAMAGE[rule][1] in finding.message


@pytest.mark.llama
@pytest.mark.parametrize("rule", DAMAGE)
def test_llama_cpp_refuses_the_same_files(path, rule):
    assert run_llama(llama().write(path)).sound
    assert not run_llama(damaged(path, rule)).sound


def test_a_sound_file_passes_every_rule(path):
    result = ggufscope.check(llama().write(path), select=CONTAINER)
    assert set(result.not_applicable) == {"missing-shard", "shard-mismatch"}
    assert {*result.passed, *result.not_applicable} == set(CONTAINER)


def test_truncation_and_trailing_bytes(path):
    content = llama().write(path).read_bytes()
    path.write_bytes(content[:-9000])
    result = ggufscope.check(path)
    assert [finding.rule for finding in result.findings] == ["truncated"]
    assert "2 tensors not scanned" in result.skipped[0].reason
    path.write_bytes(content + b"abc")
    [finding] = ggufscope.check(path).findings
    assert (finding.rule, finding.severity) == ("trailing-bytes", "warning")
    assert "3 bytes more" in finding.message


def test_an_overlap_names_both_tensors(path):
    File(tensors={"a": hole([32, 2], Quant.Q8_0), "b": Blob([8], Quant.F32, 32, 64)}).write(path)
    [finding] = ggufscope.check(path, select=CONTAINER).findings
    assert finding.message == "a overlaps b by 4 bytes"


def test_ggml_limits_bind_only_files_for_llama_cpp(path):
    tensors = {"patch.weight": blob(weights(2, 2, 1, 2, 2)), "n" * 64: blob(weights(8))}
    assert ggufscope.check(File(tensors=tensors).write(path), strict=True).ok
    result = ggufscope.check(File(llama().keys, tensors).write(path), select=CONTAINER)
    assert {(f.rule, f.severity) for f in result.findings} == {
        ("tensor-name", "error"),
        ("tensor-dims", "error"),
    }


@pytest.mark.parametrize("lost", range(3))
def test_a_missing_shard_is_the_only_finding(tmp_path, lost):
    shards = llama().write_shards(tmp_path, [0, 6, 6])
    assert ggufscope.check(shards[1], strict=True).findings == ()
    shards[lost].unlink()
    [finding] = ggufscope.check(shards[lost - 1]).findings
    assert finding.rule == "missing-shard"
    assert shards[lost].name in finding.message


def test_big_endian_is_an_error_on_this_host(path):
    model = llama()
    model.order = ">"
    [finding] = ggufscope.check(model.write(path), data=False).findings
    assert (finding.rule, finding.severity) == ("big-endian", "error")
