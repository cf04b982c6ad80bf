import sys

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.formats.ggml_types import tensor_type
from ggufscope.model.model import Model
from ggufscope.values import data
from ggufscope.values.data import read_values
from ggufscope.values.decode import decode
from tests.support.builder import Blob, File, Quant, blob, weights
from tests.support.quantizers import Ggml

PLAIN = {"F64": "f8", "I8": "i1", "I16": "i2", "I32": "i4", "I64": "i8"}
UNDECODABLE = ("Q8_1", "Q8_K", "Q1_0")
DECODED = [kind for kind in Quant if kind.name not in (*PLAIN, *UNDECODABLE)]


def noise(kind, rows=8):
    size = gguf.GGML_QUANT_SIZES[kind]
    return np.random.default_rng(1).integers(0, 256, (rows, 256 // size[0] * size[1]), np.uint8)


@pytest.mark.parametrize("kind", DECODED, ids=lambda kind: kind.name)
def test_any_bytes_decode_as_in_the_gguf_package(kind):
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(noise(kind), kind).ravel()
    np.testing.assert_array_equal(
        decode(noise(kind).ravel(), tensor_type(kind), "little"), expected
    )


def test_every_f16_value_decodes_to_the_same_bits():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = halves[np.isfinite(halves)]
    for special in ([], [np.inf], [-np.inf], [np.nan]):
        values = np.append(finite, np.array(special, np.float16))
        found = decode(values.view(np.uint8), tensor_type(Quant.F16), "little")
        assert found.tobytes() == values.astype(np.float32).tobytes()


@pytest.mark.llama
@pytest.mark.parametrize("kind", [k for k in DECODED if k != Quant.F32], ids=lambda k: k.name)
def test_ggml_decodes_the_same_values(kind):
    ggml = Ggml()
    raw = ggml.quantize(weights(256, 4), kind, np.ones(256, np.float32))
    expected = ggml.dequantize(raw, kind, np.empty(1024, np.float32))
    np.testing.assert_allclose(
        decode(raw.ravel(), tensor_type(kind), "little"), expected, 1e-6, 1e-8
    )


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("name", PLAIN)
def test_plain_types_keep_their_values_and_dtype(path, name, order):
    code = PLAIN[name]
    values = np.array([1e300, -0.1] if name == "F64" else [np.iinfo(code).max, -2], order + code)
    File({}, {"t": Blob([2], Quant[name], values.tobytes())}, order=order).write(path)
    model = Model.open(path)
    found = read_values(model, model.tensor("t"))
    assert (found.tolist(), found.dtype) == (values.tolist(), np.dtype(code))


@pytest.mark.parametrize("name", ["F32", "F16", "BF16", "Q4_0", "Q8_0", "Q4_K", "Q6_K"])
def test_big_endian_as_the_gguf_package_converts_it(path, name, monkeypatch):
    from gguf.scripts import gguf_convert_endian

    kind, raw = Quant[name], noise(Quant[name], 2)
    File({}, {"t": Blob([256, 2], kind, raw.tobytes())}).write(path)
    monkeypatch.setattr(sys, "argv", ["convert", str(path), "big"])
    monkeypatch.setattr("builtins.input", lambda _: "YES")
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    gguf_convert_endian.main()
    model = Model.open(path)
    assert model.header.byte_order == "big"
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(raw, kind)
    np.testing.assert_array_equal(read_values(model, model.tensor("t")), expected)


@given(st.integers(0, 640), st.integers(0, 640))
def test_any_range_reads_as_a_slice_of_the_whole(path, monkeypatch, one, other):
    monkeypatch.setattr(data, "PIECE", 64)
    monkeypatch.setattr(data, "SPAN", 192)
    tensor = blob(weights(64, 10), Quant.Q8_0)
    model = Model.open(File({}, {"t": tensor}).write(path))
    whole = gguf.dequantize(np.frombuffer(tensor.data, np.uint8), Quant.Q8_0)
    start, stop = sorted((one, other))
    found = data.stored(model, model.tensor("t")).read(start, stop)
    np.testing.assert_array_equal(found, whole[start:stop])


def test_rows_are_read_once_in_runs_and_nothing_else(path):
    values = weights(8, 100)
    model = Model.open(File({}, {"t": blob(values)}).write(path))
    tensor, reads, read = model.tensor("t"), [], model.source.read_at
    model.source.read_at = lambda at, size: reads.append((at, size)) or read(at, size)
    rows = [84, 2, 1, 3, 84]
    np.testing.assert_array_equal(read_values(model, tensor, rows), values[rows])
    assert reads == [(tensor.data_offset + 32, 96), (tensor.data_offset + 84 * 32, 32)]
