"""A SentencePiece model, such as tokenizer.model: a `ModelProto` of sentencepiece_model.proto.

Each field of a protocol buffer is | varint: number << 3 | wire type | value |.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from gguf import TokenType

from ggufscope.text import decode, encode

_VARINT, _COUNTED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_ALGORITHMS: dict[object, str] = {1: "Unigram", 2: "BPE", 3: "word", 4: "character"}
_FLOAT = struct.Struct("<f")


@dataclass(slots=True)
class PieceModel:
    pieces: list[str] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    types: list[int] = field(default_factory=list)
    """GGUF's token types have the same numbers."""
    algorithm: str = "Unigram"
    treat_whitespace_as_suffix: bool = False
    charsmap: bytes = b""
    add_dummy_prefix: bool = True
    remove_extra_whitespaces: bool = True
    escape_whitespaces: bool = True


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
                model.algorithm = _ALGORITHMS.get(inner.get(3, 1), "new kind of")
                model.treat_whitespace_as_suffix = bool(inner.get(24))
            elif number == 3:  # normalizer_spec
                model.charsmap = charsmap if isinstance(charsmap := inner.get(2), bytes) else b""
                model.add_dummy_prefix = bool(inner.get(3, True))
                model.remove_extra_whitespaces = bool(inner.get(4, True))
                model.escape_whitespaces = bool(inner.get(5, True))
            if len(model.pieces) > most_pieces:
                raise ValueError(f"it has over {most_pieces:,} pieces")
    except (IndexError, struct.error):
        raise ValueError("it is cut short") from None
    if not model.pieces:
        raise ValueError("it has no pieces")
    return model


def apply_charsmap(charsmap: bytes, text: str) -> str:
    """Replace characters by a precompiled table. Raises ValueError if the table is damaged.

    | u32: size of the trie | double-array trie of u32 units | replacements, each ending in NUL |
    """
    if not charsmap:
        return text
    raw, at, done = encode(text), 0, bytearray()
    try:
        while at < len(raw):
            length, start = _longest_match(charsmap, raw[at:])
            done += charsmap[start : charsmap.index(0, start)] if length else raw[at : at + 1]
            at += length or 1
    except (ValueError, struct.error):
        raise ValueError("its table of characters is damaged") from None
    return decode(done)


def _longest_match(charsmap: bytes, raw: bytes) -> tuple[int, int]:
    """Return the length of the longest key that `raw` starts with, and its replacement's offset."""

    def unit(index: int) -> int:
        return int(struct.unpack_from("<I", charsmap, 4 + 4 * index)[0])

    def offset(packed: int) -> int:
        return packed >> 10 << ((packed & 0x200) >> 6)

    found, node = (0, 0), offset(unit(0))
    for length, byte in enumerate(raw, 1):
        packed = unit(node := node ^ byte)
        if not byte or packed & 0x800000FF != byte:
            break
        node ^= offset(packed)
        if packed & 0x100:
            found = length, 4 + unit(-1) + (unit(node) & 0x7FFFFFFF)
    return found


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
