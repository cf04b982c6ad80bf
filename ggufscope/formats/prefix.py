"""The start of a file, fetched as far as the parser has come and checked before it grows."""

import numpy as np

from ggufscope.errors import FormatError
from ggufscope.formats.header import MAX_HEADER_BYTES
from ggufscope.formats.text_damage import COPY_AS_BINARY, SAMPLE_BYTES, text_damage
from ggufscope.sources.base import Source
from ggufscope.text import byte_size

_STEP = 2**20
_PREAMBLE = 24
# Room for most headers, so that they are moved only once. Room costs nothing until it is filled.
_LEAST_ROOM = 2**23
# A view would keep the whole buffer alive, in each of a thousand shards.
_COPIED_BELOW = 2**16
GET_IT_AGAIN = "The file is cut short or damaged: download or convert it again."


class Prefix:
    """Reads only forwards and never the same byte twice, so that a pipe will do."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.data = memoryview(source.read_ahead(0, _PREAMBLE, _STEP))
        """What has been read. Replaced whenever more is."""
        self._room = np.empty(0, np.uint8)
        self.reading = "the file's preamble"
        """What the parser is in the middle of, for messages."""

    def take(self, offset: int, size: int) -> bytes | memoryview:
        if offset + size > len(self.data):
            self.require(offset, size)
        view = self.data[offset : offset + size]
        return view.tobytes() if size < _COPIED_BELOW else view

    def require(self, offset: int, size: int) -> None:
        """Make `size` bytes at `offset` available, or say why they cannot be."""
        end = offset + size
        if end <= len(self.data):
            return
        if self.source.size is not None and end > self.source.size:
            raise self._cut(offset, size, self.source.size)
        if end > MAX_HEADER_BYTES:
            raise self.error(
                f"{self.reading} would take the header past the limit of "
                f"{byte_size(MAX_HEADER_BYTES)}",
                offset,
            )
        # Doubling keeps the requests for a remote header few, and what is wasted below its size.
        target = min(end + _STEP + (end if self.source.remote else 0), MAX_HEADER_BYTES)
        have = len(self.data)
        self._append(self.source.read_ahead(have, end - have, target - have))
        if end > len(self.data):
            raise self._cut(offset, size, len(self.data))

    def error(self, message: str, offset: int) -> FormatError:
        remedy = join_remedy(self.source.filename) or GET_IT_AGAIN
        if damage := text_damage(self.source, bytes(self.data[:SAMPLE_BYTES])):
            message, remedy = f"{damage}; {message}", COPY_AS_BINARY
        return FormatError(message, source=self.source.name, offset=offset, remedy=remedy)

    def _append(self, more: bytes) -> None:
        have, total = len(self.data), len(self.data) + len(more)
        if total > len(self._room):
            self._room = np.empty(
                max(total, min(2 * total, MAX_HEADER_BYTES), _LEAST_ROOM), np.uint8
            )
            self._room[:have] = self.data
        self._room[have:total] = memoryview(more)
        self.data = self._room.data[:total].toreadonly()

    def _cut(self, offset: int, size: int, file_size: int) -> FormatError:
        return self.error(
            f"the header is incomplete: the file ends after {file_size:,} bytes, "
            f"but {self.reading} needs {offset + size - file_size:,} or more beyond that",
            offset,
        )


def join_remedy(filename: str) -> str:
    """Advice for a piece of a file that was cut up for upload; otherwise empty."""
    stem, _, piece = filename.rpartition(".part")
    number, _, count = piece.partition("of")
    if not (stem and number.isdecimal() and count.isdecimal()):
        return ""
    return f"This is piece {number} of {count}: join the pieces in order (cat or copy /b) first."
