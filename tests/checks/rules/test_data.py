import numpy as np
import pytest

import ggufscope
from tests.support.builder import Blob, File, Quant, blob, llama, minimal, weights

RULES = ["non-finite", "zero-weights", "zero-filled"]


def findings(path):
    return ggufscope.check(path, select=RULES).findings


def zero_bytes(path, start, stop):
    content = bytearray(path.read_bytes())
    content[start:stop] = bytes(len(content[start:stop]))
    path.write_bytes(content)


def test_a_nan_scale_is_counted_and_located(path):
    data = bytes(418) + b"\x00\x7e"
    File(tensors={"token_embd.weight": Blob([256, 2], Quant.Q6_K, data)}).write(path)
    [finding] = findings(path)
    assert (finding.rule, finding.severity) == ("non-finite", "error")
    assert "token_embd.weight (Q6_K) has 1 NaN block scale, first in row 1" in finding.message


def test_an_expert_is_named(path):
    values = weights(32, 8, 4)
    values[2, 5, 7] = values[3, 0, 0] = np.nan
    File(tensors={"blk.0.ffn_up_exps.weight": blob(values)}).write(path)
    assert "2 NaN values, first in row 5 of expert 2 at column 7" in findings(path)[0].message


def test_infinity_in_f16_suggests_a_wider_type(path):
    File(tensors={"t": Blob([16], Quant.F16, b"\x00\x7c" + b"\x00\x3c" * 15)}).write(path)
    [finding] = findings(path)
    assert "1 Inf value" in finding.message
    assert "bf16" in finding.hint


@pytest.mark.parametrize("name", ["blk.0.attn_q.weight", "blk.0.ffn_norm.weight", "output.weight"])
def test_a_zero_weight_is_one_finding(path, name):
    model = llama()
    model.tensors[name] = blob(np.zeros(model.tensors[name].dims[::-1]))
    [finding] = ggufscope.check(model.write(path)).findings
    assert (finding.rule, finding.severity, finding.tensors) == ("zero-weights", "error", (name,))


def test_zeros_that_are_meant_pass(path):
    embedding = weights(512, 1000)
    embedding[:3] = embedding[700:] = 0
    pruned = weights(512, 1000, seed=1)
    pruned[10:14] = pruned[:, 400:] = 0
    model = minimal()
    model.tensors = {
        "token_embd.weight": blob(embedding),
        "token_types.weight": blob(np.zeros((2, 2048))),
        "blk.0.attn_q.bias": blob(np.zeros(4096)),
        "blk.0.attn_q.weight.lora_b": blob(np.zeros((512, 8))),
        "blk.0.ffn_up.weight": blob(pruned),
        "output.weight": blob(embedding),
    }
    assert findings(model.write(path)) == ()


@pytest.mark.parametrize("first", range(500, 504))
def test_unused_tokens_pass_wherever_their_rows_start(path, first):
    rows = blob(weights(576, 1000), Quant.Q8_0)
    rows.data = rows.data[: first * 612] + bytes(301 * 612) + rows.data[(first + 301) * 612 :]
    assert findings(File(tensors={"token_embd.weight": rows}).write(path)) == ()


@pytest.mark.parametrize(("rows", "severity"), [(127, "warning"), (128, "error")])
def test_half_of_a_matrix_in_zero_rows_is_an_error(path, rows, severity):
    values = weights(64, 256)
    values[3 : 3 + rows] = 0
    model = minimal()
    model.tensors = {"blk.0.ffn_up.weight": blob(values)}
    assert [finding.severity for finding in findings(model.write(path))] == [severity]


def test_a_zero_expert_is_a_warning(path):
    values = weights(64, 64, 4)
    values[1] = 0
    model = minimal()
    model.tensors = {"blk.0.ffn_up_exps.weight": blob(values)}
    [finding] = findings(model.write(path))
    assert finding.severity == "warning"
    assert "64 zero rows from row 0 of expert 1" in finding.message


@pytest.mark.parametrize(
    ("start", "stop"), [(50_001, None), (-5000, None), (80_000, 90_000), (16384, 24576)]
)
def test_an_interrupted_download_is_one_finding(path, start, stop):
    assert ggufscope.open(llama().write(path)).tensors[0].data_offset % 128  # rows are not pages
    zero_bytes(path, start, stop)
    [finding] = ggufscope.check(path).findings
    assert (finding.rule, finding.severity) == ("zero-filled", "error")


@pytest.mark.models
@pytest.mark.parametrize("start", [2**23, 50_000_001, 100 * 2**20])
def test_a_hole_in_a_real_model(models, path, start):
    path.write_bytes((models / "gguf/SmolLM2-135M-Instruct-Q4_K_M.gguf").read_bytes())
    zero_bytes(path, start, start + 2**20)
    assert [finding.rule for finding in findings(path)] == ["zero-filled"]


@pytest.mark.parametrize(("size", "rules"), [(60_000, []), (70_000, ["zero-filled"])])
def test_a_long_hole_inside_one_matrix(path, size, rules):
    model = minimal()
    model.tensors = {"blk.0.ffn_up.weight": blob(weights(512, 1000))}
    start = ggufscope.open(model.write(path)).tensors[0].data_offset + 100_900
    zero_bytes(path, start, start + size)
    assert [finding.rule for finding in findings(path)] == rules


@pytest.mark.parametrize(("architecture", "severity"), [("clip", "error"), ("flux", "warning")])
def test_a_zero_weight_outside_a_language_model(path, architecture, severity):
    tensors = {"mm.0.weight": blob(np.zeros((8, 8)))}
    File({"general.architecture": architecture}, tensors).write(path)
    assert [finding.severity for finding in findings(path)] == [severity]


def test_what_was_not_scanned_is_said(path):
    File(tensors={"odd": Blob([256], 9999, b"\xff" * 128)}).write(path)
    result = ggufscope.check(path, select=RULES)
    assert [skip.rule for skip in result.skipped] == RULES
    assert "TYPE_9999" in result.skipped[0].reason
    assert result.passed == () and not result.ok
    assert "--no-data" in ggufscope.check(path, select=RULES, data=False).skipped[0].reason
