import pytest

import ggufscope
from ggufscope.checks.damage import zeros
from ggufscope.values import scan
from tests.support.builder import Quant, Type, array, blob, llama, strings, weights

DONE = 258


def tuned(path, template, zero=DONE, kind=Quant.F32):
    model = llama()
    tokens = model.keys["tokenizer.ggml.tokens"].value
    model.keys["tokenizer.ggml.tokens"] = strings([*tokens[:-2], "<|spare|>", "<|done|>"])
    model.keys["tokenizer.ggml.token_type"] = array(Type.INT32, [2, 3, 3] + [6] * 254 + [3, 4])
    model.keys["tokenizer.chat_template"] = template
    embedding = weights(32, 259)
    embedding[zero] = 0
    model.tensors["token_embd.weight"] = blob(embedding, kind)
    return model.write(path)


def result(path, **options):
    return ggufscope.check(path, select=["untrained-token"], **options)


@pytest.mark.parametrize(("kind", "row"), [(Quant.F32, 128), (Quant.F16, 64), (Quant.Q4_0, 18)])
def test_a_zero_row_is_named_and_placed(path, kind, row):
    [finding] = result(tuned(path, "{{ m.content }}<|done|>", kind=kind)).findings
    assert finding.severity == "warning"
    assert '258 "<|done|>"' in finding.message
    assert finding.offset == ggufscope.open(path).tensors[0].data_offset + DONE * row


def test_a_token_that_the_template_names_by_its_role(path):
    [finding] = result(tuned(path, "{{ m.content + eos_token }}", zero=2)).findings
    assert '2 "</s>"' in finding.message


@pytest.mark.parametrize("zero", [0, 2, 100, 257])
def test_the_rows_of_other_tokens_may_be_zero(path, zero):
    assert result(tuned(path, "<0x61><|done|>", zero)).passed == ("untrained-token",)


def test_a_row_that_two_reads_share_is_judged_whole(path, monkeypatch):
    monkeypatch.setattr(scan, "_PART_BYTES", 96)
    monkeypatch.setattr(scan, "_BATCH_BYTES", 96)
    assert result(tuned(path, "<|done|>")).findings
    assert result(tuned(path, "<|done|>", (DONE, slice(31)))).passed


def test_what_was_not_looked_at_is_said(path, monkeypatch):
    assert "--no-data" in result(tuned(path, "<|done|>"), data=False).skipped[0].reason
    assert "another rule" in result(tuned(path, "<|done|>", slice(None))).skipped[0].reason
    monkeypatch.setattr(zeros, "MAX_SEARCH", 10)
    assert "too many" in result(path).skipped[0].reason
