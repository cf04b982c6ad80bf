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
_TYPE_FIELDS = {b"": int(TokenType.NORMAL)} | {bytes([0x18, n]): int(n) for n in TokenType}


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
    """Raises ValueError for anything else."""
    model = PieceModel()
    try:
        for number, value in _fields(raw, _add_usual_pieces(model, raw, most_pieces)):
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


def _add_usual_pieces(model: PieceModel, raw: bytes, most: int) -> int:
    """Those at the start that are laid out as SentencePiece writes them. Gives where they end.

    | 0x0A | size | 0x0A | length | text | 0x15 | score |, and then perhaps | 0x18 | type |
    """
    at, last, scores = 0, len(raw) - 0x82, bytearray()
    for _ in range(most):
        if at > last or raw[at] != 0x0A or raw[at + 2] != 0x0A or raw[at + 1] >= 0x80:
            break
        score, end = at + 5 + raw[at + 3], at + 2 + raw[at + 1]
        kind = _TYPE_FIELDS.get(raw[score + 4 : end])
        if kind is None or score + 4 > end or raw[score - 1] != 0x15:
            break
        model.pieces.append(raw[at + 4 : score - 1].decode("utf-8", "surrogateescape"))
        model.types.append(kind)
        scores += raw[score : score + 4]
        at = end
    model.scores += struct.unpack(f"<{len(model.pieces)}f", scores)
    return at


def _add_piece(model: PieceModel, fields: dict[int, int | bytes]) -> None:
    text, score, kind = fields.get(1), fields.get(2, bytes(4)), fields.get(3, TokenType.NORMAL)
    if not (isinstance(text, bytes) and isinstance(score, bytes) and isinstance(kind, int)):
        raise ValueError(f"piece {len(model.pieces)} is malformed")
    model.pieces.append(decode(text))
    model.scores.append(_FLOAT.unpack(score)[0])
    model.types.append(kind)


def _fields(raw: bytes, at: int = 0) -> Iterator[tuple[int, int | bytes]]:
    end = len(raw)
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
