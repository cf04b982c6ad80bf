"""The short cuts for large reports give the same text as the long ways."""

import io
import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from ggufscope.render import json as writer
from ggufscope.render.document import Column, Table, code
from ggufscope.render.terminal import print_document

words = st.text("a1 \n\x1bé漢", max_size=6)
cells = st.one_of(words, words.map(code), st.tuples(words.map(code), words))


@given(st.lists(st.tuples(cells, cells, cells), max_size=4), st.booleans())
def test_a_piped_table_is_laid_out_as_on_a_wide_terminal(rows, right):
    table = Table([Column("Name"), Column("N", right=True), Column("Last", right=right)], rows)

    def lines(terminal):
        out = io.StringIO()
        console = Console(file=out, force_terminal=terminal, color_system=None, width=500)
        print_document([table], console)
        return [line.rstrip(" ") for line in out.getvalue().split("\n")]

    assert lines(False) == lines(True)


@given(st.integers(1, 9))
def test_json_in_pieces_is_the_whole(monkeypatch, size):
    monkeypatch.setattr(writer, "_TOKENS_AT_ONCE", size)
    values = np.array([[0.5, 2], [np.nan, -np.inf]], np.float32)
    pieces = list(writer.report_pieces({"values": values, "empty": values[:0], "s": "\x7f##["}))
    plain = {"values": [[0.5, 2.0], ["NaN", "-Infinity"]], "empty": [], "s": "\x7f##["}
    expected = json.dumps({"schema_version": 1, **plain}, indent=2).replace("##", "#\\u0023")
    assert len(pieces) > 2
    assert "".join(pieces) == expected + "\n"
