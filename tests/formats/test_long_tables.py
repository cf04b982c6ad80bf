"""A table of thousands of tensors is unpacked without upstream's loop, and must read the same."""

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.errors import FormatError
from ggufscope.formats import reader
from ggufscope.sources.local import LocalSource
from tests.support.builder import File, Quant, hole


def model(count, order="<"):
    kinds = (Quant.F32, Quant.Q8_0, Quant.F16)
    tensors = {
        f"é{'x' * (n % 7)}.{n}": hole([32, 2, 1, 3][: 1 + n % 4], kinds[n % 3])
        for n in range(count)
    }
    return File({}, tensors, order=order)


@pytest.mark.parametrize("order", "<>")
def test_the_stock_reader_agrees(path, monkeypatch, order):
    monkeypatch.setattr(reader, "_STEP", 1000)  # so that entries straddle the reads
    model(reader._UNPACKED_FROM, order).write(path)
    ours = reader.read_header(LocalSource(path)).tensors
    assert [(t.name, t.dims, t.type_id, t.nbytes, t.data_offset, t.info_offset) for t in ours] == [
        (t.name, tuple(t.shape), t.tensor_type, t.n_bytes, t.data_offset, t.field.offset)
        for t in gguf.GGUFReader(path).tensors
    ]


@given(st.integers(24, 330), st.sampled_from([b"", b"\x09", b"\x80", b"\xff" * 8]))
def test_damage_gets_the_same_answer(path, monkeypatch, place, patch):
    data = model(7).write(path).read_bytes()
    path.write_bytes(data[:place] + (patch and patch + data[place + len(patch) :]))

    def answer(least):
        monkeypatch.setattr(reader, "_UNPACKED_FROM", least)
        try:
            return reader.read_header(LocalSource(path)).tensors
        except FormatError as error:
            return str(error)

    assert answer(1) == answer(100)
