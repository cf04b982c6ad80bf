"""Tells the zeros that models have on purpose from those that damage leaves.

Padding, unused tokens and pruning zero whole rows of one tensor. A download that stopped, or lost
a piece, knows nothing of rows: its zeros start or end inside one, or run on into other tensors.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from gguf import TokenType
from numpy.typing import NDArray

from ggufscope.formats.header import Tensor, row_length
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.model.tokenizer import Vocabulary, chat_templates
from ggufscope.text import encode
from ggufscope.values.scan import WORD, Scan

# File systems and downloaders lose data in pages.
_PAGE = 4096
# Within one tensor, a range this long that is not whole rows is damage wherever it lies.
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


def row_bytes(tensor: Tensor) -> int:
    return tensor.nbytes // (tensor.elements // row_length(tensor))


class Piece(NamedTuple):
    """A run of zero bytes in one tensor."""

    tensor: Tensor
    run: range

    @property
    def row_bytes(self) -> int:
        return row_bytes(self.tensor)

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
    """Weights that are zero throughout, outside any damaged range."""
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


def indexed_by_token(tensor: Tensor) -> bool:
    """Whether rows of the tensor may be zero because no text selects them."""
    return parse_name(tensor.name).role in _BY_TOKEN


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
    unused_tokens = indexed_by_token(piece.tensor) and piece.row_aligned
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
        return to_the_end and not indexed_by_token(piece.tensor)
    return size >= _LONG_RANGE or on_pages or to_the_end


def _many_rows(piece: Piece) -> bool:
    least = max(_PAGE, min(_MANY_ROWS_BYTES, _MANY_ROWS_SHARE * piece.tensor.nbytes))
    return bool(piece.rows) and not piece.whole and len(piece.run) >= least


EMBEDDING = "token_embd.weight"
MAX_SEARCH = 2**30
"""Added tokens times the templates' length. Gemma 3, with 6,400 of them, comes to a hundredth."""
# Real models have a few untrained rows, which F16 rounds to zero: bytes that no text has, rare
# characters, and scraps of code. Those are scattered, and lie late in the vocabulary.
_WORD = re.compile("(?:Ġ|▁|##| )?[A-Za-z0-9]+".encode())
_PLACEHOLDER = re.compile(rb"(?i)[<\[].*(?:unused|pad|reserved|dummy|extra|placeholder).*[>\]]|")
_COMMON_SHARE = 0.1
_MAX_ZERO_WORDS = 0.01
_MAX_ZERO_TOKENS = 0.05
_MAX_ZEROS_IN_A_ROW = 16
_FEW_TOKENS = 4


def template_tokens(vocabulary: Vocabulary) -> set[int] | None:
    """The added tokens that the chat templates write. None past `MAX_SEARCH`."""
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
    return used


class TokenRows(NamedTuple):
    """The rows that were read of a tensor with one row for each token."""

    ids: NDArray[np.intp]
    zero: NDArray[np.bool_]


def zero_tokens(vocabulary: Vocabulary, rows: TokenRows) -> tuple[list[int], bool]:
    """The ordinary tokens whose rows are zero, and whether those are more than untrained ones."""
    if not rows.zero.any():
        return [], False
    tokens, types = vocabulary.tokens, vocabulary.types
    ordinary = [
        (n, zero)
        for n, zero in zip(rows.ids.tolist(), rows.zero.tolist(), strict=True)
        if n < len(tokens)
        and (types is None or types[n] == TokenType.NORMAL)
        and not _PLACEHOLDER.fullmatch(tokens[n])
    ]
    words = [(n, zero) for n, zero in ordinary if _WORD.fullmatch(tokens[n])]
    zeros, zero_words = ([n for n, zero in group if zero] for group in (ordinary, words))
    runs = (len(list(run)) for zero, run in groupby(zero for _, zero in words) if zero)
    return zeros, (
        any(n < _COMMON_SHARE * len(tokens) for n in zero_words)
        or max(runs, default=0) >= _MAX_ZEROS_IN_A_ROW
        or len(zero_words) > max(_FEW_TOKENS, _MAX_ZERO_WORDS * len(words))
        or len(zeros) > max(_FEW_TOKENS, _MAX_ZERO_TOKENS * len(ordinary))
    )
