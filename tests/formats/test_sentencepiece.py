"""The reader of tokenizer.model."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.formats.sentencepiece import parse_piece_model
from tests.support.tokenized import piece_model

PIECES = st.lists(
    st.tuples(st.text(max_size=20), st.floats(width=32, allow_nan=False), st.integers(1, 6)),
    min_size=1,
    max_size=40,
)


@given(PIECES, st.booleans())
def test_what_was_written_is_read(pieces, unigram):
    model = parse_piece_model(piece_model(*zip(*pieces, strict=True), unigram), 40)
    assert [*zip(model.pieces, model.scores, model.types, strict=True)] == pieces
    assert model.algorithm == ("Unigram" if unigram else "BPE")


@given(st.integers(0, 400), st.integers(0, 255), st.integers(0, 600))
def test_damage_is_a_value_error_at_most(at, byte, length):
    raw = bytearray(piece_model(["piece"] * 40, [1.0] * 40, [1] * 40, True))
    raw[at] = byte
    with contextlib.suppress(ValueError):
        model = parse_piece_model(bytes(raw[:length]), 100)
        assert len(model.pieces) == len(model.scores) == len(model.types)


def test_too_many_pieces():
    with pytest.raises(ValueError, match="over 10 pieces"):
        parse_piece_model(piece_model(["piece"] * 40, [1.0] * 40, [1] * 40, True), 10)


@pytest.mark.models
def test_a_real_model_agrees_with_its_tokenizer_json(models):
    folder = models / "hf/t5-small"
    model = parse_piece_model((folder / "spiece.model").read_bytes(), 32_000)
    texts, scores = zip(
        *json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"][:32_000],
        strict=True,
    )
    assert model.pieces == list(texts) and model.scores == pytest.approx(scores)
