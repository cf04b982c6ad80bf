"""Zero rows in the embedding: damage for ordinary tokens, and fine for unused ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ggufscope
from ggufscope.model.model import Model
from ggufscope.progress import no_progress
from ggufscope.values import scan
from tests.support.builder import File, Quant, Type, array, blob, llama, strings, weights

COUNT, UNUSED = 3000, range(2800, 3000)


def with_zero_rows(rows, kind=Quant.F16, name="token_embd.weight", spelling="word{}"):
    model = llama()
    tokens = model.keys["tokenizer.ggml.tokens"].value
    tokens += [spelling.format(n) for n in range(len(tokens), COUNT)]
    types = [2, 3, 3] + [6] * 256 + [1] * (UNUSED.start - 259) + [5] * len(UNUSED)
    model.keys["tokenizer.ggml.tokens"] = strings(tokens)
    model.keys["tokenizer.ggml.token_type"] = array(Type.INT32, types)
    model.keys["tokenizer.ggml.scores"] = array(Type.FLOAT32, range(COUNT))
    for matrix in ("token_embd.weight", "output.weight"):
        values = weights(32, COUNT)
        values[list(rows) if matrix == name else []] = 0
        model.tensors[matrix] = blob(values, kind)
    return model


def severities(model, path):
    findings = ggufscope.check(model.write(path)).findings
    return [f.severity for f in findings if f.rule in ("zero-weights", "zero-filled")]


@pytest.mark.parametrize("name", ["token_embd.weight", "output.weight"])
@pytest.mark.parametrize("kind", [Quant.F16, Quant.Q8_0, Quant.Q4_0])
def test_zero_rows_for_ordinary_tokens_are_an_error(kind, name, path):
    assert severities(with_zero_rows(range(400, 1400), kind, name), path) == ["error"]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([*range(259), *UNUSED], []),
        ([299], ["error"]),
        ([300, 1500, 2700], ["note"]),
        (range(1000, 1015), ["note"]),
        (range(1000, 1016), ["error"]),
        (range(1000, 2000, 40), ["note"]),
        (range(1000, 2040, 40), ["error"]),
    ],
    ids=str,
)
def test_a_few_rare_words_may_be_untrained(rows, expected, path):
    assert severities(with_zero_rows(rows), path) == expected


@pytest.mark.parametrize(
    ("spelling", "count", "expected"),
    [("語{}", 100, ["note"]), ("語{}", 200, ["error"]), ("[unused{}]", 1000, [])],
)
def test_tokens_that_are_not_ascii_words(spelling, count, expected, path):
    assert severities(with_zero_rows(range(260, 260 + count), spelling=spelling), path) == expected


@settings(max_examples=25)
@given(
    st.lists(st.integers(-1, 95), min_size=1, max_size=12),
    st.sampled_from([Quant.F32, Quant.Q4_0, Quant.Q4_1]),
    st.sampled_from([256, 2**20]),
)
def test_the_scan_finds_the_zero_rows_however_they_are_cut(path, columns, kind, part_bytes):
    values = np.zeros((len(columns), 96), np.float32)
    for row, column in enumerate(columns):
        values[row, column] = column >= 0
    File(tensors={"t": blob(values, kind)}).write(path)
    with pytest.MonkeyPatch.context() as patch, Model.open(path) as model:
        patch.setattr(scan, "_PART_BYTES", part_bytes)
        [found] = scan.scan_model(model, no_progress, by_row=["t"]).scans
    assert found.nonzero_rows.tolist() == [column >= 0 for column in columns]


@pytest.mark.models
def test_a_real_model_with_zeroed_tokens(models, path):
    content = bytearray((models / "gguf/SmolLM2-135M-Instruct-Q8_0.gguf").read_bytes())
    path.write_bytes(content)
    start = ggufscope.open(path).tensor("token_embd.weight").data_offset + 300 * 612
    content[start : start + 20_000 * 612] = bytes(20_000 * 612)
    path.write_bytes(content)
    [finding] = [f for f in ggufscope.check(path).findings if f.severity != "note"]
    assert finding.severity == "error" and "20,000 ordinary tokens" in finding.message
