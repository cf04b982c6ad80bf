"""Tells the zeros that models have on purpose from those that damage leaves.

Padding, unused tokens and pruning zero whole rows of one tensor. A download that stopped, or lost
a piece, knows nothing of rows: its zeros start or end inside one, or run on into other tensors.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gguf import TokenType

from ggufscope.formats.ggml_types import tensor_type
from ggufscope.formats.header import Tensor, row_length
from ggufscope.formats.strings import ByteOrder
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.model.tokenizer import Vocabulary, chat_templates
from ggufscope.text import encode
from ggufscope.values.scales import SCALES
from ggufscope.values.scan import WORD, Scan

# File systems and downloaders lose data in pages.
_PAGE = 4096
# Within one tensor, a stretch this long that is not whole rows is damage wherever it lies.
_LONG_RANGE = 64 * 1024
# The values beside a run may happen to have zero bytes of their own.
_SLACK = 32
_SHORTEST_PIECE = 256
# One or two neighbours that are zero from end to end point at the conversion, not the download.
_MOST_WHOLE_TENSORS = 2
# Whole zero rows are worth a warning from this size, or this share of their tensor.
_MANY_ROWS_BYTES = 256 * 1024
_MANY_ROWS_SHARE = 0.25
_UNUSED_TOKENS_SHARE = 0.5

_BY_TOKEN = {"token_embd", "output", "per_layer_token_embd", "position_embd", "lm_head"}
_MAY_BE_ZERO = ("token_types", "rel_b", "sinks")


class Piece(NamedTuple):
    """A run of zero bytes in one tensor."""

    tensor: Tensor
    run: range

    @property
    def row_bytes(self) -> int:
        return self.tensor.nbytes // (self.tensor.elements // row_length(self.tensor))

    @property
    def rows(self) -> range:
        """Those that are zero throughout."""
        start, stop = self.run.start - (WORD - 1), self.run.stop + WORD - 1
        return range(max(0, -(-start // self.row_bytes)), stop // self.row_bytes)

    @property
    def whole(self) -> bool:
        return len(self.run) == self.tensor.nbytes

    @property
    def row_aligned(self) -> bool:
        slack = max(WORD, min(_SLACK, self.row_bytes // 16))
        edges = (self.run.start, self.run.stop)
        return bool(self.rows) and all(_near(edge, self.row_bytes, slack) for edge in edges)

    @property
    def in_file(self) -> range:
        offset = self.tensor.data_offset
        return range(offset + self.run.start, offset + self.run.stop)


@dataclass(slots=True)
class Zeros:
    damaged: list[list[Piece]]
    """Damage, each as the pieces that it is made of."""
    tensors: list[Tensor]
    """Weights that are zero throughout, outside any stretch."""
    rows: list[Piece]
    """Long runs of whole rows."""


def _near(position: int, unit: int, slack: int) -> bool:
    """Whether a position is within `slack` of a multiple of `unit`."""
    return (position + slack) % unit <= 2 * slack


def needs_values(tensor: Tensor) -> bool:
    """Whether a sound model has something other than zeros here. A bias need not, for one."""
    name = parse_name(tensor.name)
    if name.suffix not in ("weight", "weight.lora_a") or name.role.endswith(_MAY_BE_ZERO):
        return False
    return tensor.elements > max(tensor.dims, default=1) or "norm" in name.role or not name.stack


def classify(model: Model, scans: list[Scan]) -> Zeros:
    zeros = Zeros([], [], [])
    for joined in _joined_runs(scans):
        pieces = [piece for piece in joined if _unexplained(piece)]
        if pieces and _is_damage(model, pieces):
            zeros.damaged.append(joined)
        else:
            zeros.rows += filter(_many_rows, pieces)
    lost = {id(piece.tensor) for joined in zeros.damaged for piece in joined if piece.whole}
    zeros.tensors = [
        scan.tensor
        for scan in scans
        if scan.all_zero and needs_values(scan.tensor) and id(scan.tensor) not in lost
    ]
    return zeros


def _joined_runs(scans: list[Scan]) -> Iterator[list[Piece]]:
    """Runs joined across the padding between tensors."""
    joined: list[Piece] = []
    for scan in scans:
        for run in scan.zero_runs:
            if joined and (run.start or joined[-1].tensor.shard != scan.tensor.shard):
                yield joined
                joined = []
            joined.append(Piece(scan.tensor, run))
        if joined and not (scan.zero_runs and scan.zero_runs[-1].stop == scan.tensor.nbytes):
            yield joined
            joined = []
    if joined:
        yield joined


def _unexplained(piece: Piece) -> bool:
    if not needs_values(piece.tensor) or (len(piece.run) < _SHORTEST_PIECE and not piece.whole):
        return False
    unused_tokens = parse_name(piece.tensor.name).role in _BY_TOKEN and piece.row_aligned
    return not unused_tokens or len(piece.run) > _UNUSED_TOKENS_SHARE * piece.tensor.nbytes


def _is_damage(model: Model, pieces: list[Piece]) -> bool:
    size = sum(len(piece.run) for piece in pieces)
    if size < _PAGE:
        return False
    if all(piece.whole for piece in pieces):
        return len(pieces) > _MOST_WHOLE_TENSORS
    if len(pieces) > 1:
        return True
    [piece] = pieces
    shard, place = model.shard_of(piece.tensor), piece.in_file
    to_the_end = place.stop + shard.header.alignment > (shard.source.size or 0)
    on_pages = all(_near(edge, _PAGE, _SLACK) for edge in (place.start, place.stop))
    if piece.row_aligned:
        return to_the_end and parse_name(piece.tensor.name).role not in _BY_TOKEN
    return size >= _LONG_RANGE or on_pages or to_the_end


def _many_rows(piece: Piece) -> bool:
    least = max(_PAGE, min(_MANY_ROWS_BYTES, _MANY_ROWS_SHARE * piece.tensor.nbytes))
    return bool(piece.rows) and not piece.whole and len(piece.run) >= least


EMBEDDING = "token_embd.weight"
MAX_SEARCH = 2**30
"""Added tokens times the templates' length. Gemma 3, with 6,400 of them, comes to a hundredth."""
MAX_ROW_BYTES = 2**26
"""For all the rows together."""


class TokenRow(NamedTuple):
    token: int
    span: range
    """Of bytes, in the embedding."""


def template_rows(vocabulary: Vocabulary, embedding: Tensor) -> list[TokenRow] | None:
    """None past the limits above."""
    text = encode("\n".join(chat_templates(vocabulary.model).values()))
    types = vocabulary.types
    kinds = (TokenType.CONTROL, TokenType.USER_DEFINED)
    added = [] if types is None else np.flatnonzero(np.isin(types, kinds)).tolist()
    if len(added) * len(text) > MAX_SEARCH:
        return None
    used = {
        token for token in added if vocabulary.tokens[token] and vocabulary.tokens[token] in text
    }
    for role in ("bos", "eos"):
        if f"{role}_token".encode() in text and (token := vocabulary.special_id(role)) in added:
            used.add(token)
    rows = embedding.dims[1]
    size = embedding.nbytes // rows
    if len(used) * size > MAX_ROW_BYTES:
        return None
    return [TokenRow(n, range(n * size, (n + 1) * size)) for n in sorted(used) if n < rows]


def is_zero(row: bytes, embedding: Tensor, order: ByteOrder) -> bool:
    """Quantized zeros have a scale of zero, whatever their codes."""
    data, scales = np.frombuffer(row, np.uint8), SCALES[embedding.type]
    return not (
        scales.magnitudes(data, tensor_type(embedding.type_id), order) if scales else data
    ).any()
