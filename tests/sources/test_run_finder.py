"""The quick walk over strings must agree with the bytes that were written, whatever they hold."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ggufscope.errors import FormatError
from ggufscope.formats.reader import read_header
from ggufscope.formats.strings import RunFinder
from ggufscope.sources.streams import PipeSource
from tests.support.builder import File, strings

DECOY = (1).to_bytes(8, "little") + b"x"
ODD = [b"", b"\0", bytes(7), bytes(20), DECOY, DECOY * 70, b"x" * 255, b"x" * 256, b"x" * 300_000]


def read(data):
    return read_header(PipeSource(io.BytesIO(data), "-"))


@settings(max_examples=25)
@given(
    count=st.integers(4096, 4300),
    odd=st.dictionaries(st.integers(0, 4095), st.sampled_from(ODD), max_size=12),
)
def test_strings_that_look_like_lengths_mislead_nothing(count, odd):
    items = [odd.get(n, b"t%d" % n) for n in range(count)]
    header = read(File({"a": strings(items), "after": "end"}).header())
    array = header.field("a").value
    assert [next(array.raw(n, n + 1)) for n in range(0, count, 61)] == items[::61]
    assert list(array.raw()) == items
    assert header.field("after").value == "end"


@pytest.mark.parametrize("cut", [1, 4, 5, 12, 13, 700])
def test_an_array_that_is_cut_short_is_noticed(cut):
    with pytest.raises(FormatError, match="incomplete"):
        read(File({"a": strings(["word"] * 4096)}).header()[:-cut])


def test_plain_text_is_passed_in_whole_runs():
    data = bytearray(DECOY * 200)
    assert RunFinder().skip(data, 0, 10) == ([0, 64 * 9, 128 * 9], 192 * 9)
    assert RunFinder().skip(data, 0, 1) == ([0], 64 * 9)
