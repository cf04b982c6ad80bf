"""A SentencePiece model, such as tokenizer.model: a `ModelProto` of sentencepiece_model.proto.

Each field of a protocol buffer is | varint: number << 3 | wire type | value |.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from gguf import TokenType

from ggufscope.text import decode

_VARINT, _COUNTED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_UNIGRAM = 1
_FLOAT = struct.Struct("<f")


@dataclass(slots=True)
class PieceModel:
    pieces: list[str] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    types: list[int] = field(default_factory=list)
    """GGUF's token types have the same numbers."""
    unigram: bool = True
    charsmap: bytes = b""
    add_dummy_prefix: bool = True
    remove_extra_whitespaces: bool = True


def parse_piece_model(raw: bytes, most_pieces: int) -> PieceModel:
    """Parse a SentencePiece model. Raises ValueError for anything else."""
    model = PieceModel()
    try:
        for number, value in _fields(raw):
            if not isinstance(value, bytes) or number > 3:
                continue
            inner = dict(_fields(value))
            if number == 1:
                _add_piece(model, inner)
            elif number == 2:  # trainer_spec
                model.unigram = inner.get(3, _UNIGRAM) == _UNIGRAM
            elif number == 3:  # normalizer_spec
                model.charsmap = charsmap if isinstance(charsmap := inner.get(2), bytes) else b""
                model.add_dummy_prefix = bool(inner.get(3, True))
                model.remove_extra_whitespaces = bool(inner.get(4, True))
            if len(model.pieces) > most_pieces:
                raise ValueError(f"it has over {most_pieces:,} pieces")
    except (IndexError, struct.error):
        raise ValueError("it is cut short") from None
    if not model.pieces:
        raise ValueError("it has no pieces")
    return model


def _add_piece(model: PieceModel, fields: dict[int, int | bytes]) -> None:
    text, score, kind = fields.get(1), fields.get(2, bytes(4)), fields.get(3, TokenType.NORMAL)
    if not (isinstance(text, bytes) and isinstance(score, bytes) and isinstance(kind, int)):
        raise ValueError(f"piece {len(model.pieces)} is malformed")
    model.pieces.append(decode(text))
    model.scores.append(_FLOAT.unpack(score)[0])
    model.types.append(kind)


def _fields(raw: bytes) -> Iterator[tuple[int, int | bytes]]:
    at, end = 0, len(raw)
    while at < end:
        tag, at = _varint(raw, at)
        wire = tag & 7
        if wire == _VARINT:
            number, at = _varint(raw, at)
            yield tag >> 3, number
            continue
        if wire == _COUNTED:
            size, at = _varint(raw, at)
        elif not (size := _FIXED_BYTES.get(wire, 0)):
            raise ValueError("it is not a protocol buffer")
        if at + size > end:
            raise IndexError
        yield tag >> 3, raw[at : at + size]
        at += size


def _varint(raw: bytes, at: int) -> tuple[int, int]:
    if raw[at] < 0x80:
        return raw[at], at + 1
    value = 0
    for count in range(10):
        value |= (raw[at + count] & 0x7F) << 7 * count
        if raw[at + count] < 0x80:
            return value, at + count + 1
    raise ValueError("it is not a protocol buffer")
